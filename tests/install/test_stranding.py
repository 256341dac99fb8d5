import json

import pytest

from controllers.nodepool.stranding import stranding_checks

CHECKS = stranding_checks().sticky_checks
JOURNAL = {"version": 1, "kinds": {"aws": ["ec2/eu-west-1"]}, "notes": {"aws": ["account 123456789012/a b/c"]}}


def pool(status=None, **annotations):
    annotations = {f"reconciler.dev/{name.replace('_', '-')}": value for name, value in annotations.items()}
    return {"kind": "NodePool", "metadata": {"annotations": annotations}, **({"status": status} if status else {})}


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
        (UNSEEN, "--aws-region", "", "us-east-1", False),
        (UNSEEN, "--aws-region", "eu-west-1", "us-east-1", True),
    ],
)
def test_a_change_is_refused_only_if_a_pool_would_lose_its_machines(owner, flag, running, wanted, is_stranded):
    assert bool(CHECKS[flag](owner, running, wanted)) == is_stranded
