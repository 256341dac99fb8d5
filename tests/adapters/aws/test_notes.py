"""The text of each note, which earlier releases wrote and may read again."""

from datetime import UTC, datetime

import pytest

from adapters.aws.planning import notes

TIME = datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)
STORED = {
    "account 123456789012/prod": notes.Account("123456789012/prod"),
    "subnets known": notes.SubnetsKnown(),
    "subnet 00112233 subnet-1": notes.SubnetMatch("00112233", "subnet-1"),
    "nodeless u-1 2030-01-02T03:04:05+00:00 0123 4e56": notes.Nodeless("u-1", TIME, ("0123", "4e56")),
    "draining u-1 2030-01-02T03:04:05+00:00 0123": notes.Draining("u-1", TIME, ("0123",)),
    "node-deleted u-1 2030-01-02T03:04:05+00:00 0123": notes.NodeDeleted("u-1", TIME, ("0123",)),
    "retiring h-1 2030-01-02T03:04:05+00:00": notes.Retiring("h-1", TIME),
    "zone us-east-1a 2": notes.InZone("us-east-1a", 2),
    "no-room us-east-1a 1 2030-01-02T03:04:05+00:00": notes.NoRoom("us-east-1a", 1, TIME),
    "left us-east-1a 7 2": notes.ZoneLeft("us-east-1a", 7, 2),
    "unjoined 2-ab 3 2030-01-02T03:04:05.000600+00:00": notes.Unjoined("2-ab", 3, TIME.replace(microsecond=600)),
    "unused 2-ab 10 2030-01-02T03:04:05+00:00": notes.Unused("2-ab", 10, TIME),
}


@pytest.mark.parametrize(("text", "note"), STORED.items())
def test_a_note_is_written_and_read_as_it_always_was(text, note):
    assert str(note) == text
    assert type(note).read(STORED) == [note]


@pytest.mark.parametrize("name", ["1/prod", "1/two  words/\tand more"])
def test_any_cluster_id_is_kept_exactly(name):
    assert str(notes.Account(name)) == f"account {name}"
    assert notes.accounts([f"account {name}", "subnets known"]) == [name]
