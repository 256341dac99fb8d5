"""Snapshots of a settled cluster, normalized by removing whatever differs between two undisturbed runs. Pure."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

from reconciler.kube.kinds import Object
from reconciler.testing.crash import journals
from reconciler.testing.outside import OutsideResource


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        kind = self.kind.partition(".")[0]
        return f"{kind} {self.namespace}/{self.name}" if self.namespace else f"{kind} {self.name}"


Fields = dict[str, Any]
"""An object's values by path."""
State = dict[Key, list[Fields]]
"""A key has several objects when their names are generated."""


class Varying(NamedTuple):
    """A field that may differ from run to run."""

    key: Key
    path: str
    only_in_order: bool = False
    """The path has `[*]` for its indices. The items may come in any order, but between them hold the same values."""

    def __str__(self) -> str:
        return f"{self.key}: {'the order of ' * self.only_in_order}{self.path}"


Noise = frozenset[Varying]

_ALWAYS_IGNORED = (
    *("metadata.name", "metadata.uid", "metadata.resourceVersion", "metadata.generation", "metadata.managedFields"),
    # These count the changes that a controller saw one by one, and a crash can merge several into one.
    *("metadata.annotations.deployment.kubernetes.io/revision", "metadata.annotations.deprecated.daemonset.*"),
    # A framework's own records, which tell how the state was reached.
    *(
        "metadata.annotations.*reconciler.dev/journal",
        "metadata.annotations.*.reconciler.dev/status",
        "metadata.annotations.kopf.zalando.org/*",
        "status.kopf",
    ),
    *("status.journal.version", "status.journal.kinds", "status.journal.dependsOn", "status.journal.applied"),
    *("Service:spec.clusterIP", "Service:spec.clusterIPs", "Service:spec.ports[*].nodePort"),
)
_NEVER_NOISE = re.compile(r".*(\.phase|[rR]eplicas|conditions\[.*\]\.status)")
_INDEX = re.compile(r"\[\d+\]")
_RANDOM_SUFFIX = re.compile(r"[bcdfghj-np-tv-xz24-9]{5}$")
_UID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?"
# An id such as 7 also turns up in text that has nothing to do with it, so it cannot simply be replaced.
_SHORT_ID = re.compile(r"[0-9A-Za-z]{0,7}")
_WORD = re.compile(r"(<\w+>|[0-9A-Za-z]+)")
# A chart's note also tells which releases came before, and a crash can merge two edits into one release.
_RELEASE = re.compile(r"^(release \S+) \d+( \d \d+) \S+/\S+( \S+/\S+) \S+/\S+")
_VOLATILE = re.compile(f"(?P<uid>{_UID})|(?P<time>{_TIME})")


@dataclass(frozen=True)
class Snapshot:
    objects: Mapping[Key, Object]
    outside: Sequence[OutsideResource]
    """Everything ever created, alive or not."""
    derived: Mapping[Key, Object] = field(default_factory=dict)
    """What Kubernetes made, such as a Deployment's Pods. Only a finalizer that holds one of these is compared."""

    @property
    def created(self) -> Counter[tuple[str, str]]:
        """By kind and place."""
        return Counter((each.kind, each.place) for each in self.outside)

    def with_finalizers_of(self, usual: "Snapshot") -> "Snapshot":
        """Where a finalizer only tells which kinds an owner has lately had."""
        shared, objects = self.objects.keys() & usual.objects.keys(), self.objects.values()
        aligned = {key: journals.with_finalizer_of(usual.objects[key], self.objects[key], objects) for key in shared}
        return replace(self, objects={**self.objects, **aligned})


