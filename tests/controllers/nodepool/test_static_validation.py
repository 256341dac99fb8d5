"""The API server and the pydantic model accept the same specs."""

import json
import re

import pytest
import yaml
from pydantic import ValidationError

from controllers.nodepool.api import NodePoolSpec, RollingUpdate
from reconciler import Client
from reconciler.kube.errors import UnprocessableEntity
from tests.controllers.nodepool.pools import DYNAMIC, GROUP, SUBNETS, spec, supplied
from tests.world import ROOT

HOST, SHORT_HOST = "h-0123456789abcdef0", "h-01234567"
FILTER = {"name": "tag:tier", "values": ["workers"]}


def with_aws(**fields):
    return spec(1, **fields)


def without(field):
    whole = spec(1)
    (whole if field in whole else whole["platform"]["aws"]).pop(field)
    return whole


def with_top(**fields):
    return spec(1) | fields


def rolling(**bounds):
    return with_top(management={"replace": {"rollingUpdate": bounds}})


def placed(**placement):
    return with_aws(hostPlacement=placement)


def tagged(*keys, value="v"):
    return with_aws(resourceTags=[{"key": key, "value": value} for key in keys])


GOOD = {
    "only what is required": spec(1),
    "no replicas": spec(0),
    "replicas left out": without("replicas"),
    "arm64": with_top(arch="arm64"),
    "type with dashes": with_aws(instanceType="c8i-flex.metal-48xl"),
    "filters": with_aws(subnets=[{"filters": [FILTER]}], securityGroups=[{"filters": [FILTER]}, {"id": GROUP}]),
    "dynamic hosts": placed(**DYNAMIC),
    "supplied hosts, in both id lengths": placed(**supplied(HOST, SHORT_HOST)),
    "a parameter": with_aws(ami=None, amiParameter="/aws/service/a_b/1.33/image-id:2", amiRevision=3),
    "a shared parameter": with_aws(ami=None, amiParameter="arn:aws-cn:ssm:cn-north-1:111122223333:parameter/a"),
    "a dedicated reservation": with_aws(tenancy="dedicated", capacityReservation={"id": "cr-01234567"}),
    "any available host": placed(affinity="AnyAvailable"),
    "nesting enabled": with_aws(cpuOptions={"nestedVirtualization": "enabled"}),
    "nesting disabled": with_aws(cpuOptions={"nestedVirtualization": "disabled"}),
    "empty blocks": with_aws(cpuOptions={}, rootVolume={}) | {"management": {}, "nodeRegistration": {}},
    "smallest volume": with_aws(rootVolume={"size": 8}),
    "io2 with iops": with_aws(rootVolume={"type": "io2", "iops": 100}),
    "gp3 with iops": with_aws(rootVolume={"type": "gp3", "iops": 3000}),
    "most tags": tagged(*map(str, range(45))),
    "longest tag, in characters": tagged("é" * 127, value="é" * 256),
    "empty tag value": tagged("Name", "awsome", value=""),
    "default bounds": rolling(),
    "no surge": rolling(maxSurge=0, maxUnavailable=1),
    "percentages": rolling(maxSurge="200%", maxUnavailable="100%"),
    "a number and a percentage": rolling(maxSurge="0%", maxUnavailable=2),
    "on delete": with_top(management={"replace": {"strategy": "OnDelete"}}),
    **{f"drain for {each}": with_top(nodeDrainTimeout=each) for each in ("0s", "500ms", "1.5h", "1h30m10s")},
    "registration timeout": with_top(nodeRegistration={"timeout": "0h0.5m"}),
    **{f"paused until {each}": with_top(pausedUntil=each) for each in ("true", "2030-01-01T00:00:00+02:00")},
    "user data": with_top(userDataSecretRef={"name": "boot.strap", "key": "user_data.sh"}),
}

