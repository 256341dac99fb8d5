import asyncio
import json
import random
from functools import partial

import anyio
import pytest

from controllers.controlplane.api import CONTROL_PLANE, REVISION
from controllers.main import operator
from reconciler import UnprocessableEntity
from tests.cli.invoking import Commands, steps
from tests.controllers.controlplane.planes import (
    BLUEPRINT,
    NAME,
    blueprint,
    order,
    page,
    part,
    publish,
    rollout,
    running,
    texts,
)
from tests.fixtures.widgets import SECRET, secret
from tests.world import condition, eventually


async def test_each_change_is_an_immutable_revision_and_a_pin_holds_a_control_plane_to_one(planes):
    await publish(planes, page("1"))
    await order(planes, "follows")
    await order(planes, "pinned", revision=1)
    async with running(planes):
        await blueprint(planes, updatedControlPlanes=2)
        for number in range(2, 14):
            await publish(planes, page(str(number)))
            found = await blueprint(planes, revision=number, updatedControlPlanes=1)
        assert await texts(planes) == {"follows": "13", "pinned": "1"}
        assert (await planes.owner("follows"))["status"]["revision"] == 13
        assert [each["revision"] for each in found["status"]["revisions"]] == [1, *range(4, 14)]
        assert found["status"]["revisions"][0] == {"revision": 1, "controlPlanes": 1, "ready": 1}
        assert "finalizers" not in found["metadata"]
        await planes.edit("pinned", revision=2)
        await planes.reports("InvalidSpec", "has no revision 2", name="pinned")
    with pytest.raises(UnprocessableEntity, match="cannot be changed"):
        await planes.client.patch(REVISION, f"{planes.namespace}-13", "", {"spec": {"content": ""}})


async def test_a_pin_does_not_follow_its_number_to_a_recreated_blueprint(planes):
    await publish(planes, page("old"))
    await order(planes, revision=1)
    async with running(planes):
        await planes.ready()
    await planes.client.delete(BLUEPRINT, planes.namespace)
    await planes.client.delete(REVISION, f"{planes.namespace}-1")
    await publish(planes, page("new"))
    async with running(planes):
        await planes.reports("InvalidSpec", "is not the one that was pinned")
    assert await texts(planes) == {"w": "old"}


async def test_a_bad_revision_stops_at_its_first_tenants_and_undo_goes_to_them_first(planes):
    staged = {"rollout": {"maxConcurrent": "40%"}}
    await publish(planes, page("good"), **staged)
    for name in "bcdef":
        await order(planes, name)
    async with running(planes):
        await blueprint(planes, lastGoodRevision=1, readyControlPlanes=5)
        await publish(planes, page("bad"), **staged)
        await blueprint(planes, revision=2, movingControlPlanes=2, readyControlPlanes=3)
        await order(planes, "a")
        await planes.ready("a")
        found = await blueprint(planes, controlPlanes=6, readyControlPlanes=4, lastGoodRevision=1)
        assert await texts(planes) == dict.fromkeys("adef", "good") | dict.fromkeys("bc", "bad")
        assert condition(found)["status"] == condition(found, "RolloutComplete")["status"] == "False"
        ending = await rollout(planes, "status", "--no-watch")
        assert ending.code == 1
        assert f"{planes.namespace}/b: page: ConfigMap b does not yet meet" in ending.out

        planes.proxy.requests.clear()
        assert (await rollout(planes, "undo")).code == 0
        assert (await rollout(planes, "status")).out.endswith("6 of 6 ControlPlanes are Ready on revision 3\n")
        assert await texts(planes) == dict.fromkeys("abcdef", "good")
        moves = [each.name for each in planes.writes("controlplanes") if not each.subresource]
        assert moves[:2] == ["b", "c"]
        await blueprint(planes, lastGoodRevision=3)
        assert "is at its last good revision" in (await rollout(planes, "undo")).err
    # The tool that applied the Blueprint still owns it.
    assert [
        e["manager"] for e in (await blueprint(planes))["metadata"]["managedFields"] if "f:spec" in e["fieldsV1"]
    ] == ["test"]


