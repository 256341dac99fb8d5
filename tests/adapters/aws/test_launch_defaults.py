"""Encryption and the hop limit, for instances and intents from before these had defaults of ours."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from adapters.aws import tags
from adapters.aws.planning import planner
from adapters.aws.spec import AwsPlatform
from adapters.aws.state import COMPONENT, ObservedPool, ResolvedPool, ResolvedRefs
from reconciler import Intent, Verdict
from tests.adapters.aws.model import SUBNETS, converged, pool

DATA = {"deviceName": "/dev/sdf", "size": 9}
# As 213ce08 journalled it.
OPEN_LAUNCH = {
    "instanceType": "m5.large",
    "ami": "ami-00000000",
    "settings": "2bf12e6c36283fb7",
    "zone": "zone-0",
    "subnet": "subnet-00000000",
    "host": "",
    "count": 1,
    "request": "a8035b24e838379f",
}


def with_fields(**fields):
    plain = pool(1)
    return replace(plain, aws=AwsPlatform.model_validate(plain.aws.model_dump() | {"dataVolumes": [DATA]} | fields))


def encrypted(value):
    return {"rootVolume": {"encrypted": value}, "dataVolumes": [DATA | {"encrypted": value}]}


def hop_limit(value):
    return {"metadataOptions": {"hopLimit": value}}


def running(wanted, *, earlier):
    """An earlier instance is unencrypted, and has its AMI's hop limit of 2."""
    model = converged(wanted, nodes=False)
    [instance] = model.alive()
    launch = instance.tags[tags.LAUNCH].replace(tags.ENCRYPTED, "") if earlier else instance.tags[tags.LAUNCH]
    live = wanted.aws.hop_limit or (2 if earlier else 1)
    model.instances[instance.id] = replace(instance, hop_limit=live, tags={**instance.tags, tags.LAUNCH: launch})
    return model


@pytest.mark.parametrize(
    ("earlier", "before", "after", "replaced"),
    [
        (True, {}, {}, False),
        (True, {}, hop_limit(2), False),
        (True, {}, encrypted(False) | hop_limit(2), False),
        (True, encrypted(True) | hop_limit(1), {}, False),
        (True, {}, hop_limit(1), True),
        (True, {}, encrypted(True), True),
        (False, {}, encrypted(True) | hop_limit(1), False),
        (False, {}, encrypted(False), True),
        (False, {}, hop_limit(2), True),
        (False, hop_limit(2), {}, True),
        (False, encrypted(False), {}, True),
    ],
)
def test_an_instance_is_replaced_only_if_an_edit_asks_for_what_it_lacks(earlier, before, after, replaced):
    model = running(with_fields(**before), earlier=earlier)
    assert [step.verb for step in model.plan(with_fields(**after)).steps] == ["launch"] * replaced


def test_an_instance_that_was_kept_by_spelling_out_its_hop_limit_also_outlasts_a_rotation():
    model = running(replace(with_fields(), user_data=b"one"), earlier=True)
    wanted = replace(with_fields(**hop_limit(2)), user_data=b"one", user_data_source="Secret a/value")
    [instance], [retag] = model.alive(), model.plan(wanted).steps
    model.instances[instance.id] = replace(instance, tags={**instance.tags, **retag.target.data.values})
    assert model.plan(replace(wanted, user_data=b"two")).steps == []


def test_an_open_launch_of_an_earlier_release_is_replayed_as_it_was_sent():
    now = datetime(2030, 1, 1, tzinfo=UTC)
    devices = {"image_devices": ["/dev/sdb", "/dev/sdc"], "lasting_devices": ["/dev/sdb"]}
    refs = ResolvedRefs(subnets=SUBNETS, root_device="/dev/xvda", **devices)
    intent = Intent("token", COMPONENT, "Instances", "subnet-00000000#1", OPEN_LAUNCH, now)
    desired = ResolvedPool(replace(with_fields(), replicas=2), refs, Verdict(True))
    replay, new = planner.plan(desired, ObservedPool(place="ec2"), [intent], now).steps
    assert (replay.target.name, replay.intent) == (intent.name, OPEN_LAUNCH)
    assert [each["Ebs"]["Encrypted"] for each in new.target.data["BlockDeviceMappings"]] == [True] * 4