def with_ids_of(expected: State, its_own: Snapshot, found: State, snapshot: Snapshot) -> State:
    """`found`, with the expected value wherever the two differ only in that each has an outside id of its own run."""
    ones, others = ([each for each in side.outside if not each.named] for side in (its_own, snapshot))
    swaps = {
        (a, b)
        for one in ones
        for other in others
        if one.kind == other.kind
        for a in (one.id, f"<{one.kind}>")
        for b in (other.id, f"<{other.kind}>")
    }

    def is_same(path: str, one: Any, other: Any) -> bool:
        words, other_words = _WORD.split(str(one)), _WORD.split(str(other))
        comparable = type(one) is type(other) and len(words) == len(other_words) and not _NEVER_NOISE.fullmatch(path)
        return comparable and all(a == b or (a, b) in swaps for a, b in zip(words, other_words, strict=True))

    def aligned(fields: Fields, wanted: list[Fields]) -> Fields:
        options = (
            fields
            | {
                path: one[path]
                for path in differing_paths(one, fields)
                if is_same(path, one.get(path), fields.get(path))
            }
            for one in wanted
        )
        best = min(zip(options, wanted, strict=True), key=lambda pair: len(differing_paths(*pair)), default=None)
        wanted[:] = [each for each in wanted if not best or each is not best[1]]
        return best[0] if best else fields

    state = State()
    for key, group in found.items():
        wanted = [each for each in expected.get(key, ()) if each not in group] if swaps else []
        state[key] = [each if each in expected.get(key, ()) else aligned(each, wanted) for each in group]
    return state


def scrub(text: str, names: Mapping[str, str]) -> str:
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(name, names[name])
    return _VOLATILE.sub(lambda match: f"<{match.lastgroup}>", _RELEASE.sub(r"\1\2\3", text))