# With a word that both refusals must hold.
BAD = {
    **{f"no {each}": (without(each), each) for each in ("platform", "instanceType", "ami", "subnets")},
    "negative replicas": (spec(-1), "replicas"),
    "too many replicas": (spec(10_001), "replicas"),
    "unknown arch": (with_top(arch="x86_64"), "arch"),
    "family for a type": (with_aws(instanceType="m5"), "instanceType"),
    "short ami": (with_aws(ami="ami-123"), "ami"),
    "ami and parameter": (with_aws(amiParameter="/a"), "either ami or amiParameter"),
    "parameter with a space": (with_aws(ami=None, amiParameter="/a b"), "amiParameter"),
    "revision of an ami": (with_aws(amiRevision=1), "need amiParameter"),
    "tenancy on hosts": (with_aws(tenancy="dedicated", hostPlacement=DYNAMIC), "tenancy cannot go"),
    "reserved hosts": (with_aws(capacityReservation={"id": "cr-01234567"}, hostPlacement=DYNAMIC), "reserves no"),
    "empty subnets": (with_aws(subnets=[]), "subnets"),
    "group for a subnet": (with_aws(subnets=[{"id": GROUP}]), "subnets"),
    "neither id nor filters": (with_aws(subnets=[{}]), "either id or filters"),
    "id and filters": (with_aws(subnets=[{"id": SUBNETS[0], "filters": [FILTER]}]), "either id or filters"),
    "empty group": (with_aws(securityGroups=[{}]), "either id or filters"),
    "empty filters": (with_aws(subnets=[{"filters": []}]), "filters"),
    "filter twice": (with_aws(subnets=[{"filters": [FILTER, FILTER]}]), "tag:tier"),
    "filter with no values": (with_aws(subnets=[{"filters": [FILTER | {"values": []}]}]), "values"),
    "empty profile": (with_aws(instanceProfile=""), "instanceProfile"),
    "no affinity": (placed(allocationStrategy="Dynamic"), "affinity"),
    "unknown affinity": (placed(affinity="host"), "affinity"),
    "unknown strategy": (placed(**DYNAMIC | {"allocationStrategy": "Static"}), "allocationStrategy"),
    "no supplied hosts": (placed(affinity="DedicatedHost"), "dedicatedHost is required"),
    "empty supplied hosts": (placed(**supplied()), "dedicatedHost is required"),
    "hosts with dynamic": (placed(**supplied(HOST) | DYNAMIC), "dedicatedHost is allowed only"),
    "hosts with any": (placed(**supplied(HOST) | {"affinity": "AnyAvailable"}), "dedicatedHost is allowed only"),
    "dynamic with any": (placed(**DYNAMIC | {"affinity": "AnyAvailable"}), "Dynamic needs affinity"),
    **{
        f"host {each!r}": (placed(**supplied(each)), "dedicatedHost")
        for each in ("h-012345678", "h-0123456G", "i-01234567", f"{HOST}\n", "")
    },
    "host twice": (placed(**supplied(HOST, SHORT_HOST, HOST)), HOST),
    **{
        f"nesting {each!r}": (with_aws(cpuOptions={"nestedVirtualization": each}), "nestedVirtualization")
        for each in ("Enabled", True, "")
    },
    "small volume": (with_aws(rootVolume={"size": 7}), "size"),
    "unknown volume type": (with_aws(rootVolume={"type": "st1"}), "type"),
    "io1 without iops": (with_aws(rootVolume={"type": "io1"}), "iops is required"),
    "gp2 with iops": (with_aws(rootVolume={"type": "gp2", "iops": 100}), "iops is required"),
    "iops alone": (with_aws(rootVolume={"iops": 3000}), "iops is required"),
    "too many tags": (tagged(*map(str, range(46))), "resourceTags"),
    "long key": (tagged("k" * 128), "key"),
    "empty key": (tagged(""), "key"),
    "long value": (tagged("k", value="v" * 257), "value"),
    "key twice": (tagged("team", "team"), "team"),
    **{f"key {each}": (tagged(each), "reserved") for each in ("aws:x", "AWS:x", "reconciler.dev/owner")},
    "no surge by default": (rolling(maxSurge=0), "cannot both be 0"),
    "both 0%": (rolling(maxSurge="0%", maxUnavailable="0%"), "cannot both be 0"),
    **{f"surge {each!r}": (rolling(maxSurge=each), "maxSurge") for each in (-1, "1", "00%", "-5%", "1.5%", 1.5, True)},
    **{f"unavailable {each!r}": (rolling(maxUnavailable=each), "maxUnavailable") for each in (-1, "half", "1000%")},
    "unknown replacement": (with_top(management={"replace": {"strategy": "Recreate"}}), "strategy"),
    **{
        f"drain for {each!r}": (with_top(nodeDrainTimeout=each), "nodeDrainTimeout")
        for each in ("10", 10, "1d", "-1m", "")
    },
    "no time to register": (with_top(nodeRegistration={"timeout": "0m0s"}), "timeout"),
    "paused until no such day": (with_top(pausedUntil="2030-13-45T00:00:00Z"), "pausedUntil"),
    "paused until a word": (with_top(pausedUntil="tomorrow"), "pausedUntil"),
    "secret name": (with_top(userDataSecretRef={"name": "a/b"}), "name"),
    "empty secret key": (with_top(userDataSecretRef={"name": "a", "key": ""}), "key"),
}


