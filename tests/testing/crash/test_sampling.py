"""Which trials are chosen, and what is said of the others."""

import json
import random
from pathlib import Path

import pytest

from reconciler.testing import RawRequest, Report
from reconciler.testing.crash.baseline import Baseline, Point
from reconciler.testing.crash.recording import RecordedStep, Recording
from reconciler.testing.crash.sampling import in_shard, sample
from reconciler.testing.crash.scenario import Scenario
from reconciler.testing.crash.state import Key, Snapshot
from reconciler.testing.crash.trials import FAULTS, Answer, Error, Kill, Moment, Stale, plan_trials
from reconciler.testing.crash.writes import Write
from reconciler.testing.proxy.requests import describe_kubernetes

SITE = "/apis/example.com/v1/namespaces/ns/sites/blog"
POINTS = [Point(Write(f"write {n}"), 1, vital=n < 6) for n in range(40)]
PLAN = [Kill(1, point, moment, down) for point in POINTS for moment in Moment for down in (False, True)]


def write(method, path, body):
    return describe_kubernetes(RawRequest(method, path, {}, "", json.dumps(body).encode()))


def create(name):
    return write("POST", "/api/v1/namespaces/ns/configmaps", {"metadata": {"name": name}})


def status(**fields):
    return write("PATCH", f"{SITE}/status", {"status": fields})


def baseline(first, second=None, ignore=()):
    scenario = Scenario(command=["x"], steps=[{"delete": "site/blog"}] * len(first), ignore=list(ignore))
    runs = (
        Recording([RecordedStep(Snapshot({}, []), writes, [], [], "") for writes in [[], *run]], [], "")
        for run in (first, second or first)
    )
    return Baseline(scenario, *runs)


@pytest.mark.parametrize("faults", [["kill"], FAULTS])
@pytest.mark.parametrize(
    "record",
    [
        status(monitorId=7),
        status(monitor="mon-81f"),
        write("PATCH", SITE, {"status": {"create_fn": {"id": 7}}}),
        write("PATCH", SITE, {"metadata": {"annotations": {"example.com/external-id": "abc"}}}),
        write("PATCH", f"{SITE}/status", [{"op": "add", "path": "/status/id", "value": 7}]),
    ],
    ids=["by name", "by value", "kopf", "annotation", "JSON patch"],
)
def test_a_sample_of_eight_kills_just_before_an_id_is_recorded(record, faults):
    for seed in range(50):
        rng = random.Random(seed)
        steps = [
            [create(f"c-{step}-{n}") for n in range(rng.randint(3, 8))]
            + [status(phase=phase, at="2030-01-01T00:00:00Z", observedGeneration=step) for phase in ("Busy", "Ready")]
            for step in range(3)
        ]
        steps[0].insert(at := rng.randrange(len(steps[0])), record)
        recorded = baseline(steps)
        chosen = sample(list(plan_trials(recorded, faults, ())), 8, seed)
        assert Kill(1, recorded.points[1][at], Moment.BEFORE, next_step_while_down=True) in chosen, seed


@pytest.mark.parametrize("verb", ["POST", "PUT"])
def test_the_smallest_sample_kills_after_a_create_in_an_http_service(verb):
    creating = Point(Write(f"call monitors {verb} /monitors"), 1, vital=True)
    deleting = Point(Write("call monitors DELETE /monitors/<id>"), 1, vital=True)
    plan = [
        Kill(1, point, moment, down) for point in (deleting, creating) for moment in Moment for down in (False, True)
    ]
    for seed in range(50):
        (chosen,) = sample([*PLAN, *plan], 1, seed)
        assert (chosen.point, chosen.moment) == (creating, Moment.AFTER), seed


def test_a_sample_of_eight_has_every_telling_sort_and_is_part_of_a_larger_one():
    steps = [[*(create(f"c-{step}-{n}") for n in range(10)), status(phase="Ready")] for step in range(2)]
    plan = [*plan_trials(baseline(steps), FAULTS, ()), Stale(1, "merge")]
    for seed in range(100):
        chosen = sample(plan, 8, seed)
        kills = {(each.moment, each.point and each.point.vital) for each in chosen if isinstance(each, Kill)}
        answers = {each.answer for each in chosen if isinstance(each, Error) and each.point.vital}
        assert kills == {(Moment.AFTER, True), (Moment.BEFORE, False), (Moment.BEFORE, None)}
        assert Answer.REFUSED in answers
        assert answers & {Answer.COMMITTED, Answer.LOST}
        assert Stale(1, "merge") in chosen
        assert {*chosen} < {*sample(plan, 9, seed)}
    assert len({tuple(sample(plan, 8, seed)) for seed in range(10)}) == 10


@pytest.mark.parametrize("seed", range(20))
def test_a_small_sample_kills_after_every_create_and_delete(seed):
    chosen = sample(PLAN, 15, seed)
    assert {each.point for each in chosen if each.moment is Moment.AFTER} >= set(POINTS[:6])


@pytest.mark.parametrize("seed", range(20))
def test_a_small_sample_fails_a_create_or_delete_both_before_and_after_it_commits(seed):
    errors = [Error(1, point, answer) for point in POINTS for answer in Answer]
    chosen = [each for each in sample([*PLAN, *errors], 15, seed) if isinstance(each, Error)]
    assert {Answer.REFUSED, Answer.COMMITTED} <= {each.answer for each in chosen if each.point.vital}


def test_shards_share_out_every_trial_once():
    shards = [[each.id for each in PLAN if in_shard(each, index, 4)] for index in range(1, 5)]
    assert sorted(id for shard in shards for id in shard) == sorted(each.id for each in PLAN)
    assert min(map(len, shards)) > len(PLAN) / 6


def test_the_writes_that_only_one_recording_made_are_kept_count_of():
    recorded = baseline([[create("a"), status(n=1), status(n=2)]], [[create("a"), create("b"), status(n=2)]])
    assert [(step, each.slug) for step, each in recorded.unrepeated] == [
        (1, "patch-status-sites-ns-blog.2"),
        (1, "create-configmaps-ns-b.1"),
    ]


@pytest.mark.parametrize(
    ("fields", "killed_again"),
    [
        ({"count": 3}, False),
        ({"count": 3, "phase": "Ready"}, True),
        ({"monitorId": 7}, True),
        ({"journal": {"version": 1}}, True),
    ],
)
def test_a_recovery_that_only_reports_an_ignored_field_gets_no_second_kill(fields, killed_again):
    usual = baseline([[create("a")]], ignore=["Site:status.count", "status.monitorId"])
    at_the_kill = Snapshot({Key("Site.example.com", "ns", "blog"): {"metadata": {}}}, [])
    assert bool(usual.recovery_points([], [status(**fields)], range(1, 2), [at_the_kill])) == killed_again


def test_every_form_of_the_report_says_what_was_left_out():
    report = Report(Path("s.yaml"), planned=5, left_out={"sample": ["a", "b"]}, unrepeated=["step 1: x"])
    said = "No trials for 1 write that only one of two recordings made:\n  step 1: x\n--sample left out 2 of 5 trials."
    assert said in str(report)
    assert report.junit().findtext("system-out") == said
    assert report.as_json().items() >= {"leftOut": {"sample": ["a", "b"]}, "unrepeatedWrites": ["step 1: x"]}.items()
    assert "left out" not in str(Report(Path("s.yaml"), planned=5))
