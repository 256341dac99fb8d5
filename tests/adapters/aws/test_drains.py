"""Every way in which an instance ends, while a disruption budget refuses each eviction."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from adapters.aws import tags
from adapters.aws.state import COMPONENT, DO_NOT_DISRUPT, Health, Pod
from reconciler import Resource
from tests.adapters.aws.model import SUBNETS, converged, pool

TIMEOUT, WEEK = 600, 7 * 86400
REPAIR = {"auto_repair": True, "registration_timeout": 900}


def protected(wanted):
    model = converged(wanted)
    model.observed = {"drain_timeout": TIMEOUT}
    model.take_out = lambda change, wanted: change()
    model.nodes = {id: replace(node, pods=(Pod("db", id, id, False),)) for id, node in model.nodes.items()}
    return model, set(model.nodes)


def wait(model, wanted, seconds):
    """Returns the ids of the instances that are left."""
    for pause in (0, seconds):
        model.now += timedelta(seconds=pause)
        for _ in range(30):
            model.reconcile(wanted)
    return {each.id for each in model.alive()}


def draining(model):
    return {id for id, node in model.nodes.items() if node.drain_started}


def roll(model):
    return pool(4, "dynamic", ami=1, **REPAIR)


def scale_down(model):
    return pool(3, "dynamic", **REPAIR)


def retirement(model):
    first = model.alive()[0]
    model.instances[first.id] = replace(first, health=Health(retires_at=model.now + timedelta(days=14)))
    return pool(4, "dynamic", **REPAIR)


def consolidation(model):
    model.per_host = 4
    model.hosts = {id: replace(each, zone=SUBNETS[0].zone) for id, each in model.hosts.items()}
    model.instances = {id: replace(each, zone=SUBNETS[0].zone) for id, each in model.instances.items()}
    return pool(4, "dynamic", **REPAIR)


@pytest.mark.parametrize("cause", [roll, scale_down, retirement, consolidation])
def test_a_ready_node_waits_for_its_budget_until_a_limit_of_its_own_is_set(cause):
    model, before = protected(pool(4, "dynamic", **REPAIR))
    wanted = cause(model)
    assert before <= wait(model, wanted, WEEK)
    [held] = draining(model)
    assert f"(db/{held}), with no time limit unless spec.readyNodeDrainTimeout" in (
        model.plan(wanted).readiness[COMPONENT].rolling_out
    )
    model.observed["ready_drain_timeout"] = 86400
    assert before - wait(model, wanted, 0) == {held}


@pytest.mark.parametrize("event", ["deletion", "unready", "impaired"])
def test_a_deletion_or_a_failure_ends_a_long_drain_a_whole_timeout_later(event):
    model, _ = protected(pool(1, **REPAIR))
    wanted = pool(0, **REPAIR)
    [id] = wait(model, wanted, WEEK)
    if event == "deletion":
        wanted, model.observed["deleted"] = None, model.now
    elif event == "unready":
        model.nodes[id] = replace(model.nodes[id], ready=False, since=model.now)
    else:
        model.instances[id] = replace(model.instances[id], health=Health(impaired_since=model.now))
    assert wait(model, wanted, TIMEOUT - 100) == {id}
    assert wait(model, wanted, 100) == set()


@pytest.mark.parametrize("cause", [roll, scale_down])
def test_reverting_the_edit_calls_off_a_drain_that_is_held_up(cause):
    wanted = pool(4, "dynamic", **REPAIR)
    model, before = protected(wanted)
    wait(model, cause(model), WEEK)
    model.converge(wanted)
    assert ({each.id for each in model.alive()}, draining(model)) == (before, set())


@pytest.mark.parametrize("cause", [roll, scale_down])
def test_a_drain_that_is_held_up_stops_no_repair(cause):
    model, before = protected(pool(4, "dynamic", **REPAIR))
    wanted = cause(model)
    wait(model, wanted, WEEK)
    broken = min(before - draining(model))
    model.nodes[broken] = replace(model.nodes[broken], ready=False, since=model.now)
    wait(model, wanted, 1000)
    assert before - wait(model, wanted, TIMEOUT) == {broken}


def test_a_pool_that_keeps_its_machines_only_releases():
    model, _ = protected(pool(2, "dynamic"))
    wait(model, pool(1, "dynamic"), WEEK)
    machines = [Resource(COMPONENT, "Machine", each.id, data=each) for each in (*model.alive(), *model.held_hosts())]
    model.observed |= {"keep": True, "deleted": model.now, "resources": machines, "owner_tags": {tags.OWNER: "a"}}
    uncordon, tag = steps = model.plan(None).steps
    assert [(step.verb, step.prunes, step.releases) for step in steps] == [
        ("uncordon", True, True),
        ("tag", True, True),
    ]
    assert ({uncordon.target.name}, len(tag.target.data.machines)) == (draining(model), 3)


def evicted(model, wanted):
    return {step.target.data.name for step in model.plan(wanted).steps if step.verb == "evict"}


def change(model, id, **fields):
    model.nodes[id] = replace(model.nodes[id], **fields)


def test_a_pod_that_waits_is_evicted_in_time_for_its_grace_period():
    model, [id] = protected(pool(1))
    held = Pod("a", "held", "1", False, grace_period=200, held_by=DO_NOT_DISRUPT)
    change(model, id, pods=(held, Pod("a", "dns", "2", False, critical=True), Pod("a", "web", "3", False)))
    model.observed["deleted"] = model.now
    for seconds, names in ((0, {"web"}), (410, {"web", "held"}), (580, {"web", "held", "dns"})):
        wait(model, None, 0)
        model.now = model.observed["deleted"] + timedelta(seconds=seconds)
        assert evicted(model, None) == names


def test_a_nodes_annotation_holds_a_drain_that_has_begun_but_not_a_repair():
    model, [id] = protected(pool(1, **REPAIR))
    wait(model, wanted := pool(0, **REPAIR), 0)
    change(model, id, do_not_disrupt=True, pods=())
    assert wait(model, wanted, WEEK) == {id}
    change(model, id, ready=False, since=model.now)
    assert wait(model, wanted, TIMEOUT) == set()

    model, [id] = protected(wanted := pool(1, **REPAIR))
    change(model, id, do_not_disrupt=True, ready=False, pods=())
    assert id not in wait(model, wanted, 1000)


def test_a_drain_keeps_its_node_and_its_start_when_the_annotation_is_removed():
    model, before = protected(pool(3))
    wait(model, wanted := pool(2), WEEK)
    [id] = draining(model)
    started = model.nodes[id].drain_started
    change(model, id, drain_started=None, pods=())
    change(model, min(before - {id}), scale_down_first=True)
    [step] = model.plan(wanted).steps
    assert (step.verb, step.target.name, step.target.data.node.drain_started) == ("cordon", id, started)


def test_an_instance_whose_node_was_deleted_during_its_drain_goes_a_minute_later():
    model, [id] = protected(pool(1))
    wait(model, pool(0), WEEK)
    del model.nodes[id]
    model.reconcile(pool(0))
    assert not model.plan(pool(0)).steps
    assert wait(model, pool(0), 60) == set()


def test_load_balancers_get_time_to_drop_an_empty_node_that_forwards_traffic():
    model, [id] = protected(pool(1))
    change(model, id, pods=(), forwards_traffic=True, drain_started=model.now)
    assert not model.plan(pool(0)).steps
    model.now += timedelta(seconds=15)
    assert [step.verb for step in model.plan(pool(0)).steps] == ["terminate"]


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_scale_down(seed):
    order = [
        {"scale_down_first": True},
        {"ready": False},
        {"cordoned": True},
        {},
        {"spared": True},
        {"do_not_disrupt": True, "scale_down_first": True},
    ]
    model = converged(pool(len(order)))
    ids = Random(seed).sample(sorted(model.nodes), len(order))
    for id, fields in zip(ids, order, strict=True):
        change(model, id, **fields)
    for count in range(1, len(order)):
        assert {step.target.name for step in model.plan(pool(len(order) - count)).steps} == set(ids[:count])


def test_a_roll_takes_no_ready_node_ahead_of_an_unready_one_though_it_is_chosen():
    model = converged(pool(3))
    chosen, unready, _ = model.nodes
    change(model, chosen, scale_down_first=True)
    change(model, unready, ready=False)
    steps = model.plan(pool(3, ami=1, max_unavailable=1)).steps
    assert [step.target.name for step in steps if step.verb == "cordon"] == [unready]
