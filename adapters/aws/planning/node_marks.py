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


def managed_keys(marks: NodeMarks) -> str:
    """Label keys, and taints as `KEY:EFFECT`, joined by commas. This is kept on the Node, and is a stored format."""
    return ",".join(sorted([*marks.labels, *(f"{each.key}:{each.effect}" for each in marks.taints)]))


def merged(node: Node, wanted: NodeMarks) -> NodeMarks:
    """All the labels and taints that the Node should have."""
    ours = {*node.managed.split(","), *managed_keys(wanted).split(",")}
    labels = {key: value for key, value in node.marks.labels.items() if key not in ours}
    taints = {each for each in node.marks.taints if f"{each.key}:{each.effect}" not in ours}
    return NodeMarks({**labels, **wanted.labels}, wanted.taints | taints)


def plan_marks(observed: ObservedPool, staying: Sequence[Member], wanted: NodeMarks) -> Iterator[Step]:
    keys, digest = managed_keys(wanted), requests.digest((wanted.labels, sorted(wanted.taints)))
    for node in (each.node for each in staying if each.node):
        if node.managed != keys or merged(node, wanted) != node.marks:
            target = Resource(
                COMPONENT, "Node", node.name, journal_entry=observed.place, digest=digest, data=(node, wanted)
            )
            # With an Event, the engine notices a step that keeps being undone. A new Node's first step needs none.
            event = "NodeLabelled" if node.managed else ""
            yield Step(LABEL, target, "its labels or taints differ from the spec", event=event)
