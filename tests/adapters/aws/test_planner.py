"""The planner against a model of EC2, through random edits and interrupted reconciles."""

import math
import pickle
from dataclasses import replace
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.aws.planning import planner
from adapters.aws.planning.requests import settings_digest
from tests.adapters.aws.model import PLACEMENTS, SUBNETS, Model, pool


@st.composite
def pools(draw, **fixed):
    surge, unavailable = draw(st.tuples(st.integers(0, 3), st.integers(0, 3)).filter(any))
    options = {"placement": draw(st.sampled_from(list(PLACEMENTS))), "ami": draw(st.integers(0, 2))}
    return pool(draw(st.integers(0, 9)), **options | {"max_surge": surge, "max_unavailable": unavailable} | fixed)


randoms, host_sizes = st.randoms(use_true_random=True), st.integers(1, 4)


def fewest_hosts(model):
    """No instance changes its zone to free a host."""
    return sum(math.ceil(count / model.per_host) for count in model.zones().values())


def plan_and_change_no_input(*arguments):
    before = pickle.dumps(arguments)
    made = planner.plan(*arguments)
    assert arguments == pickle.loads(before)
    return made


@settings(max_examples=300)
@given(randoms, host_sizes, st.booleans(), st.lists(st.tuples(pools(), st.integers(0, 12)), min_size=1, max_size=5))
def test_the_bounds_hold_through_any_edits_and_the_pool_converges_and_leaves_nothing(random, per_host, nodes, edits):
    model = Model(random, per_host, nodes=nodes, planner=plan_and_change_no_input)
    for wanted, reconciles in edits:
        wanted = replace(wanted, registration_timeout=3600 if nodes else None)
        for _ in range(reconciles):
            model.reconcile(wanted)
    model.converge(wanted)

    assert len(model.alive()) == len(model.ready()) == wanted.replicas
    assert {each.settings for each in model.alive()} <= {settings_digest(wanted)}
    assert len(model.held_hosts()) == (fewest_hosts(model) if wanted.aws.dynamic_hosts else 0)

    model.converge(None)
    assert (model.alive(), model.held_hosts(), model.nodes) == ([], [], {})


@settings(max_examples=200)
@given(randoms, host_sizes, st.lists(pools(placement="dynamic"), min_size=1, max_size=4))
def test_dynamic_hosts_are_as_few_as_fit_after_each_scale_and_each_roll(random, per_host, edits):
    model = Model(random, per_host)
    for wanted in edits:
        model.converge(wanted)
        assert len(model.held_hosts()) == fewest_hosts(model)


@given(randoms, host_sizes, st.integers(0, 12), st.integers(0, 9))
def test_a_new_pool_scaling_down_and_a_plain_roll_create_no_more_than_they_must(random, per_host, first, second):
    model, replicas = Model(random, per_host), min(first, second)
    model.converge(pool(first, "dynamic"))
    assert (len(model.instances), len(model.hosts)) == (first, math.ceil(first / per_host))
    for wanted in (pool(replicas, "dynamic"), pool(replicas, "dynamic", ami=1)):
        model.converge(wanted)
    assert len(model.instances) == first + replicas


@given(randoms, st.integers(0, 12), st.integers(0, 12))
def test_zones_stay_even_through_scaling(random, first, second):
    model = Model(random, 1)
    for replicas in (first, second):
        model.converge(pool(replicas))
        counts = [sum(each.zone == subnet.zone for each in model.alive()) for subnet in SUBNETS]
        assert max(counts) - min(counts) <= 1


@given(randoms, pools(), pools())
def test_a_pool_that_fails_validation_creates_nothing_replaces_nothing_and_scales_down(random, before, after):
    model = Model(random, 2)
    model.converge(before)
    made = (len(model.instances), len(model.hosts))
    model.converge(after, validation=False)
    assert (len(model.instances), len(model.hosts)) == made
    assert len(model.alive()) == min(before.replicas, after.replicas)


@given(randoms, st.integers(1, 6))
def test_on_delete_replaces_only_what_something_else_terminated(random, replicas):
    model = Model(random, 2)
    model.converge(pool(replicas))
    terminated, edited = model.alive()[0], pool(replicas, ami=1, rolling=False)
    model.converge(edited)
    assert len(model.instances) == replicas
    model.instances[terminated.id] = replace(terminated, state="shutting-down")
    model.converge(edited)
    assert [each.settings for each in model.alive()].count(settings_digest(edited)) == 1


@given(randoms, st.integers(2, 9))
def test_repair_takes_one_instance_at_a_time_when_every_node_looks_broken(random, replicas):
    model, wanted = Model(random, 2, nodes=True), pool(replicas, auto_repair=True, registration_timeout=600)
    model.converge(wanted)
    model.nodes = {id: replace(node, ready=False) for id, node in model.nodes.items()}
    model.now += timedelta(hours=1)
    model.with_nodes = False
    model.take_out = lambda change, wanted: change()
    model.converge(wanted)
    assert len(model.instances) == replicas + 1


def test_a_thousand_instances_are_launched_in_batches():
    steps = Model(None, 1).plan(pool(1000)).steps
    assert sum(step.intent["count"] for step in steps) == 1000
    assert len(steps) == 12


def test_the_digest_of_launch_settings_never_changes():
    """Instances carry it as a tag. Were it to change, an upgrade would replace every one of them."""
    assert settings_digest(pool(1, "dynamic", user_data=b"x")) == "bb13eda0631a0fd1"
