import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.config import Config

from tests.adapters.aws.simulator.sdk import allocate, connect, refused, run
from tests.testing.waiting import until

CUSTOMER = "111122223333"
ROLE = f"arn:aws:iam::{CUSTOMER}:role/nodes"


def allowing(action, resource="*"):
    return {"Version": "2012-10-17", "Statement": {"Effect": "Allow", "Action": action, "Resource": resource}}


@pytest.fixture
def client(sdk_session, account):
    def make(service, region="us-east-1", assumed=None, url=account.url, **changes):
        keys = (assumed["Credentials"] if assumed else {"AccessKeyId": account.name}) | changes
        return sdk_session.create_client(
            service,
            endpoint_url=url,
            region_name=region,
            aws_access_key_id=keys["AccessKeyId"],
            aws_secret_access_key="simulated",
            aws_session_token=keys.get("SessionToken"),
            config=Config(retries={"total_max_attempts": 1}, parameter_validation=False, proxies={}),
        )

    return make


def assume(sts, **changes):
    return sts.assume_role(**{"RoleArn": ROLE, "RoleSessionName": "test"} | changes)


def test_a_session_acts_in_the_roles_account_and_the_signed_region(simulator, account, client):
    customer = account.other(CUSTOMER, region="eu-west-1")
    assert customer.put_role("nodes", policy=allowing("ec2:RunInstances", "arn:aws:ec2:eu-west-1:*")) == ROLE
    assumed = assume(client("sts"))
    identity = client("sts", assumed=assumed).get_caller_identity()
    assert (identity["Account"], identity["Arn"]) == (CUSTOMER, f"arn:aws:sts::{CUSTOMER}:assumed-role/nodes/test")
    ec2 = client("ec2", "eu-west-1", assumed)
    run(ec2)
    with refused("UnauthorizedOperation", "assumed-role/nodes/test"):
        ec2.describe_instances()
    with refused("UnauthorizedOperation"):
        run(client("ec2", "us-east-1", assumed))
    customer.put_role("nodes")
    assert ec2.describe_instances()["Reservations"][0]["OwnerId"] == customer.id == CUSTOMER
    allocate(client("ec2", "ap-south-1"), AvailabilityZone="ap-south-1b")

    assert [(each.kind, each.place, each.attributes["zone"]) for each in account.record()] == [
        ("host", "ap-south-1", "ap-south-1b"),
        ("instance", f"{CUSTOMER}/eu-west-1", "eu-west-1a"),
    ]
    assert account.instances() == account.calls() == simulator.account().other(CUSTOMER).record() == []
    assert len(customer.calls()) == 3


def test_assuming_needs_the_callers_policy_the_roles_trust_and_its_external_id(account, client):
    sts, customer = client("sts"), account.other(CUSTOMER)
    with refused("AccessDenied"):
        assume(sts)
    customer.put_role("nodes", external_id="ours")
    for wrong in ({}, {"ExternalId": "theirs"}, {"ExternalId": "ours", "RoleArn": ROLE.replace("aws", "aws-cn")}):
        with refused("AccessDenied"):
            assume(sts, **wrong)
    for bad in ({"RoleSessionName": "a" * 65}, {"RoleSessionName": "a/b"}, {"DurationSeconds": 3601}):
        with refused("ValidationError"):
            assume(sts, ExternalId="ours", **bad)
    account.configure(policy=allowing("sts:AssumeRole", ROLE + "-2"))
    with refused("AccessDenied"):
        assume(sts, ExternalId="ours")
    account.configure(policy=allowing("sts:AssumeRole", ROLE))
    customer.fail("AssumeRole", "Throttling", times=1)
    with refused("Throttling"):
        assume(sts, ExternalId="ours")
    assume(sts, ExternalId="ours")
    assert [each["error"] for each in customer.calls("AssumeRole")][-3:] == ["AccessDenied", "Throttling", None]


def test_a_session_outlives_the_trust_until_it_expires(account, client):
    sts, customer = client("sts"), account.other(CUSTOMER)
    customer.put_role("nodes", session_seconds=600)
    assumed = assume(sts)
    assert assumed["Credentials"]["Expiration"].timestamp() <= time.time() + 600
    customer.put_role("nodes", trusted=False)
    with refused("AccessDenied"):
        assume(sts)
    with refused("AuthFailure"):
        run(client("ec2", assumed=assumed, SessionToken="another"))
    ec2 = client("ec2", assumed=assumed)
    run(ec2)
    customer.expire_sessions()
    with refused("RequestExpired"):
        run(ec2)
    with refused("ExpiredToken"):
        client("sts", assumed=assumed).get_caller_identity()


async def test_assuming_a_role_is_not_a_write(account, client):
    account.other(CUSTOMER).put_role("nodes")
    async with account.behind_proxy() as (proxy, _):
        await asyncio.to_thread(assume, client("sts", url=proxy.url))
    assert [(each.verb, each.is_write, each.status) for each in proxy.requests] == [("AssumeRole", False, 200)]


def test_settings_declare_accounts_and_a_slow_one_holds_up_no_other(simulator, sdk_session):
    own = simulator.tenant({"accounts": [{"id": CUSTOMER, "roles": {"nodes": {}}, "latency": 1}]})
    slow, quick = (connect(sdk_session, each.environment()) for each in (own.other(CUSTOMER), own))
    with ThreadPoolExecutor() as threads:
        threads.submit(run, slow)
        run(quick)
        until(lambda: len(own.record()) == 2)
    first, second = own.record()
    assert first.created < second.created


@pytest.mark.parametrize(
    ("accounts", "complaint"),
    [
        ([{"id": 111122223333}], "string of 12 digits"),
        ([{"region": "Ireland"}], "not a region"),
        ([{"roles": {"nodes": {"externalID": "a"}}}], "externalID"),
        ({"id": CUSTOMER}, "array"),
    ],
)
def test_mistaken_accounts_are_explained(simulator, accounts, complaint):
    with pytest.raises(ValueError, match=complaint):
        simulator.tenant({"accounts": accounts})
