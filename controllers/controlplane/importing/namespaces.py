"""Where an imported stack's objects go. Pure."""

import re
from collections.abc import Sequence
from typing import Any

from controllers.controlplane.importing.kinds import Kinds, title
from reconciler import Object

_OWN = "${{ metadata.namespace }}"


def named(manifests: Sequence[Object]) -> list[str]:
    return sorted({str(each["metadata"]["namespace"]) for each in manifests if each["metadata"].get("namespace")})


def need_for_cluster_scope(manifests: Sequence[Object], kinds: Kinds) -> str:
    """Why no ControlPlane could have this stack in its own namespace alone."""
    if wide := [each for each in manifests if kinds.is_cluster_scoped(each)]:
        return f"{title(wide[0])}{f' and {len(wide) - 1} more are' if wide[1:] else ' is'} cluster-scoped"
    return f"it has objects in the namespaces {', '.join(spread)}" if (spread := named(manifests))[1:] else ""


def following(tree: Any, namespace: str, key: str = "") -> Any:
    """An escaped manifest, with each sure mention of the namespace made to follow the ControlPlane."""
    if isinstance(tree, dict):
        # An environment variable says what it holds in its name.
        return {k: following(v, namespace, str(tree.get("name")) if k == "value" else k) for k, v in tree.items()}
    if isinstance(tree, list):
        return [following(item, namespace, key) for item in tree]
    if not isinstance(tree, str):
        return tree
    if tree == namespace and key.lower().endswith(("namespace", "namespaces", "kubernetes.io/metadata.name")):
        return _OWN
    word = re.escape(namespace)
    return re.sub(rf"(?<=\.){word}(?=\.svc\b)|(?<=namespace=){word}(?![\w.-])", _OWN, tree)


def mentions(tree: Any, namespace: str) -> bool:
    """Whether something that reads as an address in the namespace is left, as `db.shop:5432` or `shop/db` does."""
    if isinstance(tree, str):
        word = re.escape(namespace)
        return bool(re.search(rf"\w\.{word}(?![\w.-])|(?:^|[=\s]){word}/\w|(?i:namespace)\W{{1,4}}{word}\b", tree))
    items = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    return any(mentions(item, namespace) for item in items)
