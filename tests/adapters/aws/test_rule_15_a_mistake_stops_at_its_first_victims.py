"""Rolls and repairs go on only while their replacements become Ready Nodes."""

import itertools
from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from tests.adapters.aws.model import Model, converged, pool, run

TIMEOUT = 600


def ids(instances):
    return {each.id for each in instances}


@pytest.mark.parametrize(("surge", "unavailable"), [(1, 0), (0, 1), (3, 1)])
def test_a_node_is_retired_only_for_a_node_though_the_spec_asks_for_no_registration(surge, unavailable):
    bounds = {"max_surge": surge, "max_unavailable": unavailable}
    model, broken = converged(pool(4, **bounds)), pool(4, ami=1, **bounds)
    run(model, broken, 60)
    assert len(model.nodes) == 4 - unavailable
    assert "the roll waits for a Ready Node from i-" in model.plan(broken).readiness["machines"].rolling_out

    model.with_nodes = True
    model.converge(pool(4, ami=2, **bounds))
    assert len(model.alive()) == len(model.nodes) == 4


@pytest.mark.parametrize("unavailable", [0, 2])
def test_an_outage_costs_only_the_first_repairs_while_their_replacements_do_not_join(unavailable):
    wanted = pool(6, auto_repair=True, registration_timeout=TIMEOUT, max_unavailable=unavailable)
    model = converged(wanted)
    before = ids(model.alive())
    model.nodes = {id: replace(node, ready=False) for id, node in model.nodes.items()}
    run(model, wanted, 600)
    assert len(before - ids(model.alive())) == max(unavailable, 1)


def test_launches_that_never_register_slow_down_until_one_does():
    wanted, model = pool(1, registration_timeout=TIMEOUT), Model(Random(0), 2)
    run(model, wanted, 200)
    launches = [each.launched for each in model.instances.values()]
    gaps = [(later - earlier) // timedelta(seconds=TIMEOUT) for earlier, later in itertools.pairwise(launches)]
    assert gaps[:4] == [1, 2, 3, 4]
    assert "in a row were not Ready Nodes in time" in model.plan(wanted).result.conditions["Degraded"].message

    model.with_nodes, model.observed = True, {"generation": 2}
    model.now += timedelta(seconds=TIMEOUT)
    model.converge(wanted)
    assert (len(model.nodes), {note.split()[0] for note in model.notes}) == (1, {"account", "subnets", "zone"})


def test_past_max_unhealthy_nothing_is_repaired():
    wanted = pool(4, auto_repair=True, max_unhealthy=1)
    model = converged(wanted, nodes=False)
    first, second, *_ = model.alive()
    model.instances |= {each.id: replace(each, state="stopped") for each in (first, second)}
    plan = model.plan(wanted)
    assert (plan.steps, plan.result.conditions["Degraded"].reason) == ([], "RepairStopped")
    model.instances[second.id] = second
    assert [str(step) for step in model.plan(wanted).steps] == [f"terminate Instances {first.id}"]


def test_packing_hosts_retires_no_node_for_an_instance_that_does_not_join():
    model = converged(pool(8, "dynamic"))
    for instance in {each.host: each for each in model.alive()}.values():
        del model.instances[instance.id], model.nodes[instance.id]
    run(model, pool(4, "dynamic"), 60)
    assert len(model.nodes) == 4


def test_a_pool_on_dynamic_hosts_comes_back_by_itself_after_a_long_outage():
    wanted = pool(1, "dynamic", auto_repair=True, registration_timeout=TIMEOUT)
    model = converged(wanted)
    model.nodes = {id: replace(node, ready=False) for id, node in model.nodes.items()}
    run(model, wanted, 600)
    model.with_nodes = True
    for _ in range(60):
        model.now += timedelta(minutes=1)
        model.reconcile(wanted)
    assert len(model.ready()) == 1
