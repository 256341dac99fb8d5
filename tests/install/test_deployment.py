"""The shipped operator, installed, and then run as a kubelet would run it."""

import os
import sys

import aiohttp
import anyio

from controllers.main import operator as shipped
from reconciler import read_manifests
from reconciler.testing import FaultProxy, Process
from tests.cli.invoking import invoke
from tests.install.bench import remove_policies
from tests.install.sites import DEPLOYMENT
from tests.world import ROOT, condition, eventually, free_port, remove_owners

RECONCILER = (sys.executable, "-m", "controllers.main")
HOME = "reconciler-system"


async def test_the_deployments_own_arguments_and_token_carry_owners_from_creation_to_deletion(
    cluster, admin, namespace, ec2_account, tmp_path
):
    await remove_owners(admin, ["reconciler.dev/v1alpha1/NodePool"])
    flags = ("--aws-region=us-east-1", "--cluster-id=installed", "--kubeconfig", cluster.kubeconfig)
    await anyio.run_process([*RECONCILER, "install", *flags], stderr=None)
    pod = (await admin.get(DEPLOYMENT, "reconciler", HOME))["spec"]["template"]["spec"]
    await remove_policies(admin, "reconciler")
    cluster.refresh_garbage_collector()
    (container,) = pod["containers"]
    ec2_account.configure(register_nodes=True)

    blueprint, plane = read_manifests(ROOT / "controllers/demo/shop.yaml")
    (pool,) = read_manifests(ROOT / "controllers/demo/virt.yaml")
    blueprint["metadata"]["name"] = plane["spec"]["blueprint"] = namespace
    pool["spec"]["nodeRegistration"] = {"timeout": "15m"}
    for each in (blueprint, plane, pool):
        each["metadata"] |= {"labels": {"test": namespace}, **({} if each is blueprint else {"namespace": namespace})}
    addresses = [
        (f"{each['apiVersion']}/{each['kind']}", each["metadata"]["name"], namespace)
        for each in (plane, pool, blueprint)
    ]

    async def ready():
        return all([condition(await admin.get(*each)).get("status") == "True" for each in addresses])

    async def gone():
        left = [await admin.get(*each) for each in addresses]
        return not any([*left, *await admin.list(DEPLOYMENT, namespace), *await admin.list("v1/Service", namespace)])

    # The last of a repeated flag counts. The selector keeps the operator off what other tests have left behind.
    health = f"127.0.0.1:{free_port()}"
    local = (
        f"--health-probe-bind-address={health}",
        "--metrics-bind-address=127.0.0.1:0",
        f"--selector=test={namespace}",
    )
    regionless = {name: value for name, value in ec2_account.environment().items() if "REGION" not in name}
    async with FaultProxy.for_kubeconfig(cluster.service_account_kubeconfig(HOME, pod["serviceAccountName"])) as proxy:
        env = os.environ | regionless | {"KUBECONFIG": str(proxy.kubeconfig)}
        with Process([*RECONCILER, *container["args"], *local], log=tmp_path / "log", env=env) as operator:
            for each in (blueprint, plane, pool):
                await admin.apply(each)
            await eventually(ready, 90)
            assert [each["tags"]["reconciler.dev/cluster"] for each in ec2_account.live_hosts()] == ["installed"]
            late = await anyio.to_thread.run_sync(invoke, shipped, "install", "--cluster-id=late", *flags[2:])
            assert "running with --cluster-id=late would strand" in late.err
            assert "has machines under the cluster id installed" in late.err
            await admin.delete(DEPLOYMENT, "reconciler", HOME)
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                async with aiohttp.request("GET", f"http://{health}{container[probe]['httpGet']['path']}") as response:
                    assert response.status == 200
            for each in addresses:
                await admin.delete(*each)
            await eventually(gone, 90)
            assert await anyio.to_thread.run_sync(operator.stop, pod["terminationGracePeriodSeconds"]) == 0
    assert not ec2_account.live_hosts()
    assert not ec2_account.live_instances()
    assert not [each for each in proxy.requests if each.status == 403]
    assert {each.namespace for each in proxy.writes if each.resource == "leases"} == {HOME}
    assert [each for each in proxy.writes if each.resource == "nodes"]
