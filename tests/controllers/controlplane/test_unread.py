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


def for_each(source, when="item.?enabled.orValue(false)"):
    return part("b", {"forEach": source, "when": when, "manifest": config_map("u-${{ item.name }}")})


@pytest.mark.parametrize(
    "parts",
    [
        [for_each("values.users")],
        [for_each("values.?users.orValue([])")],
        [for_each("has(values.users) ? values.users : []")],
        [for_each("values.?admins.orValue([]) + values['users'] // the users (all")],
        [for_each("values.users.filter(u, u.?enabled.orValue(false) && u.name != ')')", "true")],
        [for_each("values.users"), part("c", when="size(values.users) > 0 && values.users.size() < 9")],
        [for_each("values.users"), part("c", when="values.?users.hasValue() && values.users != []")],
        [part("c", when="values.users.exists(u, u.?enabled.orValue(false)) && values.users.all(u, u.name != '')")],
        [part("c", config_map("a", a="${{ values.users.filter(u, has(u.enabled)).map(v, v.name).join() }}"))],
    ],
)
def test_a_key_in_a_lists_item_is_refused_too(parts):
    assert rendered({"users": [{"name": "x", "enabled": True}]}, *parts) is not None
    message = r"spec\.values\.users\[\*\]\.enabeld: the Blueprint b reads no such value; did you mean enabled\?$"
    with pytest.raises(Invalid, match=message):
        rendered({"users": [{"name": "x"}, {"name": "y", "enabeld": True}, {"name": "z", "enabeld": True}]}, *parts)


def test_so_is_one_in_a_list_in_an_item():
    with pytest.raises(Invalid, match=r"users\[\*\]\.roles\[\*\]\.admn: .* did you mean admin"):
        rendered(
            {"users": [{"name": "x", "roles": [{"admn": True}]}]},
            for_each("values.users", "item.roles.exists(item, has(item.admin))"),
        )


@pytest.mark.parametrize(
    "reader",
    [
        for_each("values.users", "item.size() > 0"),
        for_each("values.users", "'any' in item"),
        for_each("values.users", "item.exists(key, key == 'any')"),
        for_each("values.users.map(u, u)", "item.any == 1"),
        for_each("values.users.map(u, {'name': u.name, 'on': u.any})", "item.on == 1"),
        for_each("[values.users[0]]", "true"),
        for_each("values.users.filter(u, u.any == 1)", "true"),
        part("c", config_map("a", a="${{ values.users.filter(u, true)[0].name }}")),
        part("c", when="values.users.exists(u, [1].exists(u, u == 1) && u.any == 1 && u.name == 'x')"),
    ],
)
def test_whatever_may_be_read_of_an_item_is_accepted(reader):
    assert rendered({"users": [{"name": "x", "any": 1}]}, reader, READER)


def test_the_keys_of_a_map_that_is_walked_are_all_read():
    walker = part("b", {"forEach": "values.users", "manifest": config_map("${{ item }}")})
    assert rendered({"users": {"x": {"any": 1}}}, walker)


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