@pytest.fixture
async def submit(cluster, shipped_role):
    async def dry_run(spec):
        head = {"apiVersion": "reconciler.dev/v1alpha1", "kind": "NodePool"}
        pool = head | {"metadata": {"name": "static", "namespace": "default"}, "spec": spec}
        return (await client.create(pool, dry_run=True))["spec"]

    async with Client.connect(cluster.kubeconfig) as client:
        yield dry_run


@pytest.mark.parametrize("given", GOOD.values(), ids=GOOD)
async def test_a_good_spec_means_the_same_with_the_servers_defaults_as_with_the_models(submit, given):
    assert NodePoolSpec.model_validate(await submit(given)) == NodePoolSpec.model_validate(given)


@pytest.mark.parametrize(("given", "word"), BAD.values(), ids=BAD)
async def test_a_bad_spec_is_refused_by_the_server(submit, given, word):
    with pytest.raises(UnprocessableEntity, match=re.escape(word)):
        await submit(given)


@pytest.mark.parametrize(("given", "word"), BAD.values(), ids=BAD)
def test_a_bad_spec_is_refused_by_the_model(given, word):
    with pytest.raises(ValidationError) as refusal:
        NodePoolSpec.model_validate(given)
    assert word in str([(each["loc"], each["msg"]) for each in refusal.value.errors()])


def test_the_documented_example_is_accepted_whole_and_kubectl_scales_it(cluster, namespace, shipped_role):
    example = yaml.safe_load(
        re.search(r"```yaml\n(.*?)```", (ROOT / "docs/concepts/nodepools.md").read_text(), re.DOTALL)[1]
    )
    example["metadata"]["namespace"] = namespace
    cluster.kubectl("apply", "--validate=strict", "--filename=-", stdin=json.dumps(example))
    cluster.kubectl("scale", "nodepool/virt", "--replicas=5", "--namespace", namespace)
    stored = json.loads(cluster.kubectl("get", "nodepool/virt", "--output=json", "--namespace", namespace))
    assert stored["spec"] == example["spec"] | {"replicas": 5}


@pytest.mark.parametrize(
    ("surge", "unavailable", "replicas", "bounds"),
    [(2, 3, 10, (2, 3)), ("25%", "25%", 10, (3, 2)), ("7%", "29%", 100, (7, 29)), (0, "10%", 3, (0, 1))],
)
def test_percentages_round_as_for_a_deployment(surge, unavailable, replicas, bounds):
    assert RollingUpdate(max_surge=surge, max_unavailable=unavailable).bounds(replicas) == bounds