async def test_a_revision_that_would_delete_changes_nothing_until_it_is_approved(planes, tmp_path):
    database = part("db", secret(NAME, password="hunter2"), when="values.?enabled.orValue(false)")
    await publish(planes, page("1"), database, defaults={"enabled": True}, rollout={})
    for name in "abc":
        await order(planes, name)
    async with running(planes):
        found = await blueprint(planes, lastGoodRevision=1, updatedControlPlanes=3)
        await planes.edit("c", values={"enabled": False})
        await planes.gone(SECRET, "c")
        await planes.ready("c")

    typo = {"components": [page("2"), database], "defaults": {"enable": True}}
    commands = Commands(operator, planes, tmp_path, "--field-manager=test", kubeconfig=planes.cluster.kubeconfig)
    ending = await commands.plan({**found, "spec": found["spec"] | typo})
    assert "delete Secret b" in steps(ending, [each["name"] for each in ending.json["owners"]].index("b"))

    async with running(planes):
        await publish(planes, page("2"), database, defaults={"enable": True}, rollout={})
        held = await planes.reports("WaitingForApproval", f"revision 2 would delete Secret {planes.namespace}/a", "a")
        assert held["status"]["revision"] == 1
        await planes.settle("a")
        assert (await texts(planes), [*await planes.uids(SECRET)]) == (dict.fromkeys("abc", "1"), ["a", "b"])
        assert condition(await blueprint(planes), "RolloutComplete")["reason"] == "WaitingForApproval"

        assert "is 2, not 1" in (await rollout(planes, "approve", "--revision=1")).err
        assert "would delete Secret" in (await rollout(planes, "approve")).out
        await blueprint(planes, lastGoodRevision=2)
        assert (await texts(planes), await planes.uids(SECRET)) == (dict.fromkeys("abc", "2"), {})

        await publish(planes, rollout={})
        await planes.reports("WaitingForApproval", "revision 3 would delete ConfigMap", "a")


async def test_a_rollout_that_comes_with_the_edit_is_staged_and_an_invalid_revision_reaches_nobody(planes):
    await publish(planes, page("1"), schema={})
    for name in "abc":
        await order(planes, name, values={"size": name})
    async with running(planes):
        await blueprint(planes, updatedControlPlanes=3)
        await publish(planes, page("${{ 1 + }}"), rollout={})
        assert "revision 2 is invalid" in (await rollout(planes, "status")).err
        assert "revision 2 is invalid" in (await rollout(planes, "approve")).err
        await publish(planes, page("3"), rollout={}, schema={"properties": {"size": {"enum": ["b", "c"]}}})
        found = await blueprint(planes, revision=3, updatedControlPlanes=2)
        [awaited] = found["status"]["waitingFor"]
        assert (awaited["name"], awaited["reason"]) == ("a", "InvalidSpec")
        assert await texts(planes) == {"a": "1", "b": "3", "c": "3"}
        await planes.ready("a")


async def test_a_tenants_status_wakes_no_other_tenant(planes):
    await publish(planes, page("${{ values.?text.orValue('1') }}"))
    for name in "abcdef":
        await order(planes, name)
    async with running(planes):
        await blueprint(planes, updatedControlPlanes=6)
        passes = partial(planes.metric, "controller_runtime_reconcile_total", controller="controlplane")
        await planes.settle("a")
        before = await passes()
        for text, ready in (("bad", 5), ("good", 6)):
            await planes.edit("a", values={"text": text})
            await blueprint(planes, readyControlPlanes=ready)
        assert await passes() - before < 6


async def test_the_end_of_a_rollout_wakes_no_tenant(planes):
    async def is_good(number):
        annotations = (await blueprint(planes))["metadata"].get("annotations", {})
        return annotations.get("reconciler.dev/good-revision", "").startswith(f"{number}/")

    await publish(planes, page("${{ values.?text.orValue('1') }}"))
    for name in "abcdef":
        await order(planes, name, values={"text": "own"})
    await order(planes, "last")
    async with running(planes):
        await eventually(partial(is_good, 1))
        await publish(planes, page("${{ values.?text.orValue('bad') }}"))
        await blueprint(planes, revision=2, updatedControlPlanes=6, readyControlPlanes=6)
        passes = partial(planes.metric, "controller_runtime_reconcile_total", controller="controlplane")
        await planes.settle("last")
        before = await passes()
        assert await is_good(1)
        await planes.edit("last", values={"text": "own"})
        await eventually(partial(is_good, 2))
        await planes.settle("last")
        assert await passes() - before < 7


