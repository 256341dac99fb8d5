"""A replacement goes to the zone of what it replaces. With `Model.homes` set, the model checks that at every step."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.aws.state import Headroom, Health
from tests.adapters.aws.model import PLACEMENTS, SUBNETS, SUPPLIED, Model, converged, pool

A, B, C = (subnet.zone for subnet in SUBNETS)
BOUNDS = st.tuples(st.integers(0, 3), st.integers(0, 3)).filter(any)


def uneven(random, per_host, placement, counts, *, nodes=True):
    """A pool that has grown in one zone after another, and may now use all three."""
    model = Model(random, per_host, nodes=nodes)
    for at, subnet in enumerate(SUBNETS):
        model.subnets, model.full_zones = SUBNETS[: at + 1], {each.zone for each in SUBNETS if each != subnet}
        model.supplied_states = {id: "pending" for id in SUPPLIED if id != SUPPLIED[at]}
        model.converge(pool(sum(counts[: at + 1]), placement))
    model.full_zones, model.failures, model.supplied_states = set(), {}, {}
    model.homes = model.zones()
    return model


def moved_to(placement, random, per_host, counts):
    """A pool that has come from shared tenancy, and so has hosts with free slots in several zones."""
    model = uneven(random, per_host, "shared", counts)
    model.converge(pool(sum(counts), placement, max_surge=9))
    return model


def roll(model, wanted, victims):
    return replace(wanted, aws=wanted.aws.model_copy(update={"ami": "ami-00000001"}))


def change(model, victims, **fields):
    model.instances |= {each.id: replace(each, **fields) for each in victims}


def retire(model, wanted, victims):
    # On a supplied host that would retire the zone's only one.
    change(model, [] if wanted.aws.supplied_hosts else victims, health=Health(retires_at=model.now + timedelta(days=9)))
    return wanted


def stop(model, wanted, victims):
    change(model, victims, state="stopped")
    return wanted


def terminate_and_forget(model, wanted, victims):
    for each in victims:
        del model.instances[each.id], model.nodes[each.id]
    return wanted


def terminate_under_on_delete(model, wanted, victims):
    change(model, victims, state="shutting-down")
    return replace(roll(model, wanted, victims), rolling=False)


def roll_and_revert(model, wanted, victims):
    for _ in range(model.random.randrange(20)):
        model.reconcile(roll(model, wanted, victims))
    return wanted


def degrade_hosts(model, wanted, victims):
    state = model.random.choice(["permanent-failure", "under-assessment"])
    model.hosts |= {
        each.host: replace(model.hosts[each.host], state=state) for each in victims if each.host in model.hosts
    }
    return wanted


def enlarge_hosts(model, wanted, victims):
    model.per_host *= 3
    return wanted


CAUSES = [
    roll,
    retire,
    stop,
    terminate_and_forget,
    terminate_under_on_delete,
    roll_and_revert,
    degrade_hosts,
    enlarge_hosts,
]


@settings(max_examples=200)
@given(
    st.randoms(use_true_random=True),
    st.integers(1, 4),
    st.sampled_from(list(PLACEMENTS)),
    st.tuples(st.integers(1, 4), st.integers(0, 4), st.integers(0, 4)),
    BOUNDS,
    st.sampled_from(CAUSES),
)
def test_every_zone_keeps_its_instances_whatever_replaces_them(random, per_host, placement, counts, bounds, cause):
    model = uneven(random, per_host, placement, counts)
    wanted = pool(sum(counts), placement, max_surge=bounds[0], max_unavailable=bounds[1], auto_repair=True)
    wanted = replace(wanted, registration_timeout=3600)
    wanted = cause(model, wanted, random.sample(model.alive(), random.randint(1, sum(counts))))
    model.converge(wanted)
    assert model.zones() == model.homes
    assert len(model.ready()) == wanted.replicas
    assert all(host.usable for host in model.held_hosts())


@pytest.mark.parametrize("placement", ["shared", "dynamic", "supplied"])
def test_a_change_of_placement_keeps_the_zones_and_so_does_a_pool_that_has_no_notes(placement):
    model = uneven(Random(0), 2, "any", (3, 1, 0))
    model.notes = frozenset()
    model.converge(pool(4, placement, max_surge=0, max_unavailable=2))
    assert (model.zones(), len(model.instances)) == ({A: 3, B: 1}, 8)


@pytest.mark.parametrize("seed", range(5))
def test_a_roll_needs_one_spare_host_and_not_one_in_each_zone(seed):
    model, wanted, most = Model(Random(seed), 2, nodes=True), pool(12, "dynamic", ami=1), 0
    model.converge(pool(12, "dynamic"))
    for _ in range(150):
        model.reconcile(wanted)
        most = max(most, len({each.host for each in model.alive()}))
    assert (most, model.zones(), len(model.instances)) == (7, {A: 4, B: 4, C: 4}, 24)


def test_a_scale_up_during_a_roll_goes_to_the_emptiest_zones():
    model = uneven(Random(0), 2, "shared", (3, 1, 0))
    model.homes = None
    model.converge(pool(8, ami=1))
    assert sorted(model.zones().values()) == [2, 3, 3]


def fallback(model, wanted):
    verdict = model.plan(wanted).result.conditions["ZoneFallback"]
    return verdict and verdict.message


@pytest.mark.parametrize(
    ("placement", "surge", "seconds"),
    [("shared", 1, 120), ("shared", 0, 30), ("any", 1, 120), ("any", 0, 30), ("dynamic", 1, 120)],
)
@pytest.mark.parametrize("recovers", [True, False])
def test_a_zone_is_left_only_if_it_goes_on_having_no_room_and_status_says_so(placement, surge, seconds, recovers):
    model = uneven(Random(0), 1, placement, (2, 2, 0))
    wanted = pool(4, placement, ami=1, max_surge=surge, max_unavailable=1 - surge)
    model.full_zones = {B}
    assert any(not model.reconcile(wanted) and model.failures for _ in range(200))
    first_error = model.now
    while model.now < first_error + timedelta(seconds=seconds):
        assert f"{B} has no room for a replacement" in fallback(model, wanted)
        model.reconcile(wanted)
    if recovers:
        model.full_zones, model.failures = set(), {}
        model.converge(wanted)
        assert (model.zones(), fallback(model, wanted)) == ({A: 2, B: 2}, None)
        return
    model.homes = None
    for _ in range(300):
        model.reconcile(wanted)
        # A restart forgets every failure.
        model.failures = {} if model.random.random() < 0.2 else model.failures
    # The host that the first instance leaves has room for the second's replacement.
    left = 1 if placement == "dynamic" else 0
    assert (model.zones(), len(model.instances)) == (Counter({A: 2, B: left, C: 2 - left}), 8)
    assert f"{B} had no room for replacements, so it has {left} of its 2 instances" in fallback(model, wanted)
    assert sum(host.zone == C for host in model.hosts.values()) == left
    model.observed = {"generation": 2}
    assert fallback(model, wanted) is None


@pytest.mark.parametrize("placement", ["shared", "dynamic"])
def test_only_the_instances_of_a_zone_that_leaves_the_spec_move_and_at_once(placement):
    model = uneven(Random(0), 2, placement, (2, 2, 0))
    model.homes, model.subnets = None, [SUBNETS[0], SUBNETS[2]]
    model.converge(pool(4, placement))
    assert (model.zones(), len(model.instances), fallback(model, pool(4, placement))) == ({A: 2, C: 2}, 6, None)


@pytest.mark.parametrize(("unavailable", "zones"), [(1, {A: 8, B: 1}), (0, {A: 7, B: 2})])
def test_a_zone_whose_supplied_hosts_are_full_gives_up_an_instance_only_if_none_may_go_first(unavailable, zones):
    model, wanted = converged(pool(9, "supplied")), pool(9, "supplied", ami=1, max_unavailable=unavailable)
    for _ in range(200):
        model.now += timedelta(seconds=10)
        model.reconcile(wanted)
    assert (model.zones(), len(model.instances), bool(fallback(model, wanted))) == (zones, 18, not unavailable)


def test_a_limit_on_hosts_stalls_a_roll_and_moves_nothing():
    model, wanted = converged(pool(3, "dynamic")), pool(3, "dynamic", ami=1)
    model.homes, model.observed = model.zones(), {"host_headroom": Headroom(0, "the limit")}
    for _ in range(60):
        model.now += timedelta(minutes=1)
        model.reconcile(wanted)
    assert model.zones() == model.homes
    assert model.plan(wanted).result.conditions["Degraded"].reason == "LimitReached"


def test_a_thousand_replacements_are_launched_in_batches():
    model = uneven(Random(0), 1, "shared", (700, 300, 0), nodes=False)
    steps = model.plan(pool(1000, ami=1, max_surge=1000)).steps
    assert Counter((step.intent["zone"], step.intent["count"]) for step in steps) == {(A, 100): 7, (B, 100): 3}


@pytest.mark.parametrize("note", [f"zone {B} 99999999999999", f"zone {B} -3", "zone nowhere 2", f"no-room {B} 0 soon"])
def test_an_edited_note_moves_no_instance(note):
    model = converged(pool(3))
    model.notes |= {note}
    model.converge(pool(3))
    assert (len(model.instances), model.zones()) == (3, {A: 1, B: 1, C: 1})


@pytest.mark.parametrize("state", ["permanent-failure", "under-assessment"])
@pytest.mark.parametrize(
    ("options", "advice"),
    [({}, "set management.autoRepair"), ({"auto_repair": True, "rolling": False}, "under OnDelete")],
)
def test_a_degraded_host_that_may_not_be_left_is_reported_and_its_instances_stay_ready(state, options, advice):
    wanted = pool(2, "dynamic", **options)
    model = converged(wanted)
    [host] = model.held_hosts()
    model.hosts[host.id] = replace(host, state=state)
    plan = model.plan(wanted)
    assert (plan.steps, plan.result.status["readyReplicas"]) == ([], 2)
    assert f"{host.id} is {state}; {advice}" in plan.result.conditions["HostsDegraded"].message


def test_on_a_degraded_host_only_an_instance_that_is_unhealthy_goes_ahead_of_its_replacement():
    wanted = pool(2, "dynamic", auto_repair=True)
    model = converged(wanted, nodes=False)
    [host], [_, broken] = model.held_hosts(), model.alive()
    model.hosts[host.id] = replace(host, state="permanent-failure")
    assert [step.verb for step in model.plan(wanted).steps] == ["allocate"]
    change(model, [broken], health=Health(impaired_since=model.now))
    model.now += timedelta(minutes=6)
    assert [step.target.name for step in model.plan(wanted).steps if step.verb == "terminate"] == [broken.id]


def test_a_node_that_is_not_to_be_disrupted_is_replaced_last_and_its_host_is_not_one_to_free():
    model = converged(pool(3, "dynamic"))
    [alone] = [each for each in model.alive() if each.zone == B]
    model.nodes[alone.id] = replace(model.nodes[alone.id], do_not_disrupt=True)
    for _ in range(100):
        model.reconcile(pool(3, "dynamic", ami=1))
    assert sorted(each.zone for each in model.instances.values() if each.gone) == [A, A]

    model = uneven(Random(0), 2, "dynamic", (3, 0, 0))
    model.per_host, last = 3, model.alive()[-1]
    model.nodes[last.id] = replace(model.nodes[last.id], do_not_disrupt=True)
    model.converge(pool(3, "dynamic"))
    assert [host.id for host in model.held_hosts()] == [last.host]


def pass_time(model, wanted, reconciles=150):
    for _ in range(reconciles):
        model.now += timedelta(seconds=1)
        model.reconcile(wanted)


@settings(max_examples=20)
@given(
    st.randoms(use_true_random=True),
    st.integers(2, 4),
    st.tuples(st.integers(1, 3), st.integers(0, 3), st.integers(0, 3)),
    BOUNDS,
    st.booleans(),
)
def test_at_the_limit_on_hosts_a_degraded_one_costs_no_zone_an_instance(random, per_host, counts, bounds, also_rolls):
    model = moved_to("dynamic", random, per_host, counts)
    model.most_hosts = len(model.held_hosts())
    wanted = pool(sum(counts), "dynamic", int(also_rolls), max_surge=bounds[0], max_unavailable=bounds[1])
    wanted, victim = replace(wanted, auto_repair=True), random.choice(model.alive())
    fits_the_bounds = len(model.occupants(victim.host)) <= wanted.max_unavailable
    pass_time(model, degrade_hosts(model, wanted, [victim]))
    assert Counter(each.zone for each in model.ready()) == model.homes
    assert model.hosts[victim.host].gone or not fits_the_bounds


def test_a_replacement_waits_for_the_host_that_its_zone_gets_once_a_slow_drain_has_ended():
    model = moved_to("dynamic", Random(0), 4, (1, 0, 1))
    wanted = pool(2, "dynamic", auto_repair=True, max_unavailable=1)
    model.most_hosts, model.terminate = 2, lambda step, wanted: None
    degrade_hosts(model, wanted, [each for each in model.alive() if each.zone == C])
    pass_time(model, wanted, 30)
    del model.terminate
    model.converge(wanted)
    assert (model.zones(), all(host.usable for host in model.held_hosts())) == ({A: 1, C: 1}, True)


@pytest.mark.parametrize(("surge", "zones"), [(0, {A: 1, C: 2}), (1, {A: 3})])
def test_no_working_instance_goes_first_for_a_slot_on_a_supplied_host_in_another_zone(surge, zones):
    model = uneven(Random(0), 2, "supplied", (1, 0, 2))
    wanted = pool(3, "supplied", auto_repair=True, max_surge=surge, max_unavailable=1)
    model.homes, model.supplied_states = None, {SUPPLIED[2]: "under-assessment"}
    assert f"has no room in {C}" in model.plan(wanted).result.conditions["Degraded"].message
    for _ in range(200):
        pass_time(model, wanted, 1)
        assert len(model.ready()) >= 3
    assert model.zones() == zones


@settings(max_examples=100)
@given(
    st.randoms(use_true_random=True), st.sampled_from(["shared", "dynamic"]), st.integers(0, 8), st.sampled_from([1, 3])
)
def test_a_kill_among_the_first_launches_and_an_edit_meanwhile_change_no_zone(random, placement, reconciles, surge):
    model = Model(random, 1)
    for _ in range(reconciles):
        model.reconcile(pool(3, placement))
    model.killed_before_sending(pool(3, placement))
    model.converge(pool(3, placement, ami=1, max_surge=surge))
    assert model.zones() == {A: 1, B: 1, C: 1}
    assert max(len(model.instances), len(model.hosts)) <= 6


@settings(max_examples=100)
@given(st.randoms(use_true_random=True), st.integers(1, 3), st.integers(2, 5), st.integers(0, 8), st.integers(1, 3))
def test_a_launch_of_earlier_settings_that_is_in_doubt_has_no_instance_repacked(
    random, per_host, replicas, reconciles, surge
):
    model = Model(random, per_host)
    for _ in range(reconciles):
        model.reconcile(pool(replicas, "dynamic"))
    model.killed_before_sending(pool(replicas, "dynamic"))
    in_doubt = {token for token in model.unsent if model.intents[token].kind == "Instances"}
    earlier = set(model.instances)
    while in_doubt & model.intents.keys():
        model.reconcile(pool(replicas, "dynamic", ami=1, max_surge=surge))
        assert not any(each.terminating for id, each in model.instances.items() if id not in earlier)
