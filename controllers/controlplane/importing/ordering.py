"""From manifests to components, in an order that works for both install and teardown. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from controllers.controlplane.importing.kinds import CRD, Kinds, annotations, group_of, title
from reconciler import Object

Warn = Callable[[str], None]

_FOUNDATION = ("crds", "namespaces")
_CONFIGURATION = {
    *("ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim", "LimitRange", "ResourceQuota", "Service"),
    *("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "PriorityClass", "StorageClass", "NetworkPolicy"),
}
_KEEP_MARKS = {
    "helm.sh/resource-policy": {"keep"},
    "argocd.argoproj.io/sync-options": {"prune=false", "delete=false"},
    "kustomize.toolkit.fluxcd.io/prune": {"disabled"},
}


@dataclass
class Group:
    """A component, before it is escaped and given to a Blueprint."""

    name: str
    manifests: list[Object]
    depends_on: list[str] = field(default_factory=list)


def from_stream(manifests: Sequence[Object], kinds: Kinds, warn: Warn) -> list[Group]:
    """Only what cannot work sooner is made to wait, since every wait is a chance of a deadlock."""
    before, plain, after = _sort_out_hooks(_without_repeats(manifests, warn), warn)
    by_name: defaultdict[str, list[Object]] = defaultdict(list)
    for each in plain:
        by_name[_component_of(each, kinds)].append(each)
    foundation = [Group(name, by_name[name]) for name in _FOUNDATION if by_name[name]]
    first = _chain("pre-install", before, [each.name for each in foundation])
    last_before = [first[-1].name] if first else []
    groups = [*foundation, *first]
    # Configuration need not wait for the namespaces, which are an earlier stage of the same reconcile.
    for name, needs in (
        ("config", last_before),
        ("workloads", [*_FOUNDATION, *last_before, "config"]),
        ("api-services", ["workloads"]),
        ("custom-resources", ["crds", "workloads"]),
    ):
        if by_name[name]:
            groups.append(Group(name, by_name[name], [each.name for each in groups if each.name in needs]))
    awaited = [each.name for each in groups if each.name in (*_FOUNDATION, *last_before, "config", "workloads")]
    return groups + _chain("post-install", after, awaited)


def from_folders(folders: Mapping[str, Sequence[Object]], warn: Warn) -> list[Group]:
    parts = {name: _sort_out_hooks(manifests, warn) for name, manifests in folders.items()}
    first = _chain("pre-install", [each for before, _, _ in parts.values() for each in before], [])
    groups = [Group(name, plain, [each.name for each in first[-1:]]) for name, (_, plain, _) in parts.items() if plain]
    last = _chain(
        "post-install", [each for _, _, after in parts.values() for each in after], [each.name for each in groups]
    )
    return [*first, *groups, *last]


def _component_of(manifest: Object, kinds: Kinds) -> str:
    if kinds.is_defined_here(manifest):
        # Their finalizers need the workloads to outlive them. But it is workloads that wait for certificates.
        return "workloads" if group_of(manifest) == "cert-manager.io" else "custom-resources"
    special = {CRD: "crds", "Namespace": "namespaces", "APIService": "api-services"}
    return special.get(manifest["kind"], "config" if manifest["kind"] in _CONFIGURATION else "workloads")


def _without_repeats(manifests: Iterable[Object], warn: Warn) -> list[Object]:
    """A chart may have a hook that makes an object early, and the same object again to keep."""
    unique: dict[tuple[str, str, object, str], Object] = {}
    for each in manifests:
        key = group_of(each), each["kind"], each["metadata"].get("namespace") or "", each["metadata"]["name"]
        first = unique.setdefault(key, each)
        if first == each:
            continue
        warn(f"{title(each)} is there twice; only one is kept")
        early = next((one for one in (first, each) if "pre-install" in _hooks(one)), None)
        kept = min((each, first), key=lambda one: (bool(_hooks(one)), "post-install" not in _hooks(one)))
        timing = {k: v for k, v in annotations(early).items() if k.startswith("helm.sh/hook")} if early else {}
        unique[key] = _annotated(kept, timing) if timing and not _hooks(kept) else early or kept
    return list(unique.values())


def _sort_out_hooks(manifests: Iterable[Object], warn: Warn) -> tuple[list[Object], list[Object], list[Object]]:
    """What comes before, with, and after the stack itself."""
    before, plain, after = list[Object](), list[Object](), list[Object]()
    for each in manifests:
        if _is_marked_to_stay(each):
            each = _annotated(each, {"reconciler.dev/prune": "disabled"})
        hooks = _hooks(each)
        is_foundation = each["kind"] in (CRD, "Namespace") and hooks & {"pre-install", "post-install", "crd-install"}
        if not hooks or is_foundation:
            plain.append(each)
        elif "pre-install" in hooks:
            before.append(each)
        elif "post-install" in hooks:
            after.append(each)
        else:
            warn(f"{title(each)} is left out: it is a {', '.join(sorted(hooks))} hook, and does not run at install")
    return before, plain, after


def _is_marked_to_stay(manifest: Object) -> bool:
    """By the tool that has been applying it."""
    return any(
        marks.intersection(str(annotations(manifest).get(name, "")).lower().replace(",", " ").split())
        for name, marks in _KEEP_MARKS.items()
    )


def _chain(name: str, hooks: Sequence[Object], depends_on: list[str]) -> list[Group]:
    groups: list[Group] = []
    for number, manifests in enumerate(_turns(hooks), 1):
        groups.append(Group(f"{name}-{number}" if number > 1 else name, manifests, depends_on))
        depends_on = [groups[-1].name]
    return groups


def _turns(hooks: Sequence[Object]) -> Iterator[list[Object]]:
    """Helm takes hooks by weight, and waits for each Job or Pod to end before it goes on."""
    turn: list[Object] = []
    for each in sorted(hooks, key=lambda each: (_weight(each), _runs(each), each["metadata"]["name"])):
        turn.append(each)
        if _runs(each):
            yield turn
            turn = []
    if turn:
        yield turn


def _hooks(manifest: Object) -> set[str]:
    return set(str(annotations(manifest).get("helm.sh/hook") or "").replace(",", " ").split())


def _runs(manifest: Object) -> bool:
    return manifest["kind"] in ("Job", "Pod")


def _weight(manifest: Object) -> int:
    with suppress(ValueError):
        return int(str(annotations(manifest).get("helm.sh/hook-weight", 0)))
    return 0


def _annotated(manifest: Object, further: Object) -> Object:
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations(manifest) | further}}
