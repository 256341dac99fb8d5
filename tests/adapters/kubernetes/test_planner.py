"""From wanted and live objects to steps. No cluster."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.kubernetes.objects import managed_fields
from adapters.kubernetes.objects.manifest import locate, normalize, stamp, with_live_state
from adapters.kubernetes.objects.marks import Identity, Marks
from adapters.kubernetes.planning.planner import plan
from adapters.kubernetes.planning.state import Desired, DesiredObject, Difference, Live, as_resource
from reconciler import Kind, KindName
from tests.fixtures.widgets import CLUSTER_ROLE, KEEP, claim, config_map, manifest, secret, service, workload

OWNER = Marks(KindName("example.com", "v1", "Site"), "ns", "w", "uid", "Site.example.com/ns/w", "digest")


def resource(rendered, **metadata):
    [body] = normalize(rendered)
    identity = locate(body, Kind(OWNER.kind, "", body["kind"] != "ClusterRole"), OWNER, None)
    stamp(body, identity, "a", OWNER)
    body = with_live_state(body, identity, OWNER, None, "us")
    body["metadata"] |= metadata
    return as_resource(body, identity, "a", OWNER)


def planned(wanted=(), live=(), difference=Difference.NONE, **options):
    objects = [DesiredObject(Identity.of(each.data), each, difference) for each in map(resource, wanted)]
    return plan({"a": Desired(objects)}, Live(live, owner=OWNER, field_manager="us", **options), [])


A, LIVE = config_map("a"), resource(config_map("a"))
THEIRS = config_map("a", namespace="ns")
OFFERED = config_map("a", {"reconciler.dev/adopt": "true"}, "ns")


@pytest.mark.parametrize(
    ("result", "verbs", "error"),
    [
        (planned([A]), ["create"], ""),
        (planned([A], [LIVE]), [], ""),
        (planned([A], [LIVE], Difference.CHANGED), ["update"], ""),
        (planned([A], [LIVE], Difference.DRIFTED), ["heal"], ""),
        (planned([A], [LIVE], Difference.IMMUTABLE), ["recreate"], ""),
        (planned([A], [], Difference.EXPIRED), [], ""),
        (planned([A], [resource(A, deletionTimestamp="now")], Difference.CHANGED), [], ""),
        (planned([A, A]), ["create"], "is rendered twice"),
        (planned([A], unknown={"v1/ConfigMap": "403"}), [], "cannot be seen: 403"),
        (planned([A], foreign={Identity.of(THEIRS): THEIRS}), [], "conflict"),
        (planned([A], foreign={Identity.of(OFFERED): OFFERED}), ["adopt"], ""),
        (planned([config_map("a", KEEP)], [LIVE]), ["keep"], ""),
        (planned([], [LIVE]), ["delete"], ""),
        (planned([], [resource(claim("a")), resource(secret("a", KEEP))]), ["release", "release"], ""),
        (planned([], [LIVE], orphaning=True), [], ""),
    ],
)
def test_the_step_for_each_state(result, verbs, error):
    assert [step.verb for step in result.steps] == verbs
    found = result.readiness["a"].error if result.readiness else ""
    assert (error in found, bool(found)) == (True, bool(error))


def test_configuration_goes_first_and_only_a_create_that_could_leak_has_an_intent():
    steps = planned([workload("a"), service("a"), manifest(CLUSTER_ROLE, "a")]).steps
    assert [(step.target.kind, bool(step.intent)) for step in steps] == [
        ("ClusterRole", True),
        ("Service", False),
        ("Deployment", False),
    ]


OBJECTS = st.lists(st.tuples(st.sampled_from([config_map, secret, claim]), st.sampled_from("ab")), unique=True)


@given(OBJECTS, OBJECTS)
def test_exactly_the_missing_is_created_and_the_unwanted_pruned_and_no_claim_is_deleted(wanted, live):
    wanted, live = ([make(name) for make, name in each] for each in (wanted, live))
    steps = planned(wanted, [*map(resource, live)]).steps
    assert {step.target for step in steps if not step.prunes} == {resource(each) for each in wanted if each not in live}
    assert {step.target for step in steps if step.prunes} == {resource(each) for each in live if each not in wanted}
    assert all(step.verb != "delete" for step in steps if step.target.kind == "PersistentVolumeClaim")


FIELD_SETS = st.recursive(
    st.just({}), lambda inner: st.dictionaries(st.sampled_from(["f:a", "f:b"]), inner, min_size=1), max_leaves=5
)


@given(FIELD_SETS.filter(bool))
def test_reassigning_every_field_moves_the_field_set_whole(field_set):
    live = {"metadata": {"managedFields": [{"manager": "old", "operation": "Update", "fieldsV1": field_set}]}}
    [entry] = managed_fields.reassigned(live, "us", "v1", lambda entry, path: True)
    assert (entry["manager"], entry["operation"], entry["fieldsV1"]) == ("us", "Apply", field_set)
