"""Today's operator takes over what an earlier release stored.

Each folder here is one stored format: `given.yaml` has what a user made, and `written.yaml` every write that the
release then sent to Kubernetes and to EC2. `v1` is from commit 019f129. If this test fails, mend the code: clusters
hold what the recording holds.

When a release stores something new, keep the folders that there are and add one. Copy `given.yaml` to `v2`, change
`stored-v1` in it to `stored-v2`, add what brings the new format out, and record that release's own command:

    python -m tests.stored.recording /path/to/release/bin/reconciler tests/stored/v2
"""

from pathlib import Path

import pytest

from adapters.aws.pool.adapter import AwsSettings
from controllers.main import operator
from controllers.nodepool import controller
from reconciler import Rule
from tests.controllers.nodepool.pools import CLUSTER, NODE_POOL
from tests.fixtures.widgets import CLAIM, CLUSTER_ROLE, CONFIG_MAP, DEPLOYMENT, JOB, SECRET
from tests.stored.recording import create_given, namespace_of, replay
from tests.world import condition, eventually

CONTROL_PLANE, ACCOUNT = "reconciler.dev/v1alpha1/ControlPlane", "v1/ServiceAccount"
FORMATS = sorted(each.parent for each in Path(__file__).parent.glob("*/written.yaml"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def namespace(cluster, folder):
    cluster.kubectl("create", "namespace", namespace_of(folder))
    return namespace_of(folder)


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
    kinds = (CONFIG_MAP, SECRET, CLAIM, JOB, DEPLOYMENT, ACCOUNT, CLUSTER_ROLE)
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


async def looked_at(world, kind):
    """Return once today's operator has found this owner ready. The Ready that was replayed proves nothing."""
    await world.patch(kind, "w", {"status": {"conditions": None}}, "status")
    await world.patch(kind, "w", {"metadata": {"annotations": {"poke": "1"}}})
    await world.exists(kind, "w", lambda owner: condition(owner).get("status") == "True")


async def test_nothing_is_recreated_rolled_or_relaunched_and_all_is_still_released(world, folder, ec2_account):
    def ec2_writes():
        real = (call["action"] for call in ec2_account.calls() if not call["dry_run"])
        return [action for action in real if not action.startswith(("Describe", "Get"))]

    await replay(folder, await create_given(world.client, folder), world.client, ec2_account)
    await world.exists(JOB, "migration", lambda job: condition(job, "Complete"))
    await world.exists(DEPLOYMENT, "api", lambda deployment: deployment["status"].get("availableReplicas"))
    await eventually(lambda: [each["state"] for each in ec2_account.instances()] == ["running"] * 3)
    before, written = await children(world), ec2_writes()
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
        assert ec2_writes() == written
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