@dataclass
class Normalizer:
    """Turns a snapshot into a `State` that can be compared across runs."""

    patterns: Sequence[str] = ()
    """`path` or `Kind:path`, where `*` is any text. A pattern also covers everything beneath it."""
    fixed_names: Mapping[str, set[str]] = field(default_factory=dict)
    """For each kind in which the controller generates names: the names that are the same in every run."""
    varying: Noise = frozenset()

    def __post_init__(self) -> None:
        options = []
        for pattern in (*_ALWAYS_IGNORED, *self.patterns):
            kind = re.match(r"([A-Za-z0-9]+):", pattern)
            path = re.escape(pattern[kind.end() :] if kind else pattern).replace(r"\*", ".*")
            options.append(f"(?i:{kind[1]}):{path}" if kind else f"[^:]*:{path}")
        self._ignored = re.compile(rf"(?:{'|'.join(options)})(?:$|[.\[])")
        # Most of a snapshot is the same at every read, and a CRD alone has thousands of fields.
        self._fields = lru_cache(maxsize=1024)(self._normalize)

    def ignores(self, key: Key, path: str = "") -> bool:
        """Whether a pattern covers this field or, with no path, the whole object."""
        return bool(self._ignored.match(f"{key.kind.partition('.')[0]}:{path}"))

    def changed_paths(self, key: Key, old: Object, new: Object) -> list[str]:
        """Where an object has changed in more than a time or an ignored field."""
        # This runs for every event, and most of an object is unchanged or in managedFields.
        parts = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
        trimmed = (_without_managed_fields(obj) for obj in (old, new))
        one, other = (dict(flatten({name: obj[name] for name in parts & obj.keys()})) for obj in trimmed)
        paths = (path for path in differing_paths(one, other) if not self.ignores(key, path))
        return [path for path in paths if _scrubbed(one.get(path), {}) != _scrubbed(other.get(path), {})]

    def outside_change(self, old: Snapshot, new: Snapshot) -> str:
        """What has changed outside Kubernetes, in more than a time or an ignored field."""
        for before, after in zip_longest(*(sorted(each.outside, key=_birth) for each in (old, new))):
            if before != after and not self.ignores(key := Key((after or before).kind, "", "")):
                if not before or not after or before.alive != after.alive:
                    return f"an outside {key.kind} came or went"
                if paths := self.changed_paths(key, *(dict(each.attributes) for each in (before, after))):
                    return f"an outside {key.kind} changed in {', '.join(paths[:3])}"
        return ""

    def generated_names(self, snapshot: Snapshot) -> dict[str, str]:
        """A placeholder for each name or id that another run would not repeat."""
        names = {
            each.id: f"<{each.kind}>"
            for each in snapshot.outside
            if not each.named and not _SHORT_ID.fullmatch(each.id)
        }
        for key, obj in snapshot.objects.items():
            if prefix := obj["metadata"].get("generateName"):
                names[key.name] = f"{prefix}*"
            elif key.name not in self.fixed_names.get(key.kind, {key.name}):
                names[key.name] = "*"
        return names

    def names_in_writes(self, snapshot: Snapshot) -> dict[str, str]:
        """As `generated_names`, with those of derived objects, which a controller may write to."""
        derived = ((key.name, _without_random_suffix(obj)) for key, obj in snapshot.derived.items())
        return {name: general for name, general in derived if name != general} | self.generated_names(snapshot)

    def state(self, snapshot: Snapshot) -> State:
        names, state = self.generated_names(snapshot), State()
        things: list[tuple[Key, Object]] = [*snapshot.objects.items()]
        things += (
            (Key(each.kind, each.place, f"<{each.kind}>"), dict(each.attributes))
            for each in snapshot.outside
            if each.alive
        )
        things += _held_by_finalizers(snapshot.derived)
        for found, obj in things:
            key = found._replace(name=scrub(found.name, names))
            if not self.ignores(key):
                text = json.dumps(obj)
                mentioned = tuple(each for each in names.items() if json.dumps(each[0])[1:-1] in text)
                state.setdefault(key, []).append(self._fields(key, text, mentioned))
        for group in (each for each in state.values() if len(each) > 1):
            group.sort(key=lambda each: (str(each.get("name")), json.dumps(each, sort_keys=True)))
        return state

    def _normalize(self, key: Key, text: str, mentioned: tuple[tuple[str, str], ...]) -> Fields:
        obj, names, fields = json.loads(text), dict(mentioned), Fields()
        generation = _metadata(obj).get("generation")
        journals.drop_past_sizes(obj)
        if _lacks_pods(key, obj):
            # The rest tells which revisions Kubernetes saw on the way, and a crash can merge several into one.
            obj["status"] = {"observedGeneration": obj.get("status", {}).get("observedGeneration")}
            fields |= {} if self.ignores(key, "status") else {"status": "some Pods are unavailable"}
        for raw_path, value in flatten(obj):
            path = scrub(raw_path, names)
            if not self.ignores(key, path):
                if path.endswith(".observedGeneration"):
                    value = "current" if value == generation else "stale"
                fields[path] = self._masked(key, path, _scrubbed(value, names))
        if unordered := {each.path for each in self.varying if each.key == key and each.only_in_order}:
            pooled = {path: values for path, values in _pooled(fields).items() if path in unordered}
            fields = {path: value for path, value in fields.items() if _any_index(path) not in pooled}
            fields |= {path: [self._masked(key, path, each) for each in values] for path, values in pooled.items()}
        return fields

    def _masked(self, key: Key, path: str, value: Any) -> Any:
        """Any value will do for a field that varies, but it must have one."""
        return "<any>" if Varying(key, path) in self.varying and value != "" else value


def _birth(resource: OutsideResource) -> tuple[float, str]:
    return resource.created, resource.id


def _metadata(obj: Object) -> Object:
    """An outside resource may have none, or use the word for something else."""
    return found if isinstance(found := obj.get("metadata"), dict) else {}


def _without_managed_fields(obj: Object) -> Object:
    return obj | {"metadata": metadata | {"managedFields": []}} if (metadata := _metadata(obj)) else obj


def _held_by_finalizers(objects: Mapping[Key, Object]) -> Iterator[tuple[Key, Object]]:
    for key, obj in objects.items():
        metadata = obj["metadata"]
        if "deletionTimestamp" in metadata and metadata.get("finalizers"):
            held = {"deletionTimestamp": metadata["deletionTimestamp"], "finalizers": sorted(metadata["finalizers"])}
            yield key._replace(name=_without_random_suffix(obj)), {"kind": obj["kind"], "metadata": held}


