"""The account that this folder's tests run in: a simulated one, unless the command line confirms a real one."""

import os
import re
import secrets
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import anyio
import pytest

from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.policy import iam_policy
from adapters.aws.ec2.roles import EXTERNAL_ID, ROLE_ARN
from reconciler import ReconcileError
from tests.controllers.nodepool.commands import COMMAND
from tests.controllers.nodepool.pools import AMI, SUBNETS
from tests.world import ROOT

PARAMETER = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
# By make's name for each: the pattern of its value, and the same in words.
REQUIRED = {
    "ACCOUNT": (r"\d{12}", "the account's 12-digit id"),
    "I_ACCEPT_THE_COST": ("yes", "yes"),
    "REGION": (r"[a-z-]+-\d+", "a region, such as us-east-1"),
    "AMI": ("ami-[0-9a-f]+", "the id of an x86_64 AMI"),
    "SUBNET": ("subnet-[0-9a-f]+", "a subnet's id"),
}
OPTIONAL = {
    "HOST_TYPE": (r"(?!mac)[\w-]+\.[\w-]+", "an instance type, and no Mac, whose host must be kept for a day"),
    "RESERVATION": ("cr-[0-9a-f]+", "the id of a capacity reservation for one m5.large, in the subnet's zone"),
    "DEDICATED": ("yes", "yes, to launch an instance with dedicated tenancy"),
    "ROLE": (ROLE_ARN, "the ARN of a role to assume"),
    "EXTERNAL_ID": (EXTERNAL_ID, "the external id that the role requires"),
    "READ_LAG": (r"\d+", "the seconds between the two clean-ups"),
}


def flag(name):
    return "--aws-" + name.lower().replace("_", "-")


def pytest_addoption(parser):
    for name, (_, meaning) in (REQUIRED | OPTIONAL).items():
        parser.getgroup("real AWS").addoption(flag(name), dest=name, help=meaning)


def pytest_configure(config):
    given = {name: value for name in REQUIRED | OPTIONAL if (value := config.getoption(name, None)) is not None}
    if not given:
        return
    problems = ["the tests cannot run in parallel"] if config.getoption("numprocesses", None) else []
    for name, (pattern, meaning) in (REQUIRED | OPTIONAL).items():
        if (name in REQUIRED or name in given) and not re.fullmatch(pattern, given.get(name, "")):
            problems.append(f"{name} ({flag(name)}) must be {meaning}")
        # Options can also come from PYTEST_ADDOPTS, which is not among these arguments.
        elif name in given and f"{flag(name)}={given[name]}" not in config.invocation_params.args:
            problems.append(f"{flag(name)}={given[name]} must be written so, on the command line itself")
    if ("ROLE" in given) != ("EXTERNAL_ID" in given):
        problems.append("ROLE and EXTERNAL_ID go together")
    if problems:
        raise pytest.UsageError("\n  ".join(["not running on AWS:", *problems]))


@pytest.fixture(scope="module")
def target(request, cluster, own_aws_environment):
    """The account that the environment now points at. The control plane has started before, without its credentials."""
    option, cluster_id = request.config.getoption, f"test-aws-{secrets.token_hex(6)}"
    if real := bool(option("ACCOUNT", None)):
        region, ami, subnet, host_type = map(option, ("REGION", "AMI", "SUBNET", "HOST_TYPE"))
        extras = {name: option(name) for name in ("RESERVATION", "DEDICATED", "ROLE", "EXTERNAL_ID")}
        credentials, environment = own_aws_environment(), {"AWS_REGION": region}
        loudly = request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled
    else:
        region, ami, subnet, host_type = "us-east-1", AMI, SUBNETS[0], "m5.large"
        account, policy = cluster.services[0].account(), iam_policy(dynamic_hosts=True)
        customer = account.other("111122223333")
        customer.put_parameter(PARAMETER, AMI)
        role = customer.put_role("nodes", external_id="agreed", policy=policy)
        assuming = {"Effect": "Allow", "Action": "sts:AssumeRole", "Resource": role}
        account.configure(policy=policy | {"Statement": [*policy["Statement"], assuming]})
        account.put_parameter(PARAMETER, AMI)
        extras = {"RESERVATION": account.add_reservation("m5.large", 1), "DEDICATED": "yes"}
        extras |= {"ROLE": role, "EXTERNAL_ID": "agreed"}
        credentials, environment, loudly = nullcontext(), account.environment(), nullcontext
    destroy = ["destroy", "aws", f"--cluster-id={cluster_id}", f"--aws-region={region}", "--yes"]
    command = f"{Path(sys.executable).parent}/reconciler {' '.join(destroy)}"

    with credentials, patch.dict(os.environ, environment):
        if real and (problem := anyio.run(_wrong_account, option("ACCOUNT"))):
            pytest.exit(f"not running on AWS: {problem}", pytest.ExitCode.USAGE_ERROR)
        with loudly():
            print(f"\nIf this run is killed, remove what it made with:\n  {command}", flush=True)
        yield SimpleNamespace(
            real=real,
            cluster_id=cluster_id,
            ami=ami,
            subnet=subnet,
            host_type=host_type,
            patience=900 if real else 40,
            parameter=PARAMETER,
            extras=extras,
        )
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        with loudly():
            # EC2's reads lag, so the first clean-up can miss what was made last.
            for pause in (0, int(option("READ_LAG") or 300)) if real else (0,):
                print(f"\nCleaning up in {pause} s. Ctrl-C is ignored until that is done.", flush=True)
                time.sleep(pause)
                code = subprocess.call([*COMMAND, *destroy], cwd=ROOT, start_new_session=True)
        signal.signal(signal.SIGINT, interrupt)
    assert code == 0, f"machines may still be billing; run: {command}"


async def _wrong_account(expected):
    try:
        async with Ec2.connect() as ec2:
            found = await ec2.account_id()
    except ReconcileError as error:
        return f"cannot tell whose the credentials are: {error}"
    return "" if found == expected else f"the credentials are those of account {found}, not {expected}"


@pytest.fixture
async def ec2(target):
    async with Ec2.connect() as client:
        yield client


@pytest.fixture
def host_type(target):
    return target.host_type or pytest.skip("Dedicated Hosts are allocated only if HOST_TYPE is given")


@pytest.fixture
def given(target):
    """Gives an optional argument's value, and skips the test without one."""
    return lambda name: target.extras[name] or pytest.skip(f"this runs only if {name} is given")
