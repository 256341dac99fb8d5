"""`reconciler create nodepool aws`."""

import json
import shlex

import pytest
import yaml

from controllers.nodepool.create import create_node_pool
from tests.controllers.nodepool.commands import in_this_process, reconciler
from tests.controllers.nodepool.pools import AMI, DYNAMIC, GROUP, SUBNETS

HOST = "h-0123456789abcdef0"
REQUIRED = f"--name w --ami {AMI} --subnet-id {SUBNETS[0]}"
NESTED = "--nested-virtualization enabled"


@pytest.fixture
def create(capsys):
    def run(flags):
        result = in_this_process(create_node_pool, shlex.split(f"{REQUIRED} {flags}"), capsys)
        return result.returncode, result.stdout, result.stderr

    return run


@pytest.fixture
def account(simulator, monkeypatch):
    account = simulator.account()
    for name, value in account.environment().items():
        monkeypatch.setenv(name, value)
    return account


@pytest.fixture
def target(cluster, namespace, shipped_role):
    return f"--kubeconfig {cluster.kubeconfig} --namespace {namespace}"


def stored(cluster, namespace):
    return json.loads(cluster.kubectl("get", "nodepools", "--output=json", "--namespace", namespace))["items"]


def one_line(result):
    code, out, err = result
    assert code in (1, 2)
    assert not out
    [line] = err.splitlines()
    assert line.startswith("error: ")
    return line


async def test_render_needs_no_cluster_and_no_aws_and_the_server_accepts_every_flag(
    cluster, namespace, shipped_role, account
):
    flags = f"""{REQUIRED} --namespace {namespace} --replicas 3 --arch amd64 --instance-type c8i.2xlarge {NESTED}
        --subnet-id {SUBNETS[1]} --securitygroup-id {GROUP} --instance-profile workers --root-volume-size 120
        --root-volume-type gp3 --dedicated-host {HOST} --dedicated-host h-01234567 --render"""
    result = await reconciler("create", "nodepool", "aws", *flags.split())
    assert (result.returncode, result.stderr, account.calls()) == (0, "", [])
    cluster.kubectl("apply", "--validate=strict", "--filename=-", stdin=result.stdout)
    [pool] = stored(cluster, namespace)
    assert (pool["metadata"]["name"], pool["spec"]["replicas"], pool["spec"]["arch"]) == ("w", 3, "amd64")
    assert pool["spec"]["platform"]["aws"] == {
        "instanceType": "c8i.2xlarge",
        "ami": AMI,
        "subnets": [{"id": SUBNETS[0]}, {"id": SUBNETS[1]}],
        "securityGroups": [{"id": GROUP}],
        "instanceProfile": "workers",
        "rootVolume": {"size": 120, "type": "gp3"},
        "cpuOptions": {"nestedVirtualization": "enabled"},
        "hostPlacement": {
            "affinity": "DedicatedHost",
            "allocationStrategy": "UserProvided",
            "dedicatedHost": [{"id": HOST}, {"id": "h-01234567"}],
        },
    }


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("", {"instanceType": "m5.large"}),
        ("--arch arm64", {"instanceType": "m6g.large"}),
        (
            "--account customer --tenancy dedicated --capacity-reservation cr-01234567",
            {
                "instanceType": "m5.large",
                "account": "customer",
                "tenancy": "dedicated",
                "capacityReservation": {"id": "cr-01234567"},
            },
        ),
        ("--dynamic-hosts", {"instanceType": "m5.large", "hostPlacement": DYNAMIC}),
        (
            "--nested-virtualization disabled",
            {"instanceType": "m5.large", "cpuOptions": {"nestedVirtualization": "disabled"}},
        ),
        (
            f"{NESTED} --instance-type c8i-flex.large",
            {"instanceType": "c8i-flex.large", "cpuOptions": {"nestedVirtualization": "enabled"}},
        ),
    ],
)
def test_only_the_type_and_what_was_asked_for_are_written(create, flags, fields):
    code, out, _ = create(f"{flags} --render")
    assert code == 0
    assert yaml.safe_load(out)["spec"]["platform"]["aws"] == {"ami": AMI, "subnets": [{"id": SUBNETS[0]}], **fields}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--name Virt", "--name 'Virt'"),
        ("--name a..b", "--name 'a..b'"),
        (f"--name {'a' * 161}", "up to 160"),
        ("--namespace a.b", "--namespace 'a.b'"),
        ("--replicas -1", "--replicas -1"),
        ("--replicas many", "--replicas"),
        ("--arch x86_64", "--arch"),
        ("--instance-type m5", "--instance-type 'm5': give a family and a size, such as m5.large"),
        ("--instance-type ''", "--instance-type ''"),
        ("--ami ubuntu", "--ami 'ubuntu': give ami- and 8 or 17 hex digits"),
        (f"--subnet-id {SUBNETS[1]},{SUBNETS[2]}", "give subnet- and 8 or 17 hex digits"),
        ("--securitygroup-id default", "--securitygroup-id 'default': give sg- and"),
        ("--instance-profile ''", "--instance-profile ''"),
        ("--root-volume-size 7", "--root-volume-size 7"),
        ("--root-volume-size 0", "--root-volume-size 0"),
        ("--root-volume-type st1", "--root-volume-type"),
        ("--root-volume-type io2", "--root-volume-type"),
        ("--nested-virtualization true", "--nested-virtualization"),
        ("--dedicated-host h-1", "--dedicated-host 'h-1': give h- and"),
        (f"--dedicated-host {HOST} --dedicated-host {HOST}", f"--dedicated-host: {HOST} is given twice"),
        (f"--dedicated-host {HOST} --dynamic-hosts", "--dedicated-host supplies hosts and --dynamic-hosts"),
        (NESTED, "--instance-type: m5.large does not support nested virtualization"),
        (f"{NESTED} --arch arm64", "--instance-type: m6g.large does not support nested virtualization"),
        (f"{NESTED} --instance-type c8i.metal-48xl", "--instance-type: c8i.metal-48xl does not support"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_flag(create, flags, message):
    assert message in one_line(create(f"{flags} --render"))


def test_a_pool_is_created_without_aws_and_never_overwritten(create, cluster, namespace, target):
    assert create(f"{target} {NESTED} --instance-type m8i.large") == (0, f"NodePool {namespace}/w created\n", "")
    assert "already exists" in one_line(create(f"{target} --replicas 9"))
    assert [pool["spec"]["replicas"] for pool in stored(cluster, namespace)] == [1]


def test_ec2_has_the_last_word_on_nested_virtualization(create, cluster, namespace, target, account):
    account.configure(nested_virtualization_families=["m5"])
    assert "m8i.large does not support" in one_line(create(f"{target} {NESTED} --instance-type m8i.large"))
    assert stored(cluster, namespace) == []
    assert create(f"{target} {NESTED}")[0] == 0
    assert len(stored(cluster, namespace)) == 1
    assert {call["action"] for call in account.calls()} == {"DescribeInstanceTypes"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--instance-type m8i.huge", "--instance-type: there is no m8i.huge"),
        ("--instance-type m8i.large --arch arm64", "--arch: m8i.large is x86_64"),
        ("--instance-type c8i-flex.large --dynamic-hosts", "--instance-type: c8i-flex.large cannot run on Dedicated"),
    ],
)
def test_what_ec2_says_against_the_type_names_the_flag(create, cluster, namespace, target, account, flags, message):
    assert message in one_line(create(f"{target} {NESTED} {flags}"))
    assert stored(cluster, namespace) == []


