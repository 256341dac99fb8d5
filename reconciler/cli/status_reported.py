"""What the operator has reported on an owner, as the JSON that `status` prints when it cannot look for itself. Pure.

The operator has masked these messages already.
"""

from collections.abc import Iterator, Sequence

from reconciler.api.conditions import PAUSED, READY
from reconciler.api.errors import ReconcileError, Waiting
from reconciler.api.resource import Column
from reconciler.cli.plan_report import reference
from reconciler.kube.kinds import Object
from reconciler.loop.owner import StoredOwner
from reconciler.loop.status import ROLLOUT_COMPLETE


def operators_report(owner: StoredOwner, why: str, events: Sequence[Object], columns: Sequence[Column]) -> Object:
    """`events` are the operator's. They are all that it reports on an owner of someone else's kind."""
    reported = conditions(owner.status, owner.generation)
    ready = reported.get(READY)
    state, message = _from_events(events) if owner.serving.existing else _from_conditions(owner, reported)
    return {
        **reference(owner.kind, owner.key),
        "state": state,
        "message": message,
        "source": "operator",
        "cannotLook": why,
        "reported": as_reported(ready),
        **({"reportsInEvents": True} if owner.serving.existing else {}),
        "conditions": list(reported.values()),
        "figures": _figures(owner.status, columns),
        "components": [_component(each, owner.generation) for each in owner.status.get("components") or ()],
    }


def _figures(status: Object, columns: Sequence[Column]) -> dict[str, int]:
    """The numbers in status that `kubectl get` shows, by their columns' names."""
    found = {each.name: status.get(each.json_path.removeprefix(".status.")) for each in columns}
    return {name: value for name, value in found.items() if type(value) is int}


def conditions(holder: Object, generation: int) -> dict[str, Object]:
    """Those of a status or of a component, by type."""
    return {
        each.get("type", ""): {
            **{field: each.get(field, "") for field in ("type", "status", "reason", "message")},
            "current": each.get("observedGeneration") == generation,
        }
        for each in holder.get("conditions") or ()
    }


def as_reported(ready: Object | None) -> Object | None:
    return ready and {"ready": ready["status"] == "True", **{k: ready[k] for k in ("reason", "message", "current")}}


def state_of(condition: Object) -> str:
    if condition["status"] == "True":
        return "ready"
    return "error" if condition["reason"] in _failure_reasons(ReconcileError) else "waiting"


def _failure_reasons(error: type[ReconcileError]) -> Iterator[str]:
    """Status does not say whether a reason is a failure's, but this process has the operator's classes of errors."""
    if error is not Waiting:
        yield error.condition_reason
        for subclass in error.__subclasses__():
            yield from _failure_reasons(subclass)


def _from_conditions(owner: StoredOwner, reported: dict[str, Object]) -> tuple[str, str]:
    ready = reported.get(READY)
    if not ready or not ready["current"] or (owner.deleting and ready["status"] == "True"):
        state, message = "waiting", f"waiting for the operator{' to see the latest edit' if ready else ''}"
    else:
        state, message = state_of(ready), ready["message"] or ("" if ready["status"] == "True" else ready["reason"])
    if owner.deleting:
        return state, f"being deleted: {message}"
    is_paused = reported.get(PAUSED, {}).get("status") == "True"
    return state, ": ".join(filter(None, ("paused" if is_paused else "", message)))


def _from_events(events: Sequence[Object]) -> tuple[str, str]:
    # Times are whole seconds, and within one a failure comes before the success that ends it.
    latest = max(events, key=lambda each: (each.get("lastTimestamp") or "", each.get("reason") == READY), default=None)
    if latest is None:
        return "unknown", "the operator reports on it only in Events, and there is none that you may read"
    # Events can be dropped, so none proves that the owner is ready.
    is_failure = latest.get("type") == "Warning" and latest.get("reason", "") in _failure_reasons(ReconcileError)
    return "error" if is_failure else "unknown", f"its latest Event is {latest.get('reason')}: {latest.get('message')}"


def _component(entry: Object, generation: int) -> Object:
    blank = {"status": "Unknown", "reason": "", "message": "", "current": False}
    rollout = conditions(entry, generation).get(ROLLOUT_COMPLETE, blank)
    state = state_of(rollout) if rollout["current"] else "unknown"
    # Status judges a component as a whole, and only names its resources.
    node = {"exists": True, "state": "ready" if state == "ready" else "unknown", "summary": "", "message": ""}
    notes = ["" if rollout["current"] else "as of an earlier spec"]
    notes += [f"{omitted} more resources are not listed"] if (omitted := entry.get("omittedResources")) else []
    return {
        "name": entry.get("name", ""),
        "state": state,
        "reason": rollout["reason"],
        "summary": "; ".join(filter(None, notes)),
        "message": rollout["message"],
        "resources": [
            {**{field: each.get(field, "") for field in ("kind", "namespace", "name")}, **node, "resources": []}
            for each in entry.get("resources") or ()
        ],
    }
