import json

import anyio
import pytest

from controllers.main import operator
from controllers.nodepool.stranding import stranding_checks
from reconciler import read_manifests
from tests.cli.invoking import invoke
from tests.world import ROOT, remove_owners

CHECKS = stranding_checks().sticky_checks
JOURNAL = {"version": 1, "kinds": {"aws": ["ec2/eu-west-1"]}, "notes": {"aws": ["account 123456789012/a b/c"]}}


def pool(status=None, **annotations):
    annotations = {f"reconciler.dev/{name.replace('_', '-')}": value for name, value in annotations.items()}
    stored = {"kind": "NodePool", "metadata": {"annotations": annotations}, "spec": {}}
    return stored | ({"status": status} if status else {})


RUNNING, RESTORED, UNSEEN = pool({"journal": JOURNAL}), pool(journal=json.dumps(JOURNAL)), pool()
HELD_BACK = pool({"journal": {"version": 1}}, journal="{")
FIRST_RELEASE = pool({"journal": {"version": 1, "kinds": JOURNAL["kinds"]}})


@pytest.mark.parametrize(
    ("owner", "flag", "running", "wanted", "is_stranded"),
    [
        (RUNNING, "--cluster-id", "", "late", True),
        (RUNNING, "--cluster-id", "a b/c", "", True),
        (RUNNING, "--cluster-id", "", "a b/c", False),
        (RESTORED, "--cluster-id", "other", "other", True),
        (RESTORED, "--cluster-id", "a b/c", "a b/c", False),
        (pool({"journal": JOURNAL}, aws_account="123456789012/new"), "--cluster-id", "a b/c", "new", False),
        (FIRST_RELEASE, "--cluster-id", "", "late", True),
        (UNSEEN, "--cluster-id", "", "late", True),
        (UNSEEN, "--cluster-id", "first", "first", False),
        (HELD_BACK, "--cluster-id", "", "late", False),
        ({"kind": "ControlPlane", "metadata": {}}, "--cluster-id", "", "late", False),
        (RUNNING, "--aws-region", "", "us-east-1", True),
        (RUNNING, "--aws-region", "", "eu-west-1", False),
        (RUNNING, "--aws-region", "", "", False),
        (UNSEEN, "--aws-region", "", "us-east-1", False),
        (UNSEEN, "--aws-region", "eu-west-1", "us-east-1", True),
    ],
)
def test_a_change_is_refused_only_if_a_pool_would_lose_its_machines(owner, flag, running, wanted, is_stranded):
    assert bool(CHECKS[flag](owner, running, wanted)) == is_stranded


async def test_with_no_deployment_only_the_values_that_the_machines_have_are_accepted(
    cluster, install, admin, namespace
):
    kind = "reconciler.dev/v1alpha1/NodePool"
    install(operator)
    await remove_owners(admin, [kind])
    await admin.delete("apps/v1/Deployment", "reconciler", "reconciler-system")
    (manifest,) = read_manifests(ROOT / "controllers/demo/virt.yaml")

    async def has_machines_under(cluster_id):
        journal = json.dumps(JOURNAL | {"notes": {"aws": [f"account 123456789012/{cluster_id}"]}})
        await admin.apply(
            manifest | {"metadata": {"name": "a", "namespace": namespace, **pool(journal=journal)["metadata"]}}
        )

    async def refusal(*flags):
        usual = ("install", "--install-scope=resources", "--dry-run", "--kubeconfig", cluster.kubeconfig)
        return (await anyio.to_thread.run_sync(invoke, operator, *usual, *flags)).err

    default = (await admin.get("v1/Namespace", "kube-system"))["metadata"]["uid"]
    await has_machines_under(default)
    wrong = await refusal("--cluster-id=other", "--aws-region=us-west-2")
    assert f"has machines under the cluster id {default}" in wrong
    assert "has machines in eu-west-1" in wrong
    assert not await refusal("--aws-region=eu-west-1")

    await has_machines_under("prod")
    assert "running without --cluster-id would strand 1 " in await refusal()
    assert not await refusal("--allow-stranding")
    await remove_owners(admin, [kind])
