"""Pools at rest share one poll. `make bench NAME=ec2-calls` measures the same for a hundred, in real time.

A pool that waits for EC2 asks less often as the wait goes on.
"""

from collections import Counter

from adapters.aws.cleanup.sweeper import Sweeper
from adapters.aws.planning import planner
from tests.controllers.nodepool.pools import DYNAMIC, SPEED, spec
from tests.world import eventually

POLLS = 4


async def test_ten_idle_pools_make_no_more_calls_per_poll_than_one(world, cloud, monkeypatch):
    # Every poll ends in a sweep, so sweeps count polls whatever the pools themselves ask of EC2.
    calls_so_far, sweep = [], Sweeper.sweep

    async def counted(self, *arguments):
        calls_so_far.append(len(cloud.proxy.requests))
        await sweep(self, *arguments)

    monkeypatch.setattr(Sweeper, "sweep", counted)

    async def idle_calls(names):
        for name in names:
            await world.create(name, **spec(1, instanceType="m5.large", hostPlacement=DYNAMIC))
        for name in names:
            await world.ready(name)
        # A pool that has just become ready may still have one requeue scheduled, up to a second later.
        first = len(calls_so_far) + 5
        await eventually(lambda: len(calls_so_far) > first + POLLS)
        return Counter(each.verb for each in cloud.proxy.requests[calls_so_far[first] : calls_so_far[first + POLLS]])

    async with cloud.operator():
        one = await idle_calls(["p0"])
        ten = await idle_calls([f"p{number}" for number in range(1, 10)])
    assert one == {"DescribeInstances": POLLS, "DescribeHosts": POLLS}
    assert ten <= one


async def test_a_pool_backs_off_while_an_instance_shuts_down_and_still_sees_its_end(world, cloud, monkeypatch):
    waits, plan = [], planner.plan

    def noted(*arguments):
        made = plan(*arguments)
        waits.append(made.recheck_after)
        return made

    monkeypatch.setattr(planner, "plan", noted)
    cloud.configure(shutting_down_seconds=600)
    async with cloud.operator({"poll_interval": 600 * SPEED}):
        await world.create(**spec(1, hostPlacement=DYNAMIC))
        await world.ready()
        waits.clear()
        await world.edit(replicas=0)
        await eventually(lambda: planner._LATEST_RECHECK in waits)
        cloud.advance_clock(600)
        await cloud.reaches(0, hosts=0)
