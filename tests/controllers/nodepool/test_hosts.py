"""Dynamic hosts are as few as fit and never left behind. Supplied hosts are used and never touched."""

import re
from collections import Counter

import anyio
import pytest

from reconciler.testing import HoldReply
from tests.controllers.nodepool.commands import enforce
from tests.controllers.nodepool.pools import CLUSTER, DYNAMIC, MAC_AMI, TWO_TO_A_HOST, ZONES, aws, spec, supplied
from tests.world import condition, eventually

RUN, TERMINATE = "RunInstances", "TerminateInstances"


def zones(cloud):
    return "".join(sorted(each["zone"][-1] for each in cloud.live_instances()))


async def test_hosts_follow_scale_up_a_roll_scale_down_and_deletion_under_lagging_reads(world, cloud):
    cloud.configure(read_lag=0.4, occupancy_linger=0.5, host_pending_seconds=0.3, page_size=2, empty_pages=True)
    async with cloud.operator():
        await world.create(**spec(3, zones=2, hostPlacement=DYNAMIC))
        assert (await world.ready())["status"]["hosts"] == 2
        assert (len(cloud.instances()), [each["zone"] for each in cloud.hosts()]) == (3, ZONES[:2])

        await world.edit(**aws(cpuOptions={"nestedVirtualization": "enabled"}))
        await world.ready()
        assert (cloud.counts(), len(cloud.instances())) == ((3, 2), 6)

        await world.edit(replicas=2)
        await world.ready()
        assert (cloud.counts(), len(cloud.instances())) == ((2, 1), 6)

        await world.remove()
        await world.removed()
    assert cloud.counts() == (0, 0)
    allocation = cloud.calls("AllocateHosts")[0]["parameters"]
    assert [allocation[name] for name in ("AutoPlacement", "HostRecovery", "HostMaintenance")] == ["off"] * 3


@pytest.mark.parametrize(
    ("change", "hosts"),
    [({"hostPlacement": None}, []), ({"instanceType": "m5.12xlarge"}, ["m5.12xlarge"])],
    ids=["hostPlacement is removed", "the type changes"],
)
async def test_a_host_is_released_when(world, cloud, change, hosts):
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=DYNAMIC))
        await world.ready()
        await world.edit(**aws(**change))
        await world.ready()
    assert ([each["type"] for each in cloud.live_hosts()], len(cloud.live_instances())) == (hosts, 1)


async def test_a_host_is_not_kept_for_a_launch_that_failed(world, cloud):
    cloud.configure(vcpu_quota=0)
    cloud.fail("RunInstances", "InsufficientCapacityOnHost")
    async with cloud.operator():
        await world.create(**spec(4, hostPlacement=DYNAMIC))
        await world.reports("LaunchesFailing", "InsufficientCapacityOnHost", type="Degraded")
        await cloud.reaches(0, 0)
        assert len(cloud.hosts()) == 1


async def test_zero_to_two_to_zero_with_a_crash_and_a_failed_launch_leaves_only_the_supplied_host(world, cloud):
    theirs = cloud.add_host(TWO_TO_A_HOST, zone=ZONES[0])
    before = cloud.hosts()
    allocated = cloud.proxy.inject(lambda r: r.verb == "AllocateHosts", HoldReply(), times=1)
    process = cloud.process()
    await world.create("dynamic", **spec(0, hostPlacement=DYNAMIC))
    await world.create("supplied", **spec(0, hostPlacement=supplied(theirs)))
    await world.ready("dynamic")
    await world.edit("dynamic", replicas=2)
    await allocated.reached()
    process.kill()
    allocated.release()

    cloud.fail("RunInstances", "InsufficientHostCapacity", times=1)
    async with cloud.operator():
        await world.ready("dynamic")
        await world.edit("supplied", replicas=2)
        await world.ready("supplied")
        assert cloud.counts() == (4, 2)
        assert "InsufficientHostCapacity" in [call["error"] for call in cloud.calls("RunInstances")]

        for name in ("dynamic", "supplied"):
            await world.edit(name, replicas=0)
            await world.ready(name)
    assert cloud.live_hosts() == before


async def test_allocation_falls_back_to_a_zone_that_has_hosts(world, cloud):
    cloud.configure(host_capacity={"us-east-1a/*": 0})
    async with cloud.operator():
        await world.create(**spec(3, zones=2, hostPlacement=DYNAMIC))
        await world.ready()
    assert [each["zone"] for each in cloud.hosts()] == ["us-east-1b"] * 2


async def test_a_release_that_is_refused_as_occupied_keeps_the_finalizer_and_is_retried(world, cloud):
    cloud.configure(occupancy_linger=3600)
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=DYNAMIC))
        await world.ready()
        await world.remove()
        owner = await world.reports("Deleting", "InvalidHost.Occupied")
        assert "tried again every 3s" in condition(owner)["message"]
        assert cloud.counts() == (0, 1)
        cloud.advance_clock(3600)
        await world.removed()
    assert cloud.counts() == (0, 0)


