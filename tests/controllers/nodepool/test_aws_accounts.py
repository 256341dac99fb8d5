"""AWSAccounts. The operator's own policy may only assume their roles, and each role has the printed policy."""

import json

import anyio
import pytest

from controllers.nodepool.destroy import destroy
from reconciler import UnprocessableEntity
from tests.controllers.invoking import invoke_shipped
from tests.controllers.nodepool.commands import enforce, ids, in_this_process
from tests.controllers.nodepool.pools import CLUSTER, DYNAMIC, NODE_POOL, aws, spec
from tests.tenants import NODE_POOL_EDITOR, tenant
from tests.world import FastClock, condition, eventually

ACCOUNT = "reconciler.dev/v1alpha1/AWSAccount"
RED, BLUE = "111122223333", "444455556666"
EXTERNAL_ID = "only-for-this-cluster"


class Customer:
    """An AWS account with a role for the operator, and the AWSAccount that leads to it."""

    def __init__(self, cloud, name, id, region):
        self.world, self.name, self.region = cloud.world, name, region
        self.aws = cloud.other(id, region=region)
        self.aws.configure(pending_seconds=0, shutting_down_seconds=0)
        self.aws.add_instance_profile("workers")
        flags = f"--cluster-id={CLUSTER}", "--dynamic-hosts", f"--instance-role=arn:aws:iam::{id}:role/workers"
        self.policy = invoke_shipped("iam-policy", *flags).json
        self.role = self.trust()

    def trust(self, trusted=True):
        return self.aws.put_role("nodes", external_id=EXTERNAL_ID, policy=self.policy, trusted=trusted)

    def manifest(self, **fields):
        home = {"matchLabels": {"kubernetes.io/metadata.name": self.world.namespace}}
        spec = {"roleARN": self.role, "externalID": EXTERNAL_ID, "region": self.region, "namespaceSelector": home}
        api_version, _, kind = ACCOUNT.rpartition("/")
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name}, "spec": spec | fields}

    async def create(self, **fields):
        await self.world.client.create(self.manifest(**fields))

    async def edit(self, **fields):
        await self.world.client.patch(ACCOUNT, self.name, "", {"spec": fields})

    async def reports(self, text="", **status):
        async def probe():
            stored = await self.world.client.get(ACCOUNT, self.name)
            assert text in condition(stored).get("message", "-"), stored
            assert status.items() <= stored.get("status", {}).items(), stored
            return stored

        return await eventually(probe)

    async def remove(self):
        await self.world.client.delete(ACCOUNT, self.name)

    async def removed(self):
        await self.world.gone(ACCOUNT, self.name)

    def counts(self):
        return len(self.aws.live_instances()), len(self.aws.live_hosts())


@pytest.fixture
def red(cloud):
    enforce(cloud, "--no-own-machines", "--assume-role=arn:aws:iam::*:role/nodes")
    return Customer(cloud, "red", RED, "eu-west-1")


@pytest.fixture
def blue(cloud):
    return Customer(cloud, "blue", BLUE, "us-east-1")


def small(replicas, account, **fields):
    return spec(replicas, instanceType="m5.large", account=account, **fields)


async def test_a_tenants_pool_lives_in_the_account_which_cannot_go_or_move_from_under_it(world, cloud, red, blue):
    await red.create(instanceProfiles=["workers"])
    await blue.create()
    async with cloud.operator(), tenant(world.cluster, world.namespace, NODE_POOL_EDITOR) as client:
        api_version, _, kind = NODE_POOL.rpartition("/")
        wanted = small(2, "red", hostPlacement=DYNAMIC, instanceProfile="workers")
        metadata = {"name": "w", "namespace": world.namespace}
        await client.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": wanted})
        pool = await world.ready()
        # With this version, 0.2.0 stands aside.
        assert pool["status"]["journal"]["version"] == 2
        await red.reports(accountID=RED, instances=2, hosts=1, orphans=0)
        await world.measures(2, "reconciler_aws_instances", account=RED, region="eu-west-1")
        machines = ids(red.aws.live_instances())

        for moved in ({"region": "eu-west-2"}, {"roleARN": blue.role}, {"roleARN": None, "externalID": None}):
            with pytest.raises(UnprocessableEntity, match="cannot be changed"):
                await red.edit(**moved)
        await red.edit(roleARN=red.aws.put_role("renamed/nodes", external_id=EXTERNAL_ID, policy=red.policy))
        await red.edit(roleARN=red.role)

        await world.edit(**aws(account="blue", instanceProfile=None))
        await world.reports("ReconciliationError", "set spec.platform.aws.account back to red")
        await red.remove()
        await red.reports(f"in use by the NodePool {world.namespace}/w")
        await world.create("late", **small(1, "red"))
        await world.reports("ValidationFailed", "takes no further pool", name="late", type="ValidationSucceeded")

        await world.edit(**aws(account="red", instanceProfile="workers"))
        await world.ready()
        assert ids(red.aws.live_instances()) == machines
        await world.remove()
        await red.removed()
    assert (red.counts(), blue.aws.instances(), cloud.instances()) == ((0, 0), [], [])


