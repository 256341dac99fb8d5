"""A live object without what came from a secret. Pure.

A field is judged by what the manifest put there, and not by its text: a Service may be called `postgres` although that
is also a user name in a Secret. Only a field that someone else wrote has no known source, so its text is searched.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from controllers.controlplane.expressions.expression import HIDDEN
from reconciler import Object

_MASK = "***"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# The shortest secrets to search for: those that the object was given, and any others.
_SHORTEST_OWN, _SHORTEST_OTHER = 4, 16


def masked(live: Object, written: Object, own: Collection[str], others: Collection[str]) -> Object:
    """`written` is its manifest, with `HIDDEN` where a secret went. `own` are those secrets, and `others` the rest."""
    public = [*texts_in(written), live["metadata"].get("namespace", "")]
    texts = [each for each in own if len(each) >= _SHORTEST_OWN and not any(each in text for text in public)]
    texts += (each for each in others if len(each) >= _SHORTEST_OTHER and each not in own)
    sources = [written]
    if live["kind"] == "Secret":
        sources = [written | {"data": HIDDEN}, {"metadata": {"annotations": {_LAST_APPLIED: HIDDEN}}}]
    result: Object = _masked(live, sources, texts)
    return result


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from texts_in(item)


def _masked(live: Any, written: Sequence[Any], texts: Sequence[str], is_secret: bool = False) -> Any:
    """`written` has all that the manifest has at this place in any item of a list, since admission may reorder them."""
    is_secret = is_secret or any(isinstance(each, str) and HIDDEN in each for each in written)
    if isinstance(live, list):
        items = [item for each in written if isinstance(each, list) for item in each]
        return [_masked(each, items, texts, is_secret) for each in live]
    if isinstance(live, dict):
        maps, result = [each for each in written if isinstance(each, dict)], dict[str, Any]()
        has_secret_keys = is_secret or any(HIDDEN in key for each in maps for key in each)
        for key, value in live.items():
            below = [each[key] for each in maps if key in each]
            if not below and (has_secret_keys or any(text in key for text in texts)):
                result[_MASK] = _MASK
            else:
                result[key] = _masked(value, below, texts, is_secret)
        return result
    if live in written:
        return live
    return _MASK if is_secret or (isinstance(live, str) and any(text in live for text in texts)) else live
