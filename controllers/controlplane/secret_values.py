"""The answers to `generated` and `secret`, for one reconcile of one ControlPlane.

Generated values are kept in one Secret, under the generate-once annotation. A value is used only once it has been
read back from there, so a kill cannot leave an object with a value that the store never got.
"""

import base64
import re
import secrets
import string
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio.from_thread

from controllers.controlplane import limits, masking, recovery
from controllers.controlplane.api import ControlPlane
from controllers.controlplane.expressions.expression import ExpressionError
from controllers.controlplane.expressions.worker import GENERATED, Call
from reconciler import Context, Forbidden, Object, TerminalError, Waiting

COMPONENT = "reconciler.generated"

_ALPHABET = string.ascii_letters + string.digits
_MOST_PROPOSED = 20_000

_proposed = OrderedDict[tuple[str, str, str, int], str]()
"""Values that are not stored yet. A chart is rendered with them first, and helm would run again if they changed."""
_proposed_lock = threading.Lock()


class Secrets:
    """Call it from a render's thread."""

    def __init__(self, plane: ControlPlane) -> None:
        self._namespace, self._uid = plane.metadata.namespace, plane.metadata.uid
        self._identity = f"ControlPlane.reconciler.dev/{self._namespace}/{plane.metadata.name}"
        self._name = f"{plane.metadata.name[:240].rstrip('.-')}-generated"
        self._unstored: dict[str, str] = {}
        self._stored: tuple[weakref.ref[Context], dict[str, str]] | None = None
        """The reference is weak, since a context leads back here through its reconcile."""
        self.misses = 0
        """How many calls have been answered with a value that is not stored yet."""
        self.drafts: list[Object] = []
        """The manifests that were rendered with such values."""

    def answer(self, context: Context, call: Call, path: str) -> str:
        function, name, second = call
        if function == GENERATED:
            value = self._generated(context, name, int(second), path)
        else:
            value = self._secret(context, name, str(second), path)
        self.conceal(context, value)
        return value

    def conceal(self, context: Context, value: Any) -> None:
        for text in masking.texts_in(value):
            context.conceal(text)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """A chart that has not rendered has no drafts to find a live value by, so its new values are not stored."""
        before = dict(self._unstored)
        try:
            yield
        except BaseException:
            self._unstored = before
            raise

    def add_drafts(self, manifests: list[Object]) -> None:
        """Those of a chart's objects that hold a value which is not stored yet."""
        self.drafts += (each for each in manifests if recovery.holds_any(each, self._unstored.values()))

    def store(self, context: Context) -> list[Object]:
        """With every value that it has ever had, wanted or not."""
        stored = self.stored(context)
        if self._unstored.keys() - stored.keys():
            self._take_live_values(context)
        new = {name: value for name, value in self._unstored.items() if name not in stored}
        metadata = {"name": self._name, "annotations": {"reconciler.dev/generate-once": ",".join(sorted(stored | new))}}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": stored, "stringData": new}
        return [secret] if stored or new else []

    def stored(self, context: Context) -> dict[str, str]:
        """It is read once for each context, since every call of `generated` needs it."""
        if not self._stored or self._stored[0]() is not context:
            live = context.resource("v1/Secret", self._name, self._namespace) or {}
            self._stored = weakref.ref(context), {name: value for name, value in live.get("data", {}).items() if value}
        return self._stored[1]

    def _take_live_values(self, context: Context) -> None:
        """A value that is in use already, in an object that is to be adopted or was kept, is not made anew."""
        store = anyio.from_thread.run(context.get, "v1/Secret", self._name) or {}
        stand_ins = {name: each for name, each in self._unstored.items() if name not in store.get("data", ())}
        drafts, self.drafts = self.drafts, []
        found = [(live, recovery.pairs(each, live)) for each in drafts if (live := self._in_the_way(context, each))]
        values = recovery.recovered(stand_ins, [pair for _, pairs in found for pair in pairs])
        for live, pairs in found if not store and stand_ins.keys() - values.keys() else ():
            differs = any(recovery.substituted(text, stand_ins, values) != now for text, now in pairs)
            if differs and live["kind"] == "Secret" and _marked_for(live) == self._identity:
                raise TerminalError(
                    f"the kept Secret {live['metadata']['name']} would be overwritten, since the Secret {self._name} "
                    f"is gone. Restore that, with the keys {', '.join(sorted(stand_ins))}, or delete the kept one"
                )
        self.conceal(context, values)
        self._unstored |= values

    def _in_the_way(self, context: Context, draft: Object) -> Object | None:
        """The object that has the draft's name, unless it is this ControlPlane's already, or another owner's."""
        kind, metadata = f"{draft['apiVersion']}/{draft['kind']}", draft["metadata"]
        address, live = (kind, str(metadata.get("name")), self._namespace), None
        if metadata.get("namespace", self._namespace) == self._namespace and not context.resource(*address):
            # The draft's own component reports these.
            with suppress(Forbidden, ValueError):
                live = anyio.from_thread.run(context.get, *address)
        is_near = live and live["metadata"].get("namespace", "") in (self._namespace, "")
        return live if live and is_near and _marked_for(live) in ("", self._identity) else None

    def _generated(self, context: Context, name: str, length: int, path: str) -> str:
        if not re.fullmatch(r"[\w-][\w.-]{0,62}", name, re.ASCII) or not 0 < length <= limits.GENERATED_LENGTH:
            shape = "a name of up to 63 letters, digits, '-', '_' and '.'"
            raise ExpressionError(path, f"generated takes {shape}, and a length from 1 to {limits.GENERATED_LENGTH}")
        key = self._identity, self._uid, name, length
        if name in (stored := self.stored(context)):
            with _proposed_lock:
                _proposed.pop(key, None)
            return _text(stored[name], f"the generated {name}", path)
        is_near_limit = len(stored) + len(self._unstored) >= limits.GENERATED_VALUES
        if is_near_limit and len({*stored, *self._unstored, name}) > limits.GENERATED_VALUES:
            raise ExpressionError(path, f"a ControlPlane may have {limits.GENERATED_VALUES:,} generated values")
        self.misses += 1
        with _proposed_lock:
            value = _proposed[key] = _proposed.get(key) or "".join(secrets.choice(_ALPHABET) for _ in range(length))
            if len(_proposed) > _MOST_PROPOSED:
                _proposed.popitem(last=False)
        return self._unstored.setdefault(name, value)

    def _secret(self, context: Context, name: str, key: str, path: str) -> str:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", name):
            raise ExpressionError(path, "the first argument of secret must be the name of a Secret in this namespace")
        found = anyio.from_thread.run(context.get, "v1/Secret", name)
        if found is None or key not in found.get("data", ()):
            raise Waiting(f"waiting for {f'the key {key} in ' if found else ''}the Secret {name}")
        return _text(found["data"][key], f"the key {key} of the Secret {name}", path)


def _marked_for(obj: Object) -> str:
    return str((obj["metadata"].get("annotations") or {}).get("reconciler.dev/owned-by", ""))


def _text(encoded: str, what: str, path: str) -> str:
    text = base64.b64decode(encoded).decode(errors="replace")
    if "\0" in text or "\ufffd" in text:
        raise ExpressionError(path, f"{what} is not text; have the Pod mount that Secret instead")
    return text