def _without_random_suffix(obj: Object) -> str:
    """A StatefulSet's Pod has a generateName too, but its ordinal is the same in every run."""
    name: str = obj["metadata"]["name"]
    return _RANDOM_SUFFIX.sub("*", name) if obj["metadata"].get("generateName") else name


def _lacks_pods(key: Key, obj: Object) -> bool:
    match key.kind:
        case "Deployment.apps":
            return bool(obj.get("status", {}).get("unavailableReplicas"))
        case "DaemonSet.apps":
            return bool(obj.get("status", {}).get("numberUnavailable"))
        case "StatefulSet.apps":
            return bool(obj.get("status", {}).get("availableReplicas", 0) < obj["spec"]["replicas"])
    return False


def learn_normalizer(patterns: Sequence[str], first: Sequence[Snapshot], second: Sequence[Snapshot]) -> Normalizer:
    """A normalizer that ignores the names and field values in which two undisturbed runs differ."""
    plain = Normalizer(patterns)
    pairs = [(plain.state(one), plain.state(other)) for one, other in zip(first, second, strict=True)]
    ever = [{key for pair in pairs for key in pair[side]} for side in (0, 1)]
    generated = {key.kind for key in ever[0] - ever[1]} & {key.kind for key in ever[1] - ever[0]}
    normalizer = Normalizer(
        patterns, {kind: {key.name for key in ever[0] & ever[1] if key.kind == kind} for kind in generated}
    )
    # Orders first, since an index means nothing in a list that is reordered at any step.
    for only_in_order in (True, False):
        noise = Noise().union(*map(noise_between, map(normalizer.state, first), map(normalizer.state, second)))
        learned = {each for each in noise if each.only_in_order == only_in_order}
        normalizer = replace(normalizer, varying=normalizer.varying | learned)
    return normalizer


def noise_between(one: State, other: State) -> Noise:
    return frozenset(
        each
        for key in one.keys() & other.keys()
        for a, b in zip(one[key], other[key], strict=False)
        if a != b
        for each in _noise_in(key, a, b)
    )


def _noise_in(key: Key, one: Fields, other: Fields) -> Iterator[Varying]:
    ones, others = _pooled(one), _pooled(other)
    for path in differing_paths(one, other):
        if (pool := _any_index(path)) in ones and ones[pool] == others.get(pool):
            yield Varying(key, pool, only_in_order=True)
        elif _is_noise(path, one.get(path, ""), other.get(path, "")):
            yield Varying(key, path)


def _is_noise(path: str, one: Any, other: Any) -> bool:
    """A field that only one run has, or that tells of progress, shows that a run was cut short or went another way."""
    ones, others = (each if isinstance(each, list) else [each] for each in (one, other))
    is_value = len(ones) == len(others) and all(each != "" and not isinstance(each, bool) for each in ones + others)
    return is_value and not _NEVER_NOISE.fullmatch(path)


def _any_index(path: str) -> str:
    return _INDEX.sub("[*]", path)


def _pooled(fields: Fields) -> dict[str, list[Any]]:
    """For each field of a list's items: the values that they hold, sorted."""
    pools: dict[str, list[Any]] = {}
    for path in filter(_INDEX.search, fields):
        pools.setdefault(_any_index(path), []).append(fields[path])
    return {path: sorted(values, key=json.dumps) for path, values in pools.items()}


def _scrubbed(value: Any, names: Mapping[str, str]) -> Any:
    return scrub(value, names) if isinstance(value, str) else value


def differing_paths(one: Fields, other: Fields) -> list[str]:
    return sorted(path for path in one.keys() | other.keys() if one.get(path) != other.get(path))


def flatten(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from flatten(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            # The order of conditions records which was set first, and means nothing.
            by_type = path.endswith("conditions") and isinstance(item, dict) and "type" in item
            yield from flatten(item, f"{path}[{item['type'] if by_type else index}]")
    else:
        yield path, value
