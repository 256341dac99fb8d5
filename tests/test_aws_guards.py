"""The way to real AWS in tests/aws. The "real" account here is a simulated one, given as the user's own."""

import hashlib
import os
import signal
import sys

import pytest

from adapters.aws.simulator import Ec2Simulator
from reconciler.testing import Process
from tests.controllers.nodepool.pools import AMI, SUBNETS
from tests.world import ROOT, eventually

ACCOUNT = f"--aws-account={int(hashlib.sha256(b'mine').hexdigest(), 16) % 10**12:012}"
PLACE = ["--aws-region=us-east-1", f"--aws-ami={AMI}", f"--aws-subnet={SUBNETS[0]}", "--aws-read-lag=0"]
CONFIRMED = [ACCOUNT, "--aws-i-accept-the-cost=yes", *PLACE]


@pytest.fixture
def account(tmp_path):
    with Ec2Simulator().running(tmp_path) as simulator:
        yield simulator.account("mine")


def suite(tmp_path, arguments, environment):
    command = [sys.executable, "-m", "pytest", "tests/aws", "-k", "launches_once", *arguments]
    return Process(command, log=tmp_path / "pytest.log", env=os.environ | environment, cwd=ROOT)


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        ([ACCOUNT, *PLACE], {}, "I_ACCEPT_THE_COST (--aws-i-accept-the-cost) must be yes"),
        ([*CONFIRMED, "--aws-role=arn:aws:iam::111122223333:role/a"], {}, "ROLE and EXTERNAL_ID go together"),
        ([], {"PYTEST_ADDOPTS": " ".join(CONFIRMED)}, "on the command line itself"),
    ],
)
def test_a_run_that_the_command_line_does_not_confirm_is_refused(tmp_path, arguments, environment, message):
    with suite(tmp_path, arguments, environment) as run:
        assert run.wait(120) == pytest.ExitCode.USAGE_ERROR
    assert message in run.output()


@pytest.mark.slow
@pytest.mark.cluster
def test_another_accounts_credentials_are_refused_before_any_call_to_ec2(tmp_path, account):
    with suite(tmp_path, [*CONFIRMED, "--aws-account=123456789012"], account.environment()) as run:
        assert run.wait(120) == pytest.ExitCode.USAGE_ERROR
    assert "not 123456789012" in run.output()
    assert {call["action"] for call in account.calls()} <= {"GetCallerIdentity"}


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize("ending", [pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.INTERRUPTED])
async def test_a_run_that_ends_early_leaves_nothing(tmp_path, account, ending):
    if ending == pytest.ExitCode.INTERRUPTED:
        account.configure(pending_seconds=600)
    else:
        account.fail("TerminateInstances", "OperationNotPermitted", times=1)
    with suite(tmp_path, CONFIRMED, account.environment()) as run:
        [instance] = await eventually(account.instances, 120)
        if ending == pytest.ExitCode.INTERRUPTED:
            run.send_signal(signal.SIGINT)
        assert run.wait(120) == ending, run.output()
    assert f"destroy aws --cluster-id={instance['tags']['reconciler.dev/cluster']}" in run.output()
    assert account.live_instances() == []
