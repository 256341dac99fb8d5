"""The engine keeps a condition that a plan leaves out, so no plan may leave out a fault that it has not seen."""

from dataclasses import replace

import pytest

from adapters.aws import tags
from adapters.aws.state import Headroom
from reconciler import Verdict
from tests.adapters.aws.model import converged, pool

NOTICES = (
    "RetirementScheduled",
    "ForeignInstances",
    "SubnetsUnmatched",
    "HealthUnknown",
    "HostsUnusable",
    "HostsDegraded",
    "ZoneFallback",
)
FAULTS = {"ValidationSucceeded": Verdict(False, "ValidationFailed", "old")} | {
    name: Verdict(True, name, "old") for name in ("Degraded", *NOTICES)
}
SOUND = {"ValidationSucceeded": Verdict(True), "Degraded": Verdict(False)}
BLIND = {
    "EC2 cannot be read": {"unknown": {"ec2": "new"}},
    "EC2 has long been down": {"unknown": {"ec2": "new"}, "ec2_outage": 60},
    "the Nodes cannot be read": {"nodes_error": Verdict(None, message="new")},
}


def after(model, reported, wanted, validation=True, **observed):
    model.observed |= {"reported": reported, **observed}
    return {name: each for name, each in (reported | model.plan(wanted, validation).result.conditions).items() if each}


@pytest.mark.parametrize("observed", BLIND.values(), ids=BLIND)
def test_a_fault_that_cannot_be_checked_again_becomes_unknown(observed):
    model, unknown = converged(pool(1)), Verdict(None, "NotChecked", "new")
    assert after(model, FAULTS, pool(1), **observed) == dict.fromkeys(SOUND, unknown)
    assert after(model, SOUND, pool(1)) == SOUND
    earlier = dict.fromkeys(SOUND, Verdict(None, "NotChecked", "old"))
    assert after(model, earlier, pool(1)) == dict.fromkeys(SOUND, unknown)


@pytest.mark.parametrize(
    ("wanted", "validation", "observed"),
    [
        (pool(2), True, {}),
        (pool(2), False, {}),
        (pool(2), None, {}),
        (pool(2), None, {"ec2_outage": 60}),
        (None, True, {}),
        (pool(2), True, {"other_cluster": "theirs"}),
        (pool(2), True, {"unknown": {"ec2": "new"}, "denied": "new"}),
        (pool(2), True, {"nodes_error": Verdict(False, "ValidationFailed", "new")}),
    ],
)
def test_no_plan_repeats_an_old_fault(wanted, validation, observed):
    conditions = after(converged(pool(1)), FAULTS, wanted, validation, **observed)
    assert [name for name, each in conditions.items() if each.message == "old"] == []


def test_a_pool_that_cannot_read_its_nodes_still_reports_a_launch_that_would_fail():
    conditions = after(converged(pool(1)), SOUND, pool(1), False, **BLIND["the Nodes cannot be read"])
    assert conditions["ValidationSucceeded"].holds is False


@pytest.mark.parametrize("observed", [{"unknown": {"ec2": "throttled"}}, {}])
def test_a_short_outage_of_ec2_changes_neither_condition(observed):
    reported = {name: FAULTS[name] for name in SOUND}
    assert after(converged(pool(1)), reported, pool(2), None, ec2_outage=59, **observed) == reported


def test_a_pool_stays_degraded_until_it_is_whole_but_not_for_a_limit_that_was_raised():
    model = converged(pool(1))
    limited = after(model, SOUND, pool(2), instance_headroom=Headroom(0, "--max-instances=1"))
    assert limited["Degraded"].reason == "LimitReached"
    raised = after(model, limited, pool(2), instance_headroom=None)
    assert raised["Degraded"] == Verdict(True, "ReplicasNotReady", "the pool has yet to become whole again")
    model.converge(pool(2))
    assert after(model, raised, pool(2)) == SOUND


@pytest.mark.parametrize("observed", [{}, {"keep": True, "owner_tags": {tags.OWNER: "a"}}, *BLIND.values()])
def test_a_pool_that_is_being_deleted_says_nothing_of_launches(observed):
    model = converged(pool(1))
    assert after(model, FAULTS, None, deleted=model.now, **observed) == {}


def test_the_counts_follow_a_deletion_and_an_outage_of_the_nodes_cluster():
    model = converged(pool(3))
    first = model.alive()[0]
    model.instances[first.id] = replace(first, state="terminated")
    model.observed = BLIND["the Nodes cannot be read"]
    assert model.plan(pool(3)).result.status == {"replicas": 2, "hosts": 0}
    model.observed = {"deleted": model.now}
    counts = {"replicas": 2, "readyReplicas": 0, "updatedReplicas": 0, "hosts": 0}
    assert model.plan(None).result.status == counts | {"slotsUsed": None, "slotsFree": None}