async def test_a_mac_host_is_held_for_its_first_day_and_status_says_until_when(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1, instanceType="mac2.metal", ami=MAC_AMI, hostPlacement=DYNAMIC), arch="arm64")
        await world.ready()
        await world.remove()
        owner = await world.reports("Deleting", "HostMinAllocationPeriodUnexpired")
        assert re.search(r"\d{4}-\d\d-\d\d.\d\d:\d\d", condition(owner)["message"])
        cloud.advance_clock(24 * 3600)
        await world.removed()
    assert cloud.counts() == (0, 0)


async def test_supplied_hosts_are_filled_across_zones_and_never_tagged_or_released(world, cloud):
    hosts = [cloud.add_host(TWO_TO_A_HOST, zone=ZONES[1]), cloud.add_host(family="c8i", zone=ZONES[1])]
    hosts.append(cloud.add_host(TWO_TO_A_HOST, zone=ZONES[0]))
    async with cloud.operator():
        await world.create(**spec(5, zones=2, hostPlacement=supplied(*hosts)))
        await world.ready()
        assert Counter(each["host"] for each in cloud.instances()) == dict(zip(hosts, (2, 2, 1), strict=True))

        await world.edit(replicas=7, **aws(resourceTags=[{"key": "team", "value": "a"}]))
        await world.reports("HostsFull", "there is no room for 1 more", type="Degraded")
        await world.remove()
        await world.removed()
    assert [(each["id"], each["tags"]) for each in cloud.live_hosts()] == [(id, {}) for id in hosts]
    assert not cloud.calls("ReleaseHosts")


async def test_any_available_asks_for_host_tenancy_with_no_id(world, cloud):
    host = cloud.add_host(TWO_TO_A_HOST, zone=ZONES[1], auto_placement=True)
    async with cloud.operator():
        await world.create(**spec(2, zones=2, hostPlacement={"affinity": "AnyAvailable"}))
        await world.ready()
    assert [(each["host"], each["parameters"]["Placement"]) for each in cloud.instances()] == [
        (host, {"Tenancy": "host"})
    ] * 2


async def test_instances_leave_a_degraded_host_replacement_first_and_it_is_released(world, cloud):
    enforce(cloud, "--dynamic-hosts", f"--cluster-id={CLUSTER}")
    async with cloud.operator():
        await world.create(**spec(2, zones=2, hostPlacement=DYNAMIC))
        await world.ready()
        failed = cloud.hosts()[0]["id"]
        cloud.set_host_state(failed, "permanent-failure")
        owner = await world.reports("HostsDegraded", "set management.autoRepair", type="HostsDegraded")
        assert (condition(owner)["status"], owner["status"]["readyReplicas"]) == ("True", 2)

        before = len(cloud.calls())
        await world.edit(management={"autoRepair": True})
        await eventually(lambda: failed not in [each["id"] for each in cloud.live_hosts()])
        await world.ready()
    sent = [each["action"] for each in cloud.calls()[before:] if not each["dry_run"]]
    assert [each for each in sent if each in (RUN, TERMINATE)] == [RUN, TERMINATE] * 2
    assert (cloud.counts(), zones(cloud)) == ((2, 1), "aa")


async def test_a_roll_and_a_termination_keep_the_zones_across_a_kill(world, cloud):
    replacing = {"replace": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}
    enforce(cloud, "--dynamic-hosts", f"--cluster-id={CLUSTER}")
    async with cloud.operator():
        await world.create(**spec(4, zones=3, hostPlacement=DYNAMIC))
        await world.ready()
        await world.edit(**aws(cpuOptions={"nestedVirtualization": "enabled"}))
        await world.ready()
    assert (zones(cloud), cloud.counts(), len(cloud.instances())) == ("aabb", (4, 2), 8)

    terminated = cloud.proxy.inject(lambda r: r.verb == TERMINATE, HoldReply(), times=1)
    await world.edit(management=replacing, **aws(hostPlacement=None))
    process = cloud.process()
    await terminated.reached()
    process.kill()
    terminated.release()
    async with cloud.operator():
        await world.ready()
        assert (zones(cloud), cloud.counts()) == ("aabb", (4, 0))

        cloud.fail(RUN, "InsufficientInstanceCapacity", times=1)
        cloud.set_instance_state(cloud.live_instances()[0]["id"], "terminated")
        await eventually(lambda: len(cloud.instances()) == 13)
    assert zones(cloud) == "aabb"


@pytest.mark.slow
async def test_a_replacement_waits_for_a_zone_with_no_capacity_and_then_leaves_it_and_says_so(world, cloud):
    enforce(cloud)
    async with cloud.operator():
        await world.create(**spec(2, zones=3))
        await world.ready()
        cloud.configure(instance_capacity={"us-east-1b/*": 0})
        cloud.set_instance_state(next(e["id"] for e in cloud.live_instances() if e["zone"] == ZONES[1]), "terminated")
        await world.reports("ZoneFallback", "us-east-1b has no room for a replacement", type="ZoneFallback")
        # The wait is counted by the time of day, which the operator's clock does not speed up.
        await anyio.sleep(20)
        await world.reports("ZoneFallback", "us-east-1b had no room for replacements", type="ZoneFallback")
        await world.ready()
    assert zones(cloud) == "ac"
