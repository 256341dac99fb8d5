"""A scale-down keeps a pool's zones, and still gives back the hosts that a scale-up bought."""

from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.adapters.aws.model import SUBNETS, Model, converged, pool
from tests.adapters.aws.test_zones import A, B, C, moved_to


def spread(replicas, zones):
    wanted = pool(replicas, "dynamic")
    placement = wanted.aws.host_placement.model_copy(update={"min_zones": zones})
    return replace(wanted, aws=wanted.aws.model_copy(update={"host_placement": placement}))


def mark(model, zone, **fields):
    model.nodes |= {each.id: replace(model.nodes[each.id], **fields) for each in model.alive() if each.zone == zone}


@settings(max_examples=40)
@given(
    st.randoms(use_true_random=True),
    st.integers(1, 6),
    st.sampled_from(["dynamic", "supplied"]),
    st.tuples(st.integers(1, 3), st.integers(0, 3), st.integers(0, 3)),
    st.lists(st.integers(1, 6), min_size=1, max_size=3),
    st.sampled_from([0, 0, 5, 15, 40]),
)
def test_a_round_trip_ends_with_the_zones_and_hosts_that_it_began_with(random, per_host, placement, counts, trip, roll):
    model, size = moved_to(placement, random, per_host, counts), sum(counts)
    began, model.homes = (model.zones(), len(model.held_hosts())), None
    for more in trip:
        model.converge(pool(size + more, placement))
    for _ in range(roll):
        model.reconcile(pool(size + more, placement, ami=1))
    model.converge(pool(size, placement, ami=int(roll > 0)))
    assert (model.zones(), len(model.held_hosts())) == began


@pytest.mark.parametrize("has_notes", [True, False])
def test_a_pool_that_is_spread_stays_so_below_any_size_that_it_has_had(has_notes):
    model = Model(Random(0), 48)
    for wanted in (pool(6), pool(6, "dynamic")):
        model.converge(wanted)
    model.notes = model.notes if has_notes else frozenset()
    model.converge(pool(3, "dynamic"))
    assert model.zones() == {A: 1, B: 1, C: 1}


@pytest.mark.parametrize(
    ("marks", "zones"),
    [
        ({}, {A: 2}),
        ({"has_claims": True}, {A: 1, B: 1}),
        ({"has_claims": True, "cordoned": True}, {A: 2}),
        ({"has_claims": True, "scale_down_first": True}, {A: 2}),
        ({"has_claims": True, "ready": False}, {A: 2}),
    ],
)
def test_a_zone_with_volumes_keeps_its_last_instance_unless_that_is_chosen_or_broken(marks, zones):
    model = converged(pool(2, "dynamic"))
    model.converge(pool(4, "dynamic"))
    mark(model, B, **marks)
    model.converge(pool(2, "dynamic"))
    assert (model.zones(), len(model.held_hosts())) == (zones, len(zones))


@given(st.randoms(use_true_random=True), st.integers(1, 6), st.integers(2, 4), st.lists(st.integers(0, 9), max_size=4))
def test_min_zones_keeps_that_many_zones_even_through_any_scaling(random, per_host, zones, sizes):
    model = Model(random, per_host)
    for size in sizes:
        model.converge(spread(size, zones))
        counts = model.zones().values()
        assert (sum(counts), len(counts)) == (size, min(size, zones, 3))
        assert max(counts, default=0) - min(counts, default=0) <= 1


def test_min_zones_replaces_nothing_and_works_around_a_zone_that_is_full_or_leaves_the_spec():
    model = converged(pool(2, "dynamic"))
    model.converge(spread(2, 2))
    assert (model.zones(), len(model.instances)) == ({A: 2}, 2)
    for size in (3, 2):
        model.converge(spread(size, 2))
    assert model.zones() == {A: 1, B: 1}
    model.subnets = [SUBNETS[0], SUBNETS[2]]
    model.converge(spread(2, 2))
    assert model.zones() == {A: 1, C: 1}
    model.subnets, model.full_zones = SUBNETS, {B}
    model.converge(spread(3, 3))
    assert (model.zones().total(), model.zones().keys()) == (3, {A, C})


def test_the_journal_stays_small_however_many_sizes_a_pool_grows_through():
    model = Model(Random(0), 48)
    for size in range(1, 30):
        model.converge(pool(size, "dynamic"))
    assert sum(note.startswith("at-size") for note in model.notes) == 16
