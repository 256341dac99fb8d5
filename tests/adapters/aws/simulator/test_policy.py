import json

import pytest

from adapters.aws.simulator.model.policy import Policy
from tests.adapters.aws.simulator.sdk import NO_INSTANCE, allocate, refused, release, root_volume, run, tag_list, tagged

KINDS = ["instance", "volume", "network-interface", "subnet", "security-group", "image"]


def allow(action, resource="*", condition=None):
    return {"Effect": "Allow", "Action": action, "Resource": resource, "Condition": condition or {}}


def deny(*arguments):
    return allow(*arguments) | {"Effect": "Deny"}


def policy(*statements):
    return {"Version": "2012-10-17", "Statement": list(statements)}


def arn(kind):
    return f"arn:aws:ec2:*:*:{kind}/*"


def denied(action, kind=""):
    return refused("UnauthorizedOperation", f"is not authorized to perform: {action} on resource: arn:\\S*{kind}/")


@pytest.mark.parametrize("left_out", KINDS)
def test_a_launch_needs_every_resource_that_it_touches(ec2, account, left_out):
    account.configure(policy=policy(allow("ec2:RunInstances", [arn(kind) for kind in KINDS if kind != left_out])))
    with denied("ec2:RunInstances", left_out):
        run(ec2, DryRun=True)
    account.configure(policy=json.dumps(policy(allow("ec2:Run*", [arn(kind) for kind in KINDS]))))
    assert run(ec2)


def test_tags_at_creation_need_their_own_permission(ec2, account):
    creates = allow(["ec2:RunInstances", "ec2:AllocateHosts"])
    account.configure(policy=policy(creates))
    with denied("ec2:CreateTags", "dedicated-host"):
        allocate(ec2, TagSpecifications=tagged({"a": "b"}, "dedicated-host"))
    at_launch = allow("ec2:CreateTags", "*", {"StringEquals": {"ec2:CreateAction": "RunInstances"}})
    account.configure(policy=policy(creates, at_launch))
    ids = run(ec2, TagSpecifications=tagged({"a": "b"}))
    with denied("ec2:CreateTags", "instance"):
        ec2.create_tags(Resources=ids, Tags=tag_list({"a": "c"}))


def test_request_tags_belong_only_to_the_resource_that_gets_them(ec2, account):
    account.configure(policy=policy(allow("ec2:*", "*", {"Null": {"aws:RequestTag/a": "false"}})))
    with denied("ec2:RunInstances", "network-interface"):
        run(ec2, TagSpecifications=tagged({"a": "b"}))
    with denied("ec2:RunInstances", "image"):
        run(ec2, TagSpecifications=tagged({"a": "b"}, *KINDS[:3]))


def test_a_profile_needs_its_role_passed(ec2, account):
    account.configure(policy=policy(allow("ec2:*")))
    with denied("iam:PassRole", "role"):
        run(ec2, IamInstanceProfile={"Name": "workers"})
    to_ec2 = {"StringEquals": {"iam:PassedToService": "ec2.amazonaws.com"}}
    account.configure(policy=policy(allow("ec2:*"), allow("iam:PassRole", "arn:aws:iam::*:role/workers", to_ec2)))
    assert run(ec2, IamInstanceProfile={"Name": "workers"})


@pytest.mark.parametrize(
    ("kind", "condition", "fix"),
    [
        ("volume", {"Bool": {"ec2:Encrypted": False}}, {"BlockDeviceMappings": root_volume(Encrypted=True)}),
        ("instance", {"StringLike": {"ec2:InstanceType": "m5.*"}}, {"InstanceType": "c8i.large"}),
        (
            "instance",
            {"StringNotEquals": {"ec2:MetadataHttpTokens": "required"}},
            {"MetadataOptions": {"HttpTokens": "required"}},
        ),
    ],
)
def test_a_deny_wins_even_in_a_dry_run_that_validates_nothing(ec2, account, kind, condition, fix):
    account.configure(
        policy=policy(allow("*"), deny("ec2:RunInstances", arn(kind), condition)), dry_run_validates=False
    )
    with denied("ec2:RunInstances", kind):
        run(ec2, DryRun=True)
    assert run(ec2, **fix)


def test_resource_tags_guard_what_exists(ec2, account):
    ours, theirs = account.add_host("m5.large", tags={"owner": "us"}), account.add_host("m5.large")
    account.configure(policy=policy(allow("ec2:*", "*", {"StringEquals": {"aws:ResourceTag/owner": "us"}})))
    with denied("ec2:ReleaseHosts", "dedicated-host"):
        ec2.release_hosts(HostIds=[ours, theirs])
    assert release(ec2, ours) is None
    with refused("InvalidInstanceID.NotFound"):
        ec2.terminate_instances(InstanceIds=[NO_INSTANCE])
    account.configure(authorize_unknown_ids=True)
    with denied("ec2:TerminateInstances", "instance"):
        ec2.terminate_instances(InstanceIds=[NO_INSTANCE])


def test_describe_calls_take_no_resource(ec2, account):
    account.configure(policy=policy(allow("ec2:Describe*", arn("dedicated-host"))))
    with refused("UnauthorizedOperation", "is not authorized to perform: ec2:DescribeHosts because"):
        ec2.describe_hosts()
    account.configure(policy=None)
    assert ec2.describe_hosts()["Hosts"] == []


@pytest.mark.parametrize(
    ("operator", "key", "absent", "same", "other"),
    [
        ("StringEquals", "aws:RequestTag/k", False, True, False),
        ("StringEqualsIfExists", "AWS:requesttag/K", True, True, False),
        ("StringNotEquals", "aws:RequestTag/k", True, False, True),
        ("StringNotLike", "aws:RequestTag/k", True, False, True),
        ("ForAllValues:StringEquals", "aws:TagKeys", True, True, False),
        ("ForAnyValue:StringEquals", "aws:TagKeys", False, True, True),
        ("ForAnyValue:StringNotEquals", "aws:TagKeys", False, False, True),
        ("ForAllValues:StringNotEquals", "aws:TagKeys", True, False, False),
    ],
)
def test_operators_treat_absent_and_several_values_as_iam_does(operator, key, absent, same, other):
    subject = Policy(policy(allow("*", "*", {operator: {key: "a"}})))
    contexts = [
        {},
        {"aws:RequestTag/k": ["a"], "aws:TagKeys": ["a"]},
        {"aws:RequestTag/k": ["A"], "aws:TagKeys": ["a", "b"]},
    ]
    assert [subject.decide("ec2:CreateTags", "*", each) == "allowed" for each in contexts] == [absent, same, other]


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        (allow("*") | {"NotAction": "ec2:*"}, "NotAction is not supported"),
        ({"Effect": "Allow", "Action": "*"}, "Resource is missing"),
        (allow("RunInstances"), "service:Name"),
        (allow("*", "arn:aws:iam::*:role/${aws:username}"), "variable"),
        (allow("*", "*", {"ArnLike": {"ec2:InstanceType": "x"}}), "operator ArnLike"),
        (allow("*", "*", {"StringEquals": {"ec2:Vpc": "x"}}), "key ec2:Vpc"),
        (allow("*", "*", {"StringEquals": {"aws:TagKeys": "x"}}), "ForAllValues"),
        (allow("*", "*", {"Bool": {"ec2:Encrypted": "yes"}}), "true or false"),
    ],
)
def test_an_unsupported_policy_is_an_error_and_changes_nothing(ec2, account, statement, complaint):
    with pytest.raises(ValueError, match=complaint):
        account.configure(policy=policy(statement), instance_quota=0)
    assert run(ec2)
