"""`capacityReservation` and `tenancy`, under the printed IAM policy."""

import json

from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.lookups import look_up
from adapters.aws.ec2.policy import iam_policy
from adapters.aws.ec2.reservations import with_reservation
from adapters.aws.spec import AwsPlatform
from adapters.aws.state import Pool
from tests.controllers.nodepool.commands import enforce, ids
from tests.controllers.nodepool.pools import CLUSTER, TWO_TO_A_HOST, ZONES, aws, spec
from tests.world import eventually

ONE_AT_A_TIME = {"replace": {"rollingUpdate": {"maxUnavailable": 1}}}


def reserved(id):
    return aws(capacityReservation=id and {"id": id})


async def test_a_pool_moves_into_a_shared_reservation_fills_it_rolls_in_it_and_outlives_it(world, cloud):
    async def full(text):
        await world.reports("ReservationFull", text, type="Degraded")

    enforce(cloud)
    id = cloud.add_reservation(TWO_TO_A_HOST, 0, zone=ZONES[1], tenancy="dedicated", owner="111122223333")
    async with cloud.operator():
        await world.create(**spec(2, zones=3), management=ONE_AT_A_TIME)
        await world.ready()
        first = ids(cloud.instances())
        # These hold no slot, so maxUnavailable does not let them go first.
        await world.edit(**aws(tenancy="dedicated", capacityReservation={"id": id}))
        await full("has no room, so instance")
        assert ids(cloud.live_instances()) == first
        cloud.change_reservation(id, count=2)
        assert (await world.ready())["status"]["journal"]["version"] == 2
        placed = [(each["zone"], each["parameters"]["Placement"]["Tenancy"]) for each in cloud.live_instances()]
        assert placed == [(ZONES[1], "dedicated")] * 2

        second = ids(cloud.live_instances())
        await world.edit(management=None, **aws(metadataOptions={"hopLimit": 2}))
        await full(f"{id} has no room for 1 more")
        assert ids(cloud.live_instances()) == second
        await world.edit(management=ONE_AT_A_TIME)
        await world.ready()
        third = ids(cloud.live_instances())
        assert (len(third), third & second) == (2, set())

        cloud.change_reservation(id, state="expired")
        await world.edit(replicas=3)
        await world.reports("ValidationFailed", f"{id} has ended (expired)", type="ValidationSucceeded")
        await world.edit(**reserved(None))
        await world.ready()
        assert third < ids(cloud.live_instances())
    assert not any(call["error"] for call in cloud.real_calls("RunInstances"))


async def test_a_pool_that_an_older_crd_has_robbed_of_its_tenancy_keeps_its_instances(world, cloud):
    crd = "apiextensions.k8s.io/v1/CustomResourceDefinition", "nodepools.reconciler.dev"
    versions = (await world.client.get(*crd))["spec"]["versions"]
    older = json.loads(json.dumps(versions).replace('"tenancy": {', '"other": {').replace("self.tenancy", "self.other"))

    async def has_tenancy(expected):
        return ("tenancy" in (await world.owner())["spec"]["platform"]["aws"]) == expected

    async with cloud.operator():
        await world.create(**spec(1, tenancy="dedicated"))
        await world.ready()
    try:
        await world.client.patch(*crd, "", {"spec": {"versions": older}})
        await eventually(lambda: has_tenancy(False))
        await world.patch(world.owner_kind, "w", {"status": {"hosts": 7}}, subresource="status")
    finally:
        await world.client.patch(*crd, "", {"spec": {"versions": versions}})
    async with cloud.operator():
        await world.reports("ReconciliationError", "has lost spec.platform.aws.tenancy with no edit")
        await world.edit(**aws(tenancy="dedicated"))
        await world.ready()
    assert len(cloud.instances()) == 1


async def test_a_reservation_that_cannot_take_the_instances_is_named(cloud):
    async def errors(id):
        pool = Pool(name="w", replicas=1, aws=AwsPlatform(**spec(1, capacityReservation={"id": id})["platform"]["aws"]))
        return (await with_reservation(ec2, pool.aws, await look_up(ec2, pool))).errors

    async with Ec2.connect() as ec2:
        assert "or is not shared with this account" in (await errors("cr-00000000000000000"))[0]
        assert await errors(cloud.add_reservation(TWO_TO_A_HOST, 0, platform="Linux with SQL Server Web")) == []
        for text, fields in {
            f"is for m5.large, not {TWO_TO_A_HOST}": {"instance_type": "m5.large"},
            "has the tenancy dedicated, and spec.platform.aws.tenancy is default": {"tenancy": "dedicated"},
            "is for Windows, and ami-": {"platform": "Windows"},
            "use1-az2, where the pool has no subnet": {"zone": ZONES[1]},
            "is scheduled": {"state": "scheduled"},
            "has ended (cancelled)": {"state": "cancelled"},
            "is a Capacity Block": {"reservation_type": "capacity-block"},
        }.items():
            id = cloud.add_reservation(**{"instance_type": TWO_TO_A_HOST, "count": 1} | fields)
            [error] = await errors(id)
            assert error.startswith(f"spec.platform.aws.capacityReservation: {id} ")
            assert text in error


async def test_a_policy_from_before_reservations_and_parameters_serves_a_pool_without_them(world, cloud):
    policy = iam_policy(cluster_id=CLUSTER)
    policy["Statement"] = [e for e in policy["Statement"] if e["Sid"] not in ("ReadAmiParameters", "LaunchReserved")]
    policy["Statement"][0]["Action"].remove("ec2:DescribeCapacityReservations")
    cloud.configure(policy=policy)
    async with cloud.operator():
        await world.create(**spec(1))
        await world.ready()
        await world.edit(**aws(tenancy="default"))
        assert (await world.ready())["status"]["journal"]["version"] == 1
    assert len(cloud.instances()) == 1
    assert {call["error"] for call in cloud.calls()} <= {None, "DryRunOperation", "InvalidInstanceID.NotFound"}
