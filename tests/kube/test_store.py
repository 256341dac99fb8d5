import json
from collections import deque

from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.kube.cache.store import Store
from reconciler.kube.items import Item
from reconciler.kube.kinds import ObjectKey


def item(name, uid, revision, label):
    metadata = {"name": name, "uid": uid, "resourceVersion": str(revision), "labels": {"owner": label}}
    return Item.parse(json.dumps({"metadata": metadata}).encode())


def label_of(item):
    return item.metadata.labels["owner"]


class History:
    """A sequence of revisions, and a store that follows the labelled objects among them through a lagging watch."""

    def __init__(self):
        self.store = Store(label_of)
        self.revision, self.objects, self.pending, self.snapshot = 1, {}, deque(), None
        self.oldest_allowed, self.announced = {}, {}

    def visible(self):
        return {name: each for name, each in self.objects.items() if label_of(each)}

    def write(self, name, label, ours):
        self.revision += 1
        old = self.objects.get(name)
        new = self.objects[name] = item(name, old.metadata.uid if old else f"u{self.revision}", self.revision, label)
        if label or (old and label_of(old)):
            self.pending.append((new, not label))
        if ours:
            self.oldest_allowed[name] = self.revision
            self.announce(self.store.written(new, matches=bool(label)))

    def delete(self, name, ours):
        if not (old := self.objects.pop(name, None)):
            return
        self.revision += 1
        if label_of(old):
            self.pending.append((item(name, old.metadata.uid, self.revision, label_of(old)), True))
        # The answer to a delete has no revision, so it can be placed in time only if the store has that object.
        if ours and (entry := self.store.get(old.key)) and entry.uid == old.metadata.uid:
            self.oldest_allowed[name] = self.revision
            self.announce(self.store.deleted(old.key, old.metadata.uid))

    def deliver(self):
        if self.snapshot:
            self.announce(*self.store.replace(*self.snapshot))
            self.snapshot = None
        elif self.pending:
            event, deleted = self.pending.popleft()
            self.announce(self.store.event(event, deleted=deleted))

    def relist(self):
        self.store.begin_list()
        self.snapshot = (list(self.visible().values()), self.revision)
        self.pending.clear()

    def announce(self, *changes):
        for change in filter(None, changes):
            assert change.old == self.announced.get(change.key) != change.new
            self.announced[change.key] = change.new

    def check(self):
        entries = {key: self.store.get(key) for key in sorted(self.store.keys())}
        assert entries == {key: entry for key, entry in self.announced.items() if entry}
        for label in "xy":
            assert self.store.indexed(label) == [each for each in entries.values() if each.indexed_as == label]
        for name, oldest in self.oldest_allowed.items():
            entry, current = self.store.get(ObjectKey("", name)), self.visible().get(name)
            assert not entry or entry.revision >= oldest
            assert entry or not current or current.revision > oldest


NAMES = st.sampled_from("aaab")
WRITES = st.tuples(st.just(History.write), NAMES, st.sampled_from(["x", "y", ""]), st.booleans())
DELETES = st.tuples(st.just(History.delete), NAMES, st.booleans())
NEWS = st.tuples(st.sampled_from([History.deliver] * 5 + [History.relist]))


@settings(max_examples=600)
@given(st.lists(WRITES | DELETES | NEWS, min_size=8, max_size=30))
def test_the_store_is_never_older_than_our_last_write_and_ends_up_as_the_server_is(steps):
    history = History()
    for step, *arguments in steps:
        step(history, *arguments)
        history.check()
    while history.pending or history.snapshot:
        history.deliver()
        history.check()
    stored = {key.name: history.store.get(key).raw for key in history.store.keys()}  # noqa: SIM118 - not a dict
    assert stored == {name: each.raw for name, each in history.visible().items()}


def test_an_object_that_was_released_taken_back_and_deleted_does_not_return_with_the_watch():
    history = History()
    for label in ("x", "", "x", "y"):
        history.write("a", label, ours=True)
    history.write("a", "x", ours=False)
    history.delete("a", ours=True)
    while history.pending:
        history.deliver()
        assert not history.store.keys()


def test_a_list_from_a_restored_server_replaces_newer_revisions():
    store = Store(label_of)
    store.written(item("a", "u", 90, "x"), matches=True)
    store.written(item("b", "v", 91, "x"), matches=True)
    store.deleted(ObjectKey("", "b"), "v")
    store.begin_list()
    store.replace([item("a", "u", 5, "x"), item("b", "v", 6, "x")], 7)
    assert [entry.revision for entry in store.indexed("x")] == [5, 6]


def test_without_integer_revisions_the_watch_alone_decides():
    store = Store(label_of)
    assert store.written(item("a", "u", "one", "x"), matches=True) is None
    assert store.event(item("a", "u", "one", "x"), deleted=False).new.indexed_as == "x"
    assert store.event(item("a", "u", "two", "y"), deleted=False).new.indexed_as == "y"
    assert store.event(item("a", "u", "three", "y"), deleted=True).new is None
