"""NodePool specs, and a `World` that has an EC2 account."""

from contextlib import asynccontextmanager

from adapters.aws.pool.settings import AwsSettings
from controllers.nodepool import controller
from controllers.nodepool.account_controller import aws_accounts
from reconciler import Settings
from tests.world import FastClock, eventually

NODE_POOL = "reconciler.dev/v1alpha1/NodePool"
AMI, ARM_AMI, MAC_AMI = (f"ami-0123456789abcdef{n}" for n in range(3))
SUBNETS = [f"subnet-0123456789abcdef{n}" for n in range(3)]
ZONES = ["us-east-1a", "us-east-1b", "us-east-1c"]
GROUP = "sg-0123456789abcdef0"
CLUSTER = "test-cluster"
TWO_TO_A_HOST = "c8i.24xlarge"
DYNAMIC = {"affinity": "DedicatedHost", "allocationStrategy": "Dynamic"}
SPEED = 10
"""How much sooner the waits of an operator in this process end. Its settings are in seconds of that clock."""
POLL_INTERVAL = 3


def aws(**fields):
    """The `platform` of a spec, or a patch to it."""
    return {"platform": {"aws": fields}}


def spec(replicas, zones=1, **fields):
    subnets = [{"id": id} for id in SUBNETS[:zones]]
    return {"replicas": replicas, **aws(**{"instanceType": TWO_TO_A_HOST, "ami": AMI, "subnets": subnets, **fields})}


def supplied(*hosts):
    return {"affinity": "DedicatedHost", "dedicatedHost": [{"id": id} for id in hosts]}


class Cloud:
    """The account's true record, and the proxy that the operator reaches it through."""

    def __init__(self, world, account, proxy):
        self.world, self.account, self.proxy = world, account, proxy

    def __getattr__(self, name):
        return getattr(self.account, name)

    @asynccontextmanager
    async def operator(self, aws_settings=None, speed=SPEED, **settings):
        defaults = {"cluster_id": CLUSTER, "poll_interval": POLL_INTERVAL, "allowed_addresses": ["127.0.0.1"]}
        controller.ec2.settings = AwsSettings(**defaults | (aws_settings or {}))
        # The servers are no faster, so a reconcile gets as much real time as ever.
        settings = {"pass_timeout": Settings().pass_timeout * speed} | settings
        controllers = controller.node_pools, aws_accounts
        async with self.world.operator(*controllers, name="reconciler", clock=FastClock(speed), **settings):
            yield

    def process(self, *flags):
        flags = ["--controllers=nodepool", f"--cluster-id={CLUSTER}", "--aws-poll-interval=500ms", *flags]
        return self.world.process("-m", "controllers.main", flags=flags)

    def real_calls(self, action):
        return [call for call in self.account.calls(action) if not call["dry_run"]]

    def counts(self):
        """Live instances and live hosts."""
        return len(self.account.live_instances()), len(self.account.live_hosts())

    async def reaches(self, instances, hosts=0):
        def probe():
            assert self.counts() == (instances, hosts)
            return True

        await eventually(probe)
