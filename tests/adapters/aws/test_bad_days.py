"""The planner when Nodes go missing, launches are refused, and the account changes under the pool."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from adapters.aws.planning import planner
from adapters.aws.spec import SubnetReference
from adapters.aws.state import CreateFailure, Host, ObservedPool, ResolvedPool
from reconciler import Verdict
from tests.adapters.aws.model import SUBNETS, SUPPLIED, UID, Model, converged, pool, run

TIMEOUT = 600


def filtered(wanted, *values):
    subnets = [SubnetReference(filters=[{"name": "tag:tier", "values": [value]}]) for value in values]
    return replace(wanted, aws=wanted.aws.model_copy(update={"subnets": subnets}))


@pytest.mark.parametrize("restored", [False, True])
def test_a_missing_node_gets_the_whole_timeout_from_when_it_was_first_missed(restored):
    wanted = pool(3, registration_timeout=TIMEOUT)
    model = converged(wanted)
    model.now += timedelta(hours=2)
    model.nodes = {}
    run(model, wanted, 9)
    if restored:
        model.observed = {"uid": "another"}
        run(model, wanted, 9)
    assert len(model.alive()) == 3
    model.now += timedelta(minutes=2)
    assert [step.verb for step in model.plan(wanted).steps] == ["terminate"]


def test_an_instance_that_is_started_again_gets_the_whole_timeout():
    wanted = pool(1, registration_timeout=TIMEOUT)
    model = converged(wanted)
    [instance] = model.alive()
    model.nodes, model.instances[instance.id] = {}, replace(instance, state="stopped")
    run(model, wanted, 30)
    model.instances[instance.id] = replace(instance, launched=model.now)
    assert model.plan(wanted).steps == []


def test_a_subnet_that_stops_matching_is_reported_and_only_an_edit_of_its_filter_replaces_anything():
    wanted = filtered(pool(6, "dynamic"), "workers")
    model = converged(wanted, nodes=False)
    model.subnets = SUBNETS[:1]
    for same_filter in (wanted, filtered(wanted, "workers", "more")):
        model.converge(same_filter)
        assert len(model.instances) == 6
        assert SUBNETS[1].id in model.plan(same_filter).result.conditions["SubnetsUnmatched"].message

    model.converge(filtered(wanted, "other"))
    assert {each.subnet for each in model.alive()} == {SUBNETS[0].id}
    assert model.plan(filtered(wanted, "other")).result.conditions["SubnetsUnmatched"] is None


def test_a_lost_journal_replaces_nothing_in_a_subnet_that_no_longer_matches():
    wanted = filtered(pool(3), "workers")
    model = converged(wanted, nodes=False)
    model.subnets, model.notes = SUBNETS[:1], frozenset()
    unresolved = ResolvedPool(wanted, None, Verdict(None))
    model.notes = frozenset(map(str, planner.plan(unresolved, ObservedPool(place="ec2"), [], model.now).notes))
    model.converge(wanted)
    assert len(model.instances) == 3


def test_hosts_are_bought_ever_more_rarely_for_a_launch_that_is_always_refused():
    wanted, model = pool(2, "dynamic"), Model(Random(0), 2)

    def refuse(step, wanted):
        model.observed = {"failures": [CreateFailure("", "refused", model.now + timedelta(minutes=5))]}

    model.launch = refuse
    run(model, wanted, 600)
    assert (len(model.hosts), model.held_hosts()) == (6, [])
    assert "no launch has worked on the last 6 hosts" in model.plan(wanted).result.conditions["Degraded"].message

    del model.launch
    model.observed = {"generation": 2}
    model.converge(wanted)
    assert len(model.alive()) == 2


def test_the_instances_of_a_failed_supplied_host_move_to_the_others():
    wanted = pool(2, "supplied", auto_repair=True)
    model = converged(wanted, nodes=False)
    model.supplied_states = {SUPPLIED[0]: "permanent-failure"}
    run(model, wanted, 60)
    assert [each.host for each in model.alive()] == [SUPPLIED[1]] * 2
    assert f"{SUPPLIED[0]} is permanent-failure" in model.plan(wanted).result.conditions["HostsUnusable"].message


@pytest.mark.parametrize(("supports", "recheck"), [("m5.large", 1), ("mac2.metal", None)])
def test_a_mac_host_that_is_being_scrubbed_is_left_to_the_shared_poll(supports, recheck):
    model = Model(Random(0), 1)
    model.hosts = {"h-1": Host(id="h-1", state="pending", zone="zone-0", supports=supports)}
    assert model.plan(None).recheck_after == recheck


@pytest.mark.parametrize(("seconds", "recheck"), [(0, 1), (2, 1), (6, 3), (10, 5), (3600, 5)])
def test_reads_of_an_instance_that_is_shutting_down_back_off(seconds, recheck):
    model = converged(pool(1), nodes=False)
    model.instances = {id: replace(each, state="shutting-down") for id, each in model.instances.items()}
    model.observed = {"seconds_since_write": seconds}
    assert model.plan(None).recheck_after == recheck


@pytest.mark.parametrize(
    "time", ["", "soon", "2031-01-01T00:00:00", "9999-12-31T23:59:59+00:00", "0001-01-01T00:00:00+14:00"]
)
def test_notes_that_cannot_be_read_are_ignored(time):
    wanted = pool(1, registration_timeout=TIMEOUT)
    model = converged(wanted)
    [instance] = model.alive()
    model.nodes = {}
    streaks = {f"{topic} 0-{instance.settings} 5 {time}" for topic in ("unjoined", "unused")}
    model.notes |= {f"nodeless {UID} {time} {instance.id}", "subnet", "subnet a", *streaks}
    plan = model.plan(wanted)
    assert (plan.steps, plan.recheck_after) == ([], TIMEOUT)
