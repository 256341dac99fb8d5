"""Today's operator takes over what earlier releases stored. See `recording.py`."""

from pathlib import Path

import pytest

from adapters.aws.pool.adapter import AwsSettings
from controllers.main import operator
from controllers.nodepool import controller
from reconciler import Rule
from tests.controllers.nodepool.pools import CLUSTER, NODE_POOL
from tests.fixtures.widgets import CLAIM, CLUSTER_ROLE, CONFIG_MAP, DEPLOYMENT, JOB, SECRET
from tests.stored.recording import account_of, namespace_of, replay
from tests.world import condition, eventually

CONTROL_PLANE, BLUEPRINT, REVISION = (
    f"reconciler.dev/v1alpha1/{kind}" for kind in ("ControlPlane", "Blueprint", "BlueprintRevision")
)
ACCOUNT, STATEFUL_SET = "v1/ServiceAccount", "apps/v1/StatefulSet"


@pytest.fixture
def folder(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def namespace(cluster, folder):
    cluster.kubectl("create", "namespace", namespace_of(folder))
    return namespace_of(folder)


@pytest.fixture
def ec2_account(cluster, folder):
    return account_of(cluster, folder)


@pytest.fixture
async def world(make_world, install, ec2_account, monkeypatch):
    for name, value in ec2_account.environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(controller.ec2, "settings", AwsSettings(cluster_id=CLUSTER, poll_interval=0.5))
    role = install(operator, Rule("rbac.authorization.k8s.io", "clusterroles", ["*"]))
    async with make_world(CONTROL_PLANE, role) as made:
        yield made


async def children(world):
    """What would show that one had been recreated, rolled or changed, by name."""
    kinds = (CONFIG_MAP, SECRET, CLAIM, JOB, DEPLOYMENT, STATEFUL_SET, ACCOUNT, CLUSTER_ROLE)
    selector = "reconciler.dev/owner-kind=ControlPlane.reconciler.dev"
    found = [each for kind in kinds for each in await world.client.list(kind, selector=selector)]
    return {
        each["metadata"]["name"]: (
            [each["metadata"].get(field) for field in ("uid", "generation", "deletionTimestamp")],
            [each.get(field) for field in ("spec", "data", "rules")],
        )
        for each in found
        if f"/{world.namespace}/" in each["metadata"]["annotations"]["reconciler.dev/owned-by"]
    }


async def looked_at(world, kind, name="w", reason="AsExpected"):
    """Return once today's operator has given this owner that reason. The one that was replayed proves nothing."""
    await world.patch(kind, name, {"status": {"conditions": None}}, "status")
    await world.patch(kind, name, {"metadata": {"annotations": {"poke": "1"}}})
    return await world.exists(kind, name, lambda owner: condition(owner).get("reason") == reason)


def ec2_writes(account):
    real = (call["action"] for call in account.calls() if not call["dry_run"])
    return [action for action in real if not action.startswith(("Describe", "Get"))]


@pytest.mark.parametrize("folder", ["v1"], indirect=True)
async def test_nothing_is_recreated_rolled_or_relaunched_and_all_is_still_released(world, folder, ec2_account):
    await replay(folder, world.client, ec2_account)
    await world.exists(JOB, "migration", lambda job: condition(job, "Complete"))
    await world.exists(DEPLOYMENT, "api", lambda deployment: deployment["status"].get("availableReplicas"))
    await eventually(lambda: [each["state"] for each in ec2_account.instances()] == ["running"] * 3)
    before, written = await children(world), ec2_writes(ec2_account)
    extras = {"extra", f"{world.namespace}-extra"}
    assert before.keys() == {"settings", "login", "data", "migration", "api", world.namespace, *extras}

    async with world.operator(*operator.controllers, name=operator.name):
        for kind in (CONTROL_PLANE, NODE_POOL):
            await looked_at(world, kind)
        assert await children(world) == before

        await world.edit(values={"extras": False})
        await world.gone(ACCOUNT, "extra")
        await world.gone(CLUSTER_ROLE, f"{world.namespace}-extra")
        await world.ready()
        assert await children(world) == {name: each for name, each in before.items() if name not in extras}
        assert ec2_writes(ec2_account) == written
        assert (await world.get(NODE_POOL, "w"))["status"]["updatedReplicas"] == 3

        for kind in (CONTROL_PLANE, NODE_POOL):
            await world.delete(kind, "w")
        for kind in (CONTROL_PLANE, NODE_POOL):
            await world.gone(kind, "w")
    assert await children(world) == {}
    assert await world.get(CLUSTER_ROLE, world.namespace) is None
    claim = (await world.get(CLAIM, "data"))["metadata"]
    assert [claim["uid"], None, None] == before["data"][0]
    assert not claim.keys() & {"ownerReferences", "deletionTimestamp"}
    assert (ec2_account.live_instances(), ec2_account.live_hosts()) == ([], [])
    assert (len(ec2_account.instances()), len(ec2_account.hosts())) == (3, 2)


@pytest.mark.parametrize("folder", ["v2"], indirect=True)
async def test_revisions_generated_values_finished_jobs_and_released_claims_carry_over(world, folder, ec2_account):
    async def revisions():
        blueprints = [await world.get(BLUEPRINT, f"stored-v2{each}") for each in ("", "-halted", "-open")]
        marks = [
            [each["metadata"]["annotations"].get(f"reconciler.dev/{name}") for name in ("revision", "good-revision")]
            for each in blueprints
        ]
        return marks, {each["metadata"]["name"]: each["spec"] for each in await world.client.list(REVISION)}

    await replay(folder, world.client, ec2_account)
    for name in ("w", "pinned"):
        await world.gone(JOB, f"{name}-migration")
        await world.exists(STATEFUL_SET, f"{name}-database", lambda each: each["status"].get("availableReplicas"))
    await eventually(lambda: [each["state"] for each in ec2_account.instances()] == ["running"] * 2)
    before, written, history = await children(world), ec2_writes(ec2_account), await revisions()
    released = await world.uid(CLAIM, "w-archive")
    [witness] = (name for name in before if name.startswith("cascade-witness-"))
    stacks = {f"{name}-{part}" for name in ("w", "pinned") for part in ("generated", "login", "database", "api")}
    assert before.keys() - {"w-archive"} == {
        *stacks,
        "pinned-archive",
        "notes",
        "stored-v2",
        "stored-v2-extra",
        witness,
    }

    async with world.operator(*operator.controllers, name=operator.name):
        await looked_at(world, NODE_POOL)
        for name in ("stored-v2", "stored-v2-open"):
            await looked_at(world, BLUEPRINT, name)
        for name, revision in {"w": 2, "pinned": 1, "open": 1}.items():
            assert (await looked_at(world, CONTROL_PLANE, name))["status"]["revision"] == revision
        await looked_at(world, CONTROL_PLANE, "halted", "WaitingForApproval")
        assert await children(world) == before
        # The release kept no last good revision for a Blueprint without `rollout`.
        opened = history[0][2]
        opened[1] = opened[0]
        assert await revisions() == history
        assert [each.name for each in world.writes("jobs")] == []
        assert ec2_writes(ec2_account) == written
        assert (await world.get(NODE_POOL, "w"))["status"]["updatedReplicas"] == 2

        await world.edit(values={"archive": True})
        await world.edit("open", values={"extra": False})
        approval = {"reconciler.dev/approved-revision": "2"}
        await world.patch(BLUEPRINT, "stored-v2-halted", {"metadata": {"annotations": approval}})
        for name in ("w", "open", "halted"):
            await world.ready(name)
        after = await children(world)
        assert after.pop("w-archive")[0][0] == released
        assert after == {k: v for k, v in before.items() if k not in ("w-archive", "stored-v2-extra", "notes")}

        await world.remove("open", propagation="Orphan")
        await world.delete(NODE_POOL, "w")
        await world.removed("open")
        await world.gone(NODE_POOL, "w")
    assert await world.uid(CLUSTER_ROLE, "stored-v2") == before["stored-v2"][0][0]
    assert (len(ec2_account.instances()), ec2_account.live_instances()) == (2, [])
