"""What every tenant would share, if each were given a copy of one printed stack. Pure.

Nothing here is rewritten: text cannot tell which of its words came from the namespace, or which bytes from `randAlpha`.
"""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from controllers.controlplane.importing.kinds import group_of, title
from controllers.controlplane.importing.namespaces import Path, keys, meaning, names_of, texts
from reconciler import KindName, Object

_API_SERVER = re.compile(r"(?<![\w.-])kubernetes\.default\b")
_LABELS = {"labels", "matchLabels", "selector"}


def secret_values(manifests: Sequence[Object]) -> Iterator[str]:
    """The fields, and never what they hold."""
    for secret in (each for each in manifests if (group_of(each), each["kind"]) == ("", "Secret")):
        for field in ("data", "stringData"):
            values = secret.get(field)
            for key, value in values.items() if isinstance(values, dict) else ():
                if value not in (None, ""):
                    yield _field(secret, (field, key))


def mentions(manifests: Sequence[Object], namespace: str) -> Iterator[str]:
    """The fields whose text refers to the namespace. Give it manifests whose namespace fields follow already."""
    reference = _reference(namespace, names_of(manifests, "Service"))
    after_keyword = re.compile(rf"(?i:namespaces?|\bns|(?<!\S)-n)\W{{1,6}}(?:[\w-]+, ?){{0,20}}{_word(namespace)}")
    bare = re.compile(_word(namespace))
    # In a namespace that is called after the application, the word alone means nothing.
    is_telling = namespace != "default" and not any(
        namespace in re.split(r"[^a-z0-9-]+", text) or f"-{namespace}-" in f"-{text}-"
        for manifest in manifests
        for path, text in texts(manifest)
        if _is_name(path)
    )
    for manifest in manifests:
        for path, text in texts(manifest):
            if path[-1] == "image":
                continue
            text = _API_SERVER.sub("", _decoded(text) if path[0] == "binaryData" else text)
            if namespace in text and (
                reference.search(text)
                or after_keyword.search(f"{_lead_in(manifest, path)} {text}")
                or (bare.search(text) and (is_telling or "namespaceSelector" in path))
            ):
                yield _field(manifest, path)
        for path, key in keys(manifest):
            text = _API_SERVER.sub("", key)
            if _LABELS.intersection(path) or "annotations" in path:
                # In `acme/tier`, the prefix says whose label it is.
                text = text.removeprefix(f"{namespace}/")
            if namespace in text and (
                reference.search(text)
                or after_keyword.search(text)
                or (key == namespace and path[1:] and str(path[-2]).lower().endswith("namespaces"))
                or (bare.search(text) and is_telling and _may_be_chosen(manifest, path))
            ):
                yield _field(manifest, path)


def _word(namespace: str) -> str:
    """On its own, and not as a part of `acme-web` or `acme.com`."""
    return rf"(?<![\w-]){re.escape(namespace)}(?![\w-]|\.\w)"


def _reference(namespace: str, services: Sequence[str]) -> re.Pattern[str]:
    name, word = re.escape(namespace), _word(namespace)
    forms = [
        rf"(?<![\w-]){name}\.(?:svc|pod)\b",
        rf"\.{name}:[\d$]",
        rf"(?://|@)[\w.-]{{1,253}}\.{word}",
        *(rf"(?<![\w-]){re.escape(service)}\.{word}" for service in services),
        rf"serviceaccounts?:{word}",
        # NAMESPACE/NAME, and not a path or an image.
        rf"(?<![\w./-]){name}/[a-z0-9][a-z0-9.-]*(?![\w.:@/-])",
    ]
    return re.compile("|".join(forms if namespace == "default" else [*forms, rf"^[a-z0-9.-]+\.{name}$"]))


def _is_name(path: Path) -> bool:
    return path[-1] in ("name", "image") or (bool(_LABELS.intersection(path)) and "namespaceSelector" not in path)


def _may_be_chosen(manifest: Object, path: Path) -> bool:
    """Whether a key may be the author's own word, and not the name of a field, such as `data` or `storage`."""
    if not KindName.of(manifest).is_custom:
        return len(path) == 2 and path[0] in ("data", "stringData", "binaryData")
    return len(path) > 2 and path[0] != "metadata" and not _is_name(path)


def _lead_in(manifest: Object, path: Path) -> str:
    """What says what a text is for: its key, or the argument before it."""
    parent: Any = manifest
    for key in path[:-1]:
        parent = parent[key]
    if isinstance(last := path[-1], str):
        return meaning(parent, last)
    return str(parent[last - 1] if last else path[-2])


def _decoded(text: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(text).decode(errors="replace")
    return text


def _field(manifest: Object, path: Path) -> str:
    steps = (f".{key}" if re.fullmatch(r"[A-Za-z_][\w-]*", str(key)) else f"[{json.dumps(key)}]" for key in path)
    return f"{''.join(steps).removeprefix('.')} of {title(manifest)}"
