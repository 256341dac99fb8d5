"""A pool's labels and taints, kept on its Nodes in place. Those that others have set are left alone."""

from collections.abc import Iterator, Sequence

from adapters.aws.planning import requests
from adapters.aws.planning.members import Member
from adapters.aws.state import COMPONENT, Node, NodeMarks, ObservedPool
from reconciler import Resource, Step

LABEL = "label"
POOL_LABEL = "reconciler.dev/nodepool"

_LONGEST_VALUE = 63


def pool_label(name: str) -> dict[str, str]:
    fits = len(name) <= _LONGEST_VALUE
    return {POOL_LABEL: name if fits else f"{name[: _LONGEST_VALUE - 9]}-{requests.digest(name)[:8]}"}


def selector(name: str) -> str:
    return f"{POOL_LABEL}={pool_label(name)[POOL_LABEL]}"


def _by_key(marks: NodeMarks) -> dict[str, str]:
    return {**marks.labels, **{f"{each.key}:{each.effect}": each.value for each in marks.taints}}


def managed_keys(node: Node, wanted: NodeMarks) -> str:
    """Label keys, and taints as `KEY:EFFECT`, joined by commas. This is kept on the Node, and is a stored format.

    One that someone else had already set to the wanted value is left out, so it stays when it leaves the spec.
    """
    present, ours = _by_key(node.marks), node.managed.split(",")
    return ",".join(sorted(key for key, value in _by_key(wanted).items() if key in ours or present.get(key) != value))


def merged(node: Node, wanted: NodeMarks) -> NodeMarks:
    """All the labels and taints that the Node should have."""
    ours = {*node.managed.split(","), *_by_key(wanted)}
    labels = {key: value for key, value in node.marks.labels.items() if key not in ours}
    taints = {each for each in node.marks.taints if f"{each.key}:{each.effect}" not in ours}
    return NodeMarks({**labels, **wanted.labels}, wanted.taints | taints)


def plan_marks(observed: ObservedPool, members: Sequence[Member], wanted: NodeMarks) -> Iterator[Step]:
    digest = requests.digest((wanted.labels, sorted(wanted.taints)))
    for node in (each.node for each in members if each.node):
        if node.managed != managed_keys(node, wanted) or merged(node, wanted) != node.marks:
            target = Resource(
                COMPONENT, "Node", node.name, journal_entry=observed.place, digest=digest, data=(node, wanted)
            )
            # With an Event, the engine notices a step that keeps being undone. A new Node's first step needs none.
            event = "NodeLabelled" if node.managed else ""
            yield Step(LABEL, target, "its labels or taints differ from the spec", event=event)
