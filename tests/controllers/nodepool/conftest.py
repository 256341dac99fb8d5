import pytest

from tests.controllers.nodepool.pools import NODE_POOL, Cloud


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
async def cloud(world, simulator, monkeypatch):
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