async def test_a_pool_gets_only_what_its_account_grants_and_can_always_shrink(world, cloud, red):
    async def refused(text):
        await world.reports("ValidationFailed", text, type="ValidationSucceeded")

    async with cloud.operator():
        await world.create(**small(2, "red", instanceProfile=f"arn:aws:iam::{RED}:instance-profile/workers"))
        await refused("there is no AWSAccount red")
        await red.create(namespaceSelector=None, limits={"instances": 3})
        await refused("does not match the namespaceSelector")
        assert RED not in json.dumps((await world.owner())["status"])
        await red.edit(namespaceSelector={"matchLabels": {"team": "red"}})
        await world.client.patch("v1/Namespace", world.namespace, "", {"metadata": {"labels": {"team": "red"}}})
        await refused("does not allow arn:aws:iam")
        assert red.aws.calls("RunInstances") == []
        await red.edit(instanceProfiles=["workers"])
        await world.ready()

        await world.create("second", **small(2, "red"))
        await world.reports("LimitReached", "AWSAccount red's limits.instances of 3", name="second", type="Degraded")
        assert red.counts() == (3, 0)

        await world.client.patch("v1/Namespace", world.namespace, "", {"metadata": {"labels": {"team": None}}})
        await refused("does not match the namespaceSelector")
        await world.edit(replicas=1)
        await eventually(lambda: red.counts() == (2, 0))
        for name in ("w", "second"):
            await world.remove(name)
            await world.removed(name)
    assert (len(red.aws.instances()), red.counts()) == (3, (0, 0))


async def test_an_account_that_is_slow_or_denied_holds_up_no_other(world, cloud, red, blue):
    await red.create()
    await blue.create()
    red.aws.configure(latency=600)
    for number in range(8):
        await world.create(f"slow{number}", **small(0, "red"))
    async with cloud.operator(workers=6):
        await world.create(**small(1, "blue"))
        await world.ready()
        # No call to the slow one has timed out yet.
        assert await world.metric("reconciler_aws_calls_total", account=RED) == 0

        blue.trust(False)
        blue.aws.expire_sessions()
        stored = await blue.reports("check the role's trust policy and its external id")
        assert EXTERNAL_ID not in json.dumps(stored["status"])
        await world.reports("ValidationFailed", "cannot be assumed", type="ValidationSucceeded")
        blue.trust()
        await world.edit(replicas=2)
        await world.ready()
    assert blue.counts() == (2, 0)


async def test_orphans_hold_their_account_until_they_are_swept_or_destroyed(
    world, cloud, red, blue, tmp_path, capsys, monkeypatch
):
    await red.create()
    await blue.create()
    async with cloud.operator():
        for name in ("red", "blue"):
            await world.create(name, **small(1, name, hostPlacement=DYNAMIC))
            await world.ready(name)
    for name in ("red", "blue"):
        await world.patch(NODE_POOL, name, {"metadata": {"finalizers": None}})
        await world.remove(name)

    monkeypatch.setattr("controllers.nodepool.destroy.Clock", lambda: FastClock(10))
    wrong = red.manifest(externalID="another")
    (file := tmp_path / "accounts.yaml").write_text("\n---\n".join(map(json.dumps, (wrong, blue.manifest()))))
    arguments = [f"--cluster-id={CLUSTER}", f"--accounts={file}", "--yes"]
    ending = await anyio.to_thread.run_sync(in_this_process, destroy, arguments, capsys)
    assert (ending.returncode, red.counts(), blue.counts()) == (1, (1, 1), (0, 0))
    assert "error: AWSAccount red: sts:AssumeRole" in ending.stderr
    file.write_text(json.dumps(red.manifest()).replace("roleARN", "roleArn"))
    ending = await anyio.to_thread.run_sync(in_this_process, destroy, arguments, capsys)
    assert (ending.returncode, ending.stdout, "spec.roleArn" in ending.stderr) == (1, "", True)

    async with cloud.operator():
        # A pool of that name in another account does not look after them.
        await world.create("red", **small(1, "blue"))
        await world.ready("red")
        await red.reports(orphans=2)
        await red.remove()
        await red.reports("would be left to bill")
    async with cloud.operator({"sweep_orphans": True, "orphan_grace_period": 1}):
        await red.removed()
    assert (red.counts(), blue.counts()) == ((0, 0), (1, 0))


async def test_an_account_that_never_worked_can_be_deleted(world, cloud, red):
    await red.create(externalID="mistyped")
    async with cloud.operator():
        await world.create(**small(1, "red"))
        await red.reports("cannot be assumed")
        await world.reports("ValidationFailed", "cannot be assumed", type="ValidationSucceeded")
        await red.remove()
        await red.removed()
        await world.remove()
        await world.removed()
    assert red.aws.calls() == []
