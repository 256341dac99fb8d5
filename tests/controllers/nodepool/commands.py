"""The `reconciler` command as a user runs it, and machines that no operator looks after."""

import hashlib
import secrets
import sys
from subprocess import DEVNULL, CompletedProcess
from unittest.mock import patch

import anyio
import pytest
import typer

from adapters.aws import tags
from adapters.aws.ec2.client import Ec2
from adapters.aws.planning import requests
from adapters.aws.spec import AwsPlatform
from adapters.aws.state import Launch, Pool, ResolvedRefs, Subnet
from reconciler.cli.app import run_app
from tests.controllers.invoking import invoke_shipped
from tests.controllers.nodepool.pools import CLUSTER, DYNAMIC, SUBNETS, ZONES, spec
from tests.world import ROOT

COMMAND = (sys.executable, "-m", "controllers.main")


async def reconciler(*arguments):
    """Async, because the fault proxies that the command talks through run on the test's event loop."""
    with anyio.fail_after(90):
        done = await anyio.run_process([*COMMAND, *arguments], stdin=DEVNULL, check=False, cwd=ROOT)
    return CompletedProcess(arguments, done.returncode, done.stdout.decode(), done.stderr.decode())


def in_this_process(command, arguments, capsys):
    """Run one command's function, which saves a second of imports for each row of a table."""
    app = typer.Typer()
    app.command()(command)
    capsys.readouterr()
    with patch.object(sys, "argv", ["reconciler", *arguments]), pytest.raises(SystemExit) as ending:
        run_app(app)
    return CompletedProcess(arguments, ending.value.code, *capsys.readouterr())


def owner_tags(namespace="acme", name="w", cluster=CLUSTER):
    return {tags.CLUSTER: cluster, tags.OWNER: f"NodePool.reconciler.dev/{namespace}/{name}"}


async def leave_behind(tagged, *, size=1, host="", token=None):
    """Launch instances with these tags in the environment's account, as an operator would, and return their ids."""
    placement = {"hostPlacement": DYNAMIC} if host else {}
    pool = Pool(name="w", replicas=size, aws=AwsPlatform.model_validate(spec(size, **placement)["platform"]["aws"]))
    launch = Launch(Subnet(SUBNETS[0], ZONES[0]), size, host)
    request = requests.launch_request(pool, ResolvedRefs(subnets=[]), tagged, launch)
    async with Ec2.connect() as ec2:
        owner = hashlib.sha256(tagged.get(tags.OWNER, "").encode()).hexdigest()
        return await ec2.launch(request, owner[:12] + secrets.token_hex(10) if token is None else token)


def ids(records):
    return {each["id"] for each in records}


def enforce(cloud, *flags):
    scoped = any(flag.startswith(("--cluster-id", "--any-cluster")) for flag in flags)
    ending = invoke_shipped("iam-policy", *flags, *([] if scoped else [f"--cluster-id={CLUSTER}"]))
    assert ending.code == 0, ending.err
    cloud.configure(policy=ending.out)
    return {action for statement in ending.json["Statement"] for action in statement["Action"]}
