"""`reconciler destroy aws`. No kubeconfig is set, so none of this has a cluster to ask."""

import io
import sys

import anyio
import pytest

from adapters.aws import tags
from controllers.nodepool.destroy import destroy as destroy_command
from reconciler.testing import DropReply, HoldRequest, Respond
from tests.controllers.invoking import invoke_shipped
from tests.controllers.nodepool.commands import ids, in_this_process, leave_behind, owner_tags
from tests.controllers.nodepool.pools import CLUSTER, SPEED, TWO_TO_A_HOST
from tests.world import FastClock


@pytest.fixture
def destroy(monkeypatch, capsys):
    monkeypatch.setattr("controllers.nodepool.destroy.Clock", lambda: FastClock(SPEED))

    async def run(*flags, cluster=CLUSTER, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        arguments = [f"--cluster-id={cluster}", "--timeout=5m", *flags]
        # In a thread, because the fault proxy runs on this event loop.
        return await anyio.to_thread.run_sync(in_this_process, destroy_command, arguments, capsys)

    return run


async def full_host(cloud, **owner):
    host = cloud.add_host(TWO_TO_A_HOST, tags=owner_tags(**owner))
    return host, await leave_behind(owner_tags(**owner), size=2, host=host)


def live(cloud):
    return ids(cloud.live_instances() + cloud.live_hosts())


async def test_it_shows_and_asks_and_removes_only_on_a_yes(cloud, destroy):
    cloud.configure(pending_seconds=0)
    host, instances = await full_host(cloud)
    cloud.proxy.requests.clear()
    dry_run = await destroy("--dry-run", "--yes")
    assert dry_run.returncode == 0
    assert all(each in dry_run.stdout for each in (host, *instances, "acme/w"))
    for answer in ("n\n", "\n", ""):
        declined = await destroy(stdin=answer)
        assert (declined.returncode, declined.stdout.startswith(dry_run.stdout)) == (1, True)
        assert "nothing was removed" in declined.stderr
    assert cloud.proxy.writes == []

    assert (await destroy(stdin="y\n")).returncode == 0
    assert live(cloud) == set()
    assert [each.verb for each in cloud.proxy.writes] == ["TerminateInstances", "ReleaseHosts"]
    again = await destroy()
    searched, found = again.stdout.splitlines()
    assert (again.returncode, found) == (0, f"Nothing in us-east-1 is tagged {tags.CLUSTER}={CLUSTER}.")
    assert searched.startswith("Searching one account and region")


async def test_other_clusters_and_supplied_hosts_stay_even_if_the_id_has_wildcards(cloud, destroy):
    cluster = "p?o*"
    other_host, other_instances = await full_host(cloud, cluster="prod")
    supplied, reserved = cloud.add_host(TWO_TO_A_HOST), cloud.add_host(TWO_TO_A_HOST, tags={tags.CLUSTER: cluster})
    untagged = await leave_behind({})
    await leave_behind(owner_tags(cluster=cluster), host=supplied)
    await leave_behind(owner_tags(cluster=cluster), host=reserved)
    await full_host(cloud, cluster=cluster)
    result = await destroy("--yes", cluster=cluster)
    assert result.returncode == 0, result.stderr
    assert live(cloud) == {other_host, *other_instances, supplied, reserved, *untagged}
    assert f"Keeping {reserved}" in result.stdout


@pytest.mark.parametrize(
    "switches",
    [
        {"occupancy_linger": 2, "read_lag": 1, "page_size": 1, "empty_pages": True},
        {"terminated_listed_seconds": 0, "released_listed_seconds": 0},
    ],
    ids=["lagging", "unlisted at once"],
)
async def test_it_finishes_however_ec2_shows_what_has_ended(cloud, destroy, switches):
    await full_host(cloud)
    cloud.advance_clock(10)
    cloud.configure(**switches)
    result = await destroy("--yes")
    assert (result.returncode, result.stderr, live(cloud)) == (0, "", set())


async def test_throttling_and_lost_replies_are_ridden_out(cloud, destroy):
    await full_host(cloud)
    cloud.fail("DescribeHosts", "RequestLimitExceeded", times=1)
    cloud.fail("TerminateInstances", "RequestLimitExceeded", times=1)
    lost = cloud.proxy.inject(lambda request: request.verb == "ReleaseHosts", DropReply(), times=1)
    result = await destroy("--yes")
    assert (result.returncode, result.stderr, live(cloud), lost.hits) == (0, "", set(), 1)


@pytest.mark.parametrize(
    ("action", "left"),
    [
        ("TerminateInstances", (2, 1)),
        ("DescribeInstances", (2, 1)),
        ("ReleaseHosts", (0, 2)),
        ("DescribeHosts", (0, 2)),
    ],
)
async def test_a_denied_call_is_reported_by_action_and_the_rest_goes_on(cloud, destroy, action, left):
    await full_host(cloud)
    cloud.add_host(TWO_TO_A_HOST, tags=owner_tags())
    cloud.fail(action, "UnauthorizedOperation")
    result = await destroy("--yes")
    assert (result.returncode, cloud.counts()) == (1, left)
    assert result.stderr.count(f"ec2:{action} is denied") == 1
    assert "timed out" not in result.stderr


@pytest.mark.parametrize("code", ["OperationNotPermitted", "InvalidInstanceID.NotFound"])
async def test_one_instance_that_cannot_be_terminated_does_not_shield_its_batch(cloud, destroy, code):
    stuck, _, _ = await leave_behind(owner_tags(), size=3)
    cloud.proxy.inject(lambda request: request.is_write and stuck in request.query.values(), Respond(400, code))
    result = await destroy("--yes", "--timeout=30s")
    assert (result.returncode, live(cloud)) == (1, {stuck})
    assert any(stuck in line and code in line for line in result.stderr.splitlines())


async def test_a_host_that_cannot_be_released_is_reported_without_waiting(cloud, destroy):
    shared, mac = cloud.add_host(TWO_TO_A_HOST, tags=owner_tags()), cloud.add_host("mac2.metal", tags=owner_tags())
    [stranger] = await leave_behind({}, host=shared)
    result = await destroy("--yes")
    assert (result.returncode, live(cloud)) == (1, {shared, mac, stranger})
    assert f"{shared}: it is occupied by {stranger}" in result.stderr
    assert "HostMinAllocationPeriodUnexpired" in result.stderr
    assert "timed out" not in result.stderr


async def test_what_appears_after_the_question_is_reported_and_not_removed(cloud, destroy):
    await leave_behind(owner_tags())
    held = cloud.proxy.inject(lambda request: request.verb == "TerminateInstances", HoldRequest())
    late = []

    async def launch_meanwhile():
        await held.reached()
        late.extend(await leave_behind(owner_tags(name="late")))
        held.release()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(launch_meanwhile)
        result = await destroy("--yes")
        tasks.cancel_scope.cancel()
    assert (result.returncode, live(cloud)) == (1, set(late))
    assert f"{late[0]}: it appeared meanwhile" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("destroy aws --cluster-id=", "--cluster-id"),
        ("destroy aws --cluster-id=a --timeout=soon", "--timeout"),
        ("destroy aws --cluster-id=a", "no AWS region is configured"),
        ("run --orphan-grace-period=0s", "--orphan-grace-period"),
    ],
)
def test_a_mistake_is_one_line(arguments, message):
    ending = invoke_shipped(*arguments.split())
    assert ending.code in (1, 2)
    assert message in ending.error
