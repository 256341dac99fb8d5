"""With no schema, a key of the values that nothing reads."""

import pytest

from controllers.controlplane.controller import control_planes
from reconciler import Invalid
from reconciler.testing import render
from tests.controllers.controlplane.planes import blueprint, order, part, publish, running
from tests.controllers.controlplane.test_wiring import offline
from tests.fixtures.widgets import CONFIG_MAP, config_map

READER = part(
    "a", config_map("a", a="${{ values.?db.?host }}", b="${{ values.?env.orValue({}).size() > 0 ? 'y' : 'n' }}")
)


def rendered(values, *parts, **spec):
    stack, plane = offline(*parts or [READER], values=values, **spec)
    return render(control_planes, plane, [stack])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"db": {"hots": "a"}}, r"spec\.values\.db\.hots: the Blueprint b reads no such value; did you mean host\?"),
        ({"replicas": 1}, r"spec\.values\.replicas: the Blueprint b reads no such value$"),
        ({f"key{n}": n for n in range(30)}, "and 20 more"),
    ],
)
def test_it_is_refused(values, message):
    with pytest.raises(Invalid, match=message):
        rendered(values)


def test_whatever_may_be_read_is_accepted():
    assert rendered({"db": {"host": "a"}, "env": {"ANY": {"thing": 1}}})
    assert rendered({"any": "a"}, part("a", config_map("a", a="${{ values.map(key, key).join() }}")))
    assert rendered({"shown": 1}, outputs={"a": "${{ values.shown }}"})
    assert rendered({"any": 1}, schema={"type": "object"})


async def test_a_misspelt_key_prunes_nothing_and_one_that_is_no_longer_read_is_harmless(planes):
    def stack(text):
        return part("a", config_map("${{ metadata.name }}", text=text), when="values.?enabled.orValue(false)")

    values = {"enabled": True, "old": "1"}
    await publish(planes, stack("${{ values.old }}"))
    await order(planes, values=values)
    async with running(planes):
        await blueprint(planes, updatedControlPlanes=1)
        for revision in (2, 3):
            await publish(planes, stack(str(revision)))
            await blueprint(planes, revision=revision, updatedControlPlanes=1)
        await planes.edit(values={"enabled": None, "enable": True})
        refusal = await planes.reports("InvalidSpec", "spec.values.enable: ")
        assert "values.old" not in str(refusal["status"]["conditions"])
        assert await planes.get(CONFIG_MAP, "w")
        await planes.edit(values={"enabled": True, "enable": None, "old": "2"})
        await order(planes, "again", values=values)
        for name in ("w", "again"):
            await planes.ready(name)