def test_the_built_in_list_stands_in_when_ec2_will_not_say(create, target, account):
    account.fail("DescribeInstanceTypes", "UnauthorizedOperation")
    refusal = one_line(create(f"{target} {NESTED}"))
    assert "m5.large does not support" in refusal
    assert "ec2:DescribeInstanceTypes is denied" in refusal
    assert create(f"{target} {NESTED} --instance-type r8i.large")[0] == 0


def test_flags_for_user_data_registration_labels_and_taints(create):
    flags = """--user-data-secret join:script --no-replace-on-change --kubeconfig-secret guest --auto-repair
        --node-registration-timeout 5m --node-label a=true --node-label example.com/b= --root-volume-kms-key alias/ebs
        --taint example.com/gpu=a:NoSchedule --taint b:NoExecute --render"""
    spec = yaml.safe_load(create(flags)[1])["spec"]
    assert spec.pop("platform")["aws"]["rootVolume"] == {"kmsKey": "alias/ebs"}
    assert spec == {
        "replicas": 1,
        "arch": "amd64",
        "userDataSecretRef": {"name": "join", "key": "script", "replaceOnChange": False},
        "nodeRegistration": {"timeout": "5m", "kubeconfigSecretRef": {"name": "guest"}},
        "nodeLabels": {"a": "true", "example.com/b": ""},
        "taints": [
            {"key": "example.com/gpu", "value": "a", "effect": "NoSchedule"},
            {"key": "b", "effect": "NoExecute"},
        ],
        "management": {"autoRepair": True},
    }


@pytest.mark.parametrize(
    "flags",
    [
        *("--node-label a", "--node-label a=1 --node-label a=2", "--node-label 'a b=c'", "--node-label 'a=b c'"),
        *("--taint a=b", "--taint a:Never", "--taint :NoSchedule", "--taint a:NoSchedule --taint a=b:NoSchedule"),
        *("--user-data-secret ''", "--kubeconfig-secret a:", "--no-replace-on-change", "--root-volume-kms-key ebs"),
        *("--node-registration-timeout 5", "--node-registration-timeout 0s"),
    ],
)
def test_a_wrong_flag_for_nodes_is_named(create, flags):
    assert one_line(create(f"{flags} --render")).startswith(f"error: {flags.split()[0]}")


def test_the_ami_can_come_from_a_parameter_and_flags_that_conflict_are_named(capsys, create):
    def without_ami(flags):
        result = in_this_process(create_node_pool, f"--name w --subnet-id {SUBNETS[0]} {flags}".split(), capsys)
        return result.returncode, result.stdout, result.stderr

    _, out, _ = without_ami("--ami-parameter /images/a --follow-ami-parameter --render")
    fields = yaml.safe_load(out)["spec"]["platform"]["aws"]
    assert (fields["amiParameter"], fields["followAmiParameter"], "ami" in fields) == ("/images/a", True, False)
    assert "either --ami or --ami-parameter" in one_line(without_ami(""))
    assert "--ami-parameter 'a*': give an SSM" in one_line(without_ami("--ami-parameter a*"))
    for flags, text in {
        "--ami-parameter a": "either --ami or --ami-parameter",
        "--follow-ami-parameter": "needs --ami-parameter",
        "--tenancy dedicated --dynamic-hosts": "--tenancy cannot go with",
        f"--capacity-reservation cr-01234567 --dedicated-host {HOST}": "--capacity-reservation cannot go with",
        "--capacity-reservation mine": "--capacity-reservation 'mine': give cr-",
        "--account A": "--account 'A': give an AWSAccount's name",
    }.items():
        assert text in one_line(create(flags))