async def test_an_included_blueprint_is_part_of_the_revision_and_a_batch_changes_at_once(planes):
    async def publish_part(text, batch):
        spec = {"components": [page("${{ values.text }}")], "defaults": {"text": text}, "batch": batch}
        head = {"apiVersion": "reconciler.dev/v1alpha1", "kind": "Blueprint"}
        await planes.client.apply(head | {"metadata": {"name": f"{planes.namespace}-part"}, "spec": spec})

    own = partial(publish, planes, part("own", secret("own"), dependsOn=["page"]), include=[f"{planes.namespace}-part"])
    await own(batch="1")
    await order(planes)
    async with running(planes):
        await planes.reports("InvalidSpec", "there is no Blueprint named")
        await publish_part("a", "1")
        await blueprint(planes, revision=1, updatedControlPlanes=1)
        await publish_part("b", "2")
        await planes.reports("Waiting", "to be of batch 1")
        assert await texts(planes) == {"w": "a"}
        await own(batch="2")
        await blueprint(planes, revision=2, updatedControlPlanes=1)
        assert await texts(planes) == {"w": "b"}
        assert "-part is put back" in (await rollout(planes, "undo")).out
        await blueprint(planes, revision=3, updatedControlPlanes=1)
        assert await texts(planes) == {"w": "a"}


@pytest.mark.slow
@pytest.mark.parametrize(("tenants", "kills"), [(6, 1), pytest.param(50, 25, marks=pytest.mark.slow)])
async def test_killed_at_random_a_rollout_keeps_its_limit_and_prunes_nothing_unapproved(planes, tenants, kills):
    """A watch records every state that the server has held, and each is judged afterwards."""
    staged, chance = {"rollout": {"maxConcurrent": 2}}, random.Random(1)
    database = part("db", secret(NAME, password="hunter2"))
    await publish(planes, page("1"), database, **staged)
    for number in range(tenants):
        await order(planes, f"t{number}")
    start = partial(planes.process, "-m", "controllers.main", flags=["--controllers=controlplane"])

    async def run_with_kills(**expected):
        for _ in range(kills):
            with start():
                target = len(planes.writes()) + chance.randint(1, 8)
                with anyio.move_on_after(5):
                    while len(planes.writes()) < target:
                        await anyio.sleep(0.002)
                planes._processes[-1].kill()
        with start():
            return await blueprint(planes, **expected)

    with start():
        await blueprint(planes, lastGoodRevision=1, readyControlPlanes=tenants)
    since = (await planes.client.get(BLUEPRINT, planes.namespace))["metadata"]["resourceVersion"]
    path, events = (await planes.client.kind(CONTROL_PLANE)).path(planes.namespace), []

    async def record():
        query = {"watch": "true", "resourceVersion": since, "allowWatchBookmarks": "true"}
        async for line in planes.client.connection.lines("watch", path, query, {}):
            if line and (event := json.loads(line))["type"] != "BOOKMARK":
                events.append(event)

    recording = asyncio.create_task(record())
    before = await planes.uids(SECRET)
    await publish(planes, page("2"), database, **staged)
    await run_with_kills(lastGoodRevision=2)
    await publish(planes, page("3"), **staged)
    with start():
        await planes.reports("WaitingForApproval", name="t1")
        await blueprint(planes, revision=3)
    with start():
        await planes.settle("t0")
        assert await planes.uids(SECRET) == before
        assert (await rollout(planes, "approve")).code == 0
    await run_with_kills(lastGoodRevision=3)
    assert (await planes.uids(SECRET), set((await texts(planes)).values())) == ({}, {"3"})

    await eventually(lambda: sum(each["object"]["status"]["revision"] == 3 for each in events) >= tenants)
    assert not recording.done()
    recording.cancel()
    moving, most = set(), 0
    for plane in (each["object"] for each in events):
        assigned = int(plane["metadata"]["annotations"]["reconciler.dev/revision"].split("/")[0])
        has_arrived = plane["status"]["revision"] == assigned and condition(plane)["status"] == "True"
        (moving.discard if has_arrived else moving.add)(plane["metadata"]["name"])
        most = max(most, len(moving))
    assert most == 2
