"""What a server-side apply gets wrong in a Pod spec: repeats that kubectl and Helm let through, and an alias."""

import re
from collections.abc import Callable
from typing import Any

from adapters.kubernetes.objects.managed_fields import applied_by, with_value
from adapters.kubernetes.objects.marks import Identity
from reconciler import Object

_TEMPLATE = ("spec", "template", "spec")
_POD_SPEC_AT = {
    "Pod": ("spec",),
    "PodTemplate": ("template", "spec"),
    "CronJob.batch": ("spec", "jobTemplate", *_TEMPLATE),
    **dict.fromkeys(("Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps"), _TEMPLATE),
    **dict.fromkeys(("Job.batch", "ReplicationController"), _TEMPLATE),
}


def at(value: Any, *path: str) -> Object:
    """A malformed manifest reads as empty here, and is left for the server to describe."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def each(parent: Any, key: str) -> list[Object]:
    value = at(parent).get(key)
    return value if isinstance(value, list) and all(isinstance(item, dict) for item in value) else []


def containers(pod: Object) -> list[Object]:
    return [*each(pod, "initContainers"), *each(pod, "containers")]


def merge_repeats(manifest: Object) -> None:
    """Leave one item for each key, such that the Pod behaves as it would with them all."""
    kind = Identity.of(manifest).kind
    if kind not in _POD_SPEC_AT and kind != "ServiceAccount":
        return
    pod = at(manifest, *_POD_SPEC_AT.get(kind, ()))
    _merge(pod, "imagePullSecrets", lambda item: item.get("name"))
    _merge(pod, "hostAliases", lambda item: item.get("ip"))
    _merge(pod, "secrets", lambda item: item.get("name"))
    for container in containers(pod):
        _merge(container, "ports", lambda item: (item.get("containerPort"), item.get("protocol", "TCP")))
        if variables := each(container, "env"):
            container["env"] = _last_wins(variables)


def with_account_alias(body: Object, identity: Identity, live: Object, field_manager: str) -> Object:
    """The server copies `serviceAccountName` and its alias to each other, so changing or dropping one takes both."""
    path = _POD_SPEC_AT.get(identity.kind, ())
    if len(path) < 2 or not (pod := at(body, *path)):
        return body
    names = ("serviceAccountName", "serviceAccount")
    wanted = pod.get(names[0]) or pod.get(names[1]) or ""
    if at(live, *path).get(names[0], "") == wanted:
        return body
    owned = at(applied_by(live, field_manager), *(f"f:{key}" for key in path))
    if not any(f"f:{name}" in owned for name in names):
        return body
    with_both: Object = with_value(body, path, pod | dict.fromkeys(names, wanted))
    return with_both


def _merge(parent: Object, field: str, key_of: Callable[[Object], object]) -> None:
    """Repeats that contradict each other, such as two names for one port, stay for the server to refuse."""
    merged: dict[object, Object] = {}
    for position, item in enumerate(items := each(parent, field)):
        first = merged.setdefault(repr(key_of(item)), item)
        if first is item:
            continue
        if isinstance(first.get("hostnames"), list) and isinstance(item.get("hostnames"), list):
            first["hostnames"] += [name for name in item["hostnames"] if name not in first["hostnames"]]
        elif all(first[name] == item[name] for name in first.keys() & item.keys()):
            first |= item
        else:
            merged[position] = item
    if len(merged) < len(items):
        parent[field] = list(merged.values())


def _last_wins(variables: list[Object]) -> list[Object]:
    """An overridden variable that another reads as `$(NAME)` meanwhile stays, under a name of its own."""
    names, kept = [variable.get("name") for variable in variables], []
    for position, (name, variable) in enumerate(zip(names, variables, strict=True)):
        if name not in names[position + 1 :]:
            kept.append(variable)
            continue
        alias, was_read = f"{name}__{position}", False
        # `$$` is an escaped dollar.
        reference = re.compile(rf"(?<!\$)((?:\$\$)*)\$\({re.escape(str(name))}\)")
        for reader in variables[position + 1 : names.index(name, position + 1) + 1]:
            if isinstance(value := reader.get("value"), str) and reference.search(value):
                reader["value"], was_read = reference.sub(rf"\1$({alias})", value), True
        if was_read:
            kept.append(variable | {"name": alias})
    return kept
