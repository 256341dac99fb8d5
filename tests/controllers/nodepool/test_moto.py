"""Our requests and parsers against moto's server, which shares no code with the simulator."""

import base64
import re
import sys
from contextlib import closing

import botocore.session
import pytest

from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.inventory import read_hosts, read_instances
from adapters.aws.ec2.lookups import look_up
from adapters.aws.planning import requests
from adapters.aws.spec import AwsPlatform
from adapters.aws.state import Launch, Pool
from reconciler.testing import Process
from tests.controllers.nodepool.commands import owner_tags
from tests.controllers.nodepool.pools import CLUSTER, DYNAMIC
from tests.world import eventually

REGION, ZONE = "us-east-1", "us-east-1a"


@pytest.fixture
async def moto(tmp_path, monkeypatch):
    """A plain SDK client of a new moto server, which the environment now points at."""
    argv = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", "--port=0"]
    with Process(argv, log=tmp_path / "moto.log") as server:
        listening = await eventually(lambda: re.search(r"Running on (http://127\.0\.0\.1:\d+)", server.output()))
        monkeypatch.setenv("AWS_ENDPOINT_URL", listening[1])
        with closing(botocore.session.Session().create_client("ec2", REGION)) as sdk:
            yield sdk


async def test_a_host_and_its_instances_are_made_read_back_and_removed(moto):
    images = moto.describe_images(Filters=[{"Name": "architecture", "Values": ["x86_64"]}])["Images"]
    platform = {
        "instanceType": "c8i.2xlarge",
        "ami": next(each["ImageId"] for each in images if each["RootDeviceType"] == "ebs"),
        "subnets": [{"filters": [{"name": "availability-zone", "values": [ZONE]}]}],
        "securityGroups": [{"filters": [{"name": "group-name", "values": ["default"]}]}],
        "rootVolume": {"size": 120, "type": "gp3", "encrypted": True},
        "resourceTags": [{"key": "team", "value": "virt"}],
        "cpuOptions": {"nestedVirtualization": "enabled"},
        "hostPlacement": DYNAMIC,
    }
    pool = Pool(name="w", replicas=2, aws=AwsPlatform.model_validate(platform), user_data=b"#!/bin/sh")
    tagged = (owner_tags() | {"team": "virt"}).items()

    async with Ec2.connect(REGION) as ec2:
        refs, errors = await look_up(ec2, pool)
        assert errors == []
        [host_id] = await ec2.allocate(requests.allocate_request(pool, owner_tags(), ZONE), "host-token")
        [host] = await read_hosts(ec2, CLUSTER)
        assert (host.id, host.zone, host.usable, host.supports) == (host_id, ZONE, True, "c8i.2xlarge")
        assert tagged <= host.tags.items()

        request = requests.launch_request(pool, refs, owner_tags(), Launch(refs.subnets[0], 2, host_id))
        await ec2.dry_run_launch(request)
        assert await read_instances(ec2, CLUSTER) == []
        launched = await ec2.launch(request, "launch-token")
        instances = await read_instances(ec2, CLUSTER)
        assert launched
        assert {each.id for each in instances} == set(launched)
        for each in instances:
            assert (each.state, each.zone, each.subnet, each.host) == ("running", ZONE, refs.subnets[0].id, host_id)
            assert (each.token, each.settings) == ("launch-token", requests.settings_digest(pool))
            assert tagged <= each.tags.items()
            [volume] = moto.describe_volumes(VolumeIds=[each.attachments[0]])["Volumes"]
            assert (volume["Size"], volume["VolumeType"], volume["Encrypted"]) == (120, "gp3", True)
            user_data = moto.describe_instance_attribute(InstanceId=each.id, Attribute="userData")["UserData"]
            assert base64.b64decode(user_data["Value"]) == pool.user_data

        await ec2.terminate(launched)
        assert {(each.gone, each.failure_reason) for each in await read_instances(ec2, CLUSTER)} == {(True, "")}
        await ec2.release(host_id)
        assert [each.gone for each in await read_hosts(ec2, CLUSTER)] == [True]
