"""Which steps may run, and what status then says. No cluster."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler import Intent, Observation, Plan, Readiness, Resource, Step
from reconciler.loop.component import reachable
from reconciler.loop.journal import Journal, Record
from reconciler.loop.schedule import Attempt, Schedule
from reconciler.loop.snapshot import Action, Rendered, Snapshot
from reconciler.loop.status import component_statuses

NOW = datetime(2030, 1, 1, tzinfo=UTC)
CHAIN = {"db": [], "api": ["db"]}


def thing(component, name="", digest=""):
    return Resource(component, "Thing", name or component, digest=digest)


def create(component, name="", **options):
    return Step("create", thing(component, name, options.pop("digest", "")), **options)


def delete(component):
    return Step("delete", thing(component), prunes=True)


def snapshot_of(steps, enabled, live, unready=(), broken=(), unknown=None):
    rendered = {name: Rendered(name, "x", "it broke" * (name in broken)) for name in enabled}
    plan = Plan(steps, readiness={name: Readiness("is starting") for name in unready})
    observed = Observation([thing(name) for name in live], unknown or {})
    return Snapshot(NOW, rendered, enabled, {"x": observed}, {}, {"x": plan})


def decided(steps, enabled=CHAIN, *, live=(), unready=(), broken=(), unknown=None, tried=None, **journal):
    attempts = {Action("x", steps[position]).key: attempt for position, attempt in (tried or {}).items()}
    snapshot = snapshot_of(steps, enabled, live, unready, broken, unknown)
    return Schedule(snapshot, Journal(**{"depends_on": CHAIN} | journal), attempts)


ANSWERED = {"x": Record(intents=[Intent("token", "db", "Thing", "db", {}, NOW, result={})])}
STAGED = [create("db", "config"), create("db", "workload", stage=1)]


@pytest.mark.parametrize(
    ("decision", "expected", "reason"),
    [
        (decided([]), [], "AsExpected"),
        (decided([create("db"), create("api")]), ["create db"], "WaitingForRolloutComplete"),
        (decided([create("api")], unready=["db"]), [], "WaitingForRolloutComplete"),
        (decided([create("api", repairs=True)], unready=["db"]), ["create api"], "WaitingForRolloutComplete"),
        (
            decided([create("api", digest="1")], unready=["db"], applied={"api": {"1"}}),
            ["create api"],
            "WaitingForRolloutComplete",
        ),
        (decided([create("api", digest="2")], unready=["db"], applied={"api": {"1"}}), [], "WaitingForRolloutComplete"),
        (decided([create("api")], {"api": ["db"]}), ["create api"], "WaitingForRolloutComplete"),
        (decided([delete("old"), create("db")], live=["old"]), ["create db"], "WaitingForRolloutComplete"),
        (decided([delete("db"), delete("api")], {}, live=CHAIN), ["delete api"], "Pruning"),
        (decided([delete("old")], live=["old"], broken=["api"]), [], "ReconciliationError"),
        (decided([delete("old")], live=["old"], unknown={"Thing": "403"}), [], "Pruning"),
        (decided(STAGED, tried={0: Attempt("refused")}), [], "ReconciliationError"),
        (decided(STAGED, tried={0: Attempt(postponed="later")}), [], "WaitingForRolloutComplete"),
        (decided(STAGED, tried={0: Attempt(retry_after=1)}), ["create workload"], "WaitingForRolloutComplete"),
        (decided([create("db", intent={})], records=ANSWERED), [], "WaitingForRolloutComplete"),
    ],
)
def test_what_runs_next_and_the_reason_that_status_gives(decision, expected, reason):
    assert [f"{each.step.verb} {each.step.target.name}" for each in decision.next()] == expected
    _, ready = component_statuses(decision.components, [], 1, NOW, str, paused=False)
    assert (ready.reason, ready.holds) == (reason, reason == "AsExpected")


@st.composite
def graphs(draw):
    names = "abcdef"[: draw(st.integers(1, 6))]
    return {name: sorted(draw(st.sets(st.sampled_from(names[:i])))) if i else [] for i, name in enumerate(names)}


@given(graphs())
def test_any_graph_is_applied_dependencies_first_and_pruned_dependents_first(graph):
    live = set()
    while missing := sorted(graph.keys() - live):
        ahead = {each.step.component for each in decided([*map(create, missing)], graph, live=live).next()}
        assert ahead
        assert reachable(graph, ahead) <= live
        live |= ahead
    while live:
        ahead = {each.step.component for each in decided([*map(delete, live)], {}, live=live, depends_on=graph).next()}
        assert ahead
        assert not ahead & reachable(graph, live)
        live -= ahead


@given(graphs(), st.data())
def test_updating_a_schedule_for_what_was_written_equals_making_it_anew(graph, data):
    names = st.sets(st.sampled_from(sorted(graph)))
    off, live, slow = data.draw(names), data.draw(names), data.draw(names)
    enabled, tried = {name: needs for name, needs in graph.items() if name not in off}, {}

    def snapshot(only):
        steps = [*map(create, sorted(only - off - live)), *map(delete, sorted(only & off & live))]
        within = {name: needs for name, needs in enabled.items() if name in only}
        made = snapshot_of(steps, within, live & only, unready=(slow & live & only) - off)
        return made if only == graph.keys() else replace(made, dependencies={name: [] for name in only})

    schedule = Schedule(snapshot({*graph}), Journal(depends_on=graph), tried)
    while actions := schedule.next():
        action = data.draw(st.sampled_from(actions))
        tried[action.key], live = Attempt(), live ^ {action.step.component}
        schedule.update(replace(snapshot({action.step.component}), dependencies={action.step.component: []}))
        anew = Schedule(snapshot({*graph}), Journal(depends_on=graph), tried)
        assert (schedule.components, schedule.allowed) == (anew.components, anew.allowed)


def test_a_cycle_in_an_edited_journal_does_not_block_pruning():
    cycle = {"a": ["b"], "b": ["a"]}
    assert len(decided([delete("a"), delete("b")], {}, live=cycle, depends_on=cycle).next()) == 2


def test_a_transition_time_stays_until_the_condition_turns_and_messages_are_masked():
    def entries(before, year, **options):
        components = decided([], {"db": []}, **options).components
        return component_statuses(components, before, 1, NOW.replace(year=year), str.upper, paused=False)[0]

    first = entries([], 2030)
    assert entries(first, 2031) == first
    turned = entries(first, 2031, unready=["db"])[0]["conditions"]
    assert {(each["lastTransitionTime"][:4], each["message"]) for each in turned} == {("2031", "IS STARTING")}
