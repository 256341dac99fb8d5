import json

import pytest

from tests.adapters.aws.simulator.sdk import connect, run
from tests.testing.waiting import until


@pytest.fixture
def simulator(cluster):
    [ec2] = cluster.services
    return ec2


@pytest.fixture
def ec2(sdk_session, account):
    return connect(sdk_session, account.environment())


@pytest.fixture
def ready(cluster):
    """The status of an instance's Node's Ready condition, or None if it has no Node."""
    names = set()

    def status(instance_id):
        names.add(name := f"{instance_id}.ec2.internal")
        if found := cluster.kubectl("get", "node", name, "--ignore-not-found", "--output=json"):
            node = json.loads(found)
            assert node["spec"]["providerID"] == f"aws:///us-east-1a/{instance_id}"
            return node["status"]["conditions"][0]["status"]
        return None

    yield status
    # The cluster is shared, and each Node would get a Pod of every later DaemonSet.
    cluster.kubectl("delete", "node", *names, "--ignore-not-found")


def test_a_node_follows_its_instance_and_is_registered_once(cluster, ec2, account, ready):
    account.configure(register_nodes=True, pending_seconds=0)
    deleted, kept = run(ec2, 2)
    until(lambda: ready(deleted) == ready(kept) == "True")
    cluster.kubectl("delete", "node", f"{deleted}.ec2.internal")
    for state, status in [("stopped", "False"), ("running", "True"), ("terminated", "False")]:
        account.set_instance_state(deleted, state)
        account.set_instance_state(kept, state)
        until(lambda status=status: ready(kept) == status)
    assert ready(deleted) is None


def test_a_node_waits_for_the_switch_and_the_delay(simulator, sdk_session, ec2, account, ready):
    account.configure(register_nodes=True, pending_seconds=0, node_delay=600)
    [late] = run(ec2)
    [never] = run(connect(sdk_session, simulator.tenant({"pending_seconds": 0}).environment()))
    [prompt] = run(connect(sdk_session, simulator.tenant({"register_nodes": True}).environment()))
    until(lambda: ready(prompt))
    assert ready(late) is None
    account.advance_clock(600)
    until(lambda: ready(late))
    assert ready(never) is None
