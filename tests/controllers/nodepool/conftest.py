import pytest

from adapters.aws.ec2 import client
from adapters.aws.planning import planner
from adapters.aws.pool import adapter, executor, validation
from tests.controllers.nodepool.pools import NODE_POOL, Cloud


@pytest.fixture
def short_timers(monkeypatch):
    """For operators in this process. An operator in a process of its own keeps the real timers."""
    monkeypatch.setattr(client, "_LAUNCHES_PER_SECOND", 50)
    monkeypatch.setattr(planner, "_REQUEUE_CHANGING", 0.3)
    monkeypatch.setattr(planner, "_REQUEUE_STUCK", 1)
    monkeypatch.setattr(planner, "_SOONEST_LOOK", 0.3)
    monkeypatch.setattr(planner, "_LATEST_LOOK", 0.6)
    monkeypatch.setattr(adapter, "_MAX_LISTING_AGE", 0.15)
    monkeypatch.setattr(adapter, "_RECONNECT_SECONDS", 0.3)
    monkeypatch.setattr(executor, "_RETRY_LATER", 1)
    monkeypatch.setattr(validation, "_FIRST_RETRY", 1)
    monkeypatch.setattr(executor, "_THROTTLED", executor._THROTTLED._replace(first=0.2))
    monkeypatch.setattr(executor, "_INVALID", executor._INVALID._replace(first=1))


@pytest.fixture(scope="session")
def simulator(cluster):
    [ec2] = cluster.services
    return ec2


@pytest.fixture
async def world(make_world, shipped_role):
    """A `World` whose owners are NodePools."""
    async with make_world(NODE_POOL, shipped_role) as made:
        yield made


@pytest.fixture
async def cloud(world, simulator, short_timers, monkeypatch):
    """A fresh EC2 account, which this process's environment now points at."""
    account = simulator.account()
    async with account.behind_proxy() as (proxy, environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield Cloud(world, account, proxy)
    # Simulated Nodes outlive the account, and would get every later test's DaemonSet Pods.
    for instance in account.instances():
        if instance["node_name"]:
            await world.client.delete("v1/Node", instance["node_name"])
