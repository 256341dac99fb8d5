"""The journal's two copies, and the life of an intent. No cluster."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler import Done, Intent, Observation, Plan, Refused, Resource, Step, TerminalError, Unknown
from reconciler.kube.patches import without_nulls
from reconciler.loop import intents
from reconciler.loop.journal import Journal, Record

NOW, WINDOW = datetime(2030, 1, 1, tzinfo=UTC), 300
STEP = Step("create", Resource("a", "Thing", "a"), intent={"size": (1, 2), "zone": None})
SENT = intents.sending(None, STEP, NOW)

NAMES = st.sampled_from("abc")
SETS = st.dictionaries(NAMES, st.sets(NAMES, min_size=1), min_size=1)
VALUES = st.dictionaries(
    NAMES,
    st.recursive(
        st.none() | st.integers() | NAMES,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner),
        max_leaves=4,
    ),
)
INTENTS = st.builds(Intent, NAMES, NAMES, NAMES, NAMES, VALUES, st.just(NOW), st.none() | VALUES)
RECORDS = st.builds(Record, st.sets(NAMES, min_size=1), st.sets(NAMES), st.lists(INTENTS, max_size=2))
JOURNALS = st.builds(
    Journal, NAMES, NAMES, NAMES, st.just({"a": ["b"]}), SETS, st.dictionaries(NAMES, RECORDS, min_size=1)
)


def with_kinds(operator, **kinds):
    return Journal(operator, records={adapter: Record(set(entries)) for adapter, entries in kinds.items()})


@settings(max_examples=50)
@given(JOURNALS)
def test_status_gives_back_all_of_a_journal_and_the_annotation_all_that_a_copy_may_have(journal):
    assert Journal.read(None, without_nulls(journal.mirror())) == journal
    records = {adapter: replace(each, intents=[]) for adapter, each in journal.records.items()}
    assert Journal.read(journal.annotation(), None) == replace(journal, records=records, applied={})
    assert Journal.read(json.dumps(journal.mirror()), None).open_intents == 0


def test_the_copies_are_joined_and_the_annotation_names_the_writer():
    annotation, status = with_kinds("new", x="a"), with_kinds("old", x="b", y="c")
    assert Journal.read(annotation.annotation(), status.mirror()) == with_kinds("new", x="ab", y="c")


@pytest.mark.parametrize(
    "text",
    ["{", "[]", '{"kinds": {}}', '{"version": 1, "kinds": 3}', '{"version": 1, "x": ' + "[" * 5000],
    ids=range(5),
)
def test_a_damaged_annotation_is_an_error_unless_status_makes_it_good(text):
    with pytest.raises(TerminalError, match="is damaged"):
        Journal.read(text, None)
    assert Journal.read(text, {"version": 1, "kinds": {"x": ["a"]}}).entries == [("x", "a")]


def test_the_same_create_matches_its_intent_even_as_the_first_release_stored_it():
    for stored in (SENT, replace(SENT, parameters={"size": [1, 2]})):
        assert intents.matching([stored], STEP) is stored
    assert intents.matching([SENT], replace(STEP, intent={"size": (1, 3)})) is None
    for elsewhere in ({"namespace": "other"}, {"journal_entry": "eu-west-1"}):
        twin = replace(STEP, target=replace(STEP.target, **elsewhere))
        assert intents.matching([SENT], twin) is None
        assert intents.matching([replace(SENT, namespace=None, journal_entry=None)], twin)
    later = NOW + timedelta(seconds=1)
    assert intents.sending(SENT, STEP, later) == replace(SENT, sent=later)


@pytest.mark.parametrize(
    ("previous", "outcome", "left"),
    [
        (None, Refused("no"), None),
        (replace(SENT, sent=NOW - timedelta(hours=1)), Refused("no"), replace(SENT, sent=NOW - timedelta(hours=1))),
        (None, Unknown("timed out"), SENT),
        (None, Done({"id": 1}), replace(SENT, result={"id": 1})),
    ],
)
def test_only_a_refusal_takes_a_send_back(previous, outcome, left):
    assert intents.answered(previous, SENT, outcome) == left


@given(st.integers(0, 2 * WINDOW), st.booleans(), st.booleans())
def test_an_intent_closes_when_it_is_seen_or_when_a_whole_look_after_the_window_misses_it(age, seen, blind):
    plan, look = Plan(seen=[SENT.token] * seen), Observation(unknown={"Thing": "403"} if blind else {})
    still_open = intents.still_open([SENT], plan, look, NOW + timedelta(seconds=age), WINDOW)
    assert bool(still_open) == (not seen and (blind or age < WINDOW))
