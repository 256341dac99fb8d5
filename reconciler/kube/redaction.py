"""Keeps secret values out of text that we did not write ourselves, such as an exception's or the server's."""

import base64
import binascii
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from yarl import URL

from reconciler.kube.kinds import Object

# Masking shorter values would garble the message, and so give them away.
_SHORTEST, _USUAL_MESSAGE = 4, 1024
_MOST_CHARACTERS = 4 << 20
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{6,}={0,2}")
_PERCENT_ENCODED = re.compile(r"[\w.~%+/-]+")
_SECRETS, _PLAIN = (Secret, SecretStr, SecretBytes), (str, int, type(None))
_CONTAINERS = (dict, list, tuple, set, frozenset, BaseModel)
_GO_JSON = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}


class Redactor:
    """Collects the secrets that some code has seen. Most of the work is left until there is a message to mask."""

    def __init__(self, *, bounded: bool = False) -> None:
        """One that lives for long is `bounded`, and then forgets the values that it has not seen for longest."""
        self._bounded, self._size = bounded, 0
        self.sightings = 0
        """How often it has been shown a secret, new or not."""
        self._values: dict[str, bool] = {}
        """Whether each is base64."""
        self._forms: list[str] | None = []
        self._longest = 0
        """The length of the longest message that those forms are enough for."""
        self._last: tuple[list[str] | None, str, str] = (None, "", "")
        """The forms, a message, and what they made of it. A thousand steps may give one reason."""

    def copy(self) -> "Redactor":
        other = Redactor(bounded=True)
        other._values, other._size = dict(self._values), self._size
        other._forms, other._longest = self._forms, self._longest
        return other

    def except_for(self, public: str) -> "Redactor":
        """A copy without the values that are part of this text."""
        other = Redactor()
        for value, is_encoded in [*self._values.items()]:
            if not any(text in public for text in _texts_of(value, is_encoded)):
                other._add(value, is_encoded=is_encoded)
        return other

    def conceal(self, value: str) -> None:
        self._add(value, is_encoded=False)

    def notice(self, obj: Object) -> None:
        """Conceal the object's values, if it is a Secret."""
        for field in ("data", "stringData") if obj.get("kind") == "Secret" else ():
            values = obj.get(field)
            for value in values.values() if isinstance(values, dict) else ():
                self._add(str(value), is_encoded=field == "data")

    def notice_fields(self, value: object) -> None:
        """Conceal each `SecretStr`, and the like, at any depth of a model."""
        if isinstance(value, _SECRETS):
            plain = value.get_secret_value()
            self.conceal(plain.decode(errors="replace") if isinstance(plain, bytes) else str(plain))
        elif isinstance(value, _CONTAINERS):
            fields = vars(value) if isinstance(value, BaseModel) else value
            for each in fields.values() if isinstance(fields, dict) else fields:
                if not isinstance(each, _PLAIN):
                    self.notice_fields(each)

    def mask(self, text: str) -> str:
        """The result can also be stored, which text with a lone surrogate cannot."""
        if text and (self._forms is None or len(text) > self._longest):
            # A value of many kilobytes has many long forms, and a short message can hold none of them.
            self._longest = max(2 * len(text), _USUAL_MESSAGE)
            values = [each for each in [*self._values.items()] if len(each[0].strip()) <= 2 * self._longest]
            texts = (text for pair in values for text in _texts_of(*pair))
            forms = {form for each in texts for form in _forms_of(each) if len(form) >= _SHORTEST}
            self._forms = sorted(forms, key=len, reverse=True)
        text = self._mask_forms(text, self._forms) if text and self._forms else text
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()

    def _mask_forms(self, text: str, forms: list[str]) -> str:
        used, given, masked = self._last
        if used is not forms or given != text:
            masked = text
            for form in forms:
                masked = masked.replace(form, "***")
            masked = self._mask_encoded(masked)
            self._last = forms, text, masked
        return masked

    def _mask_encoded(self, text: str) -> str:
        """A secret may have been encoded together with other text, as in `Basic dXNlcjpwYXNz`, or for a URL."""

        def hides_a_secret(decoded: str) -> bool:
            return any(form in decoded for form in self._forms or ())

        for pattern, decode in ((_BASE64, _from_base64), (_PERCENT_ENCODED, _from_percents)):
            decoded = {run: decode(run) for run in pattern.findall(text)}
            if hides_a_secret("\n".join(decoded.values())):
                for run in sorted((run for run in decoded if hides_a_secret(decoded[run])), key=len, reverse=True):
                    text = text.replace(run, "***")
        return text

    def _add(self, value: str, *, is_encoded: bool) -> None:
        self.sightings += 1
        was_encoded = self._values.pop(value, None)
        self._values[value] = is_encoded or bool(was_encoded)
        if was_encoded != self._values[value]:
            self._forms, self._size = None, self._size + (len(value) if was_encoded is None else 0)
            while self._bounded and self._size > _MOST_CHARACTERS and len(self._values) > 1:
                self._size -= len(oldest := next(iter(self._values)))
                del self._values[oldest]


ACTIVE: ContextVar[Redactor | None] = ContextVar("redactor", default=None)
"""That of the author's function which is running. The client shows it each Secret, and logs are masked by it."""


def notice(obj: Object) -> Object:
    if redactor := ACTIVE.get():
        redactor.notice(obj)
    return obj


def _texts_of(value: str, is_encoded: bool) -> Iterator[str]:
    yield value
    with suppress(binascii.Error, ValueError):
        if is_encoded:
            yield base64.b64decode(value, validate=True).decode(errors="replace")


def _forms_of(value: str) -> set[str]:
    """A message that quotes a value is often quoted again, as when the server's answer ends up in an exception."""
    once = _quoted(value)
    twice = {form for each in once for form in _quoted(each)}
    return {value, value.strip(), base64.b64encode(value.encode(errors="replace")).decode(), *once, *twice}


def _quoted(value: str) -> set[str]:
    """As Python, JSON, Go's JSON, Go's `%q` and URLs write it."""
    as_json = json.dumps(value, ensure_ascii=False)[1:-1]
    encoded = value.encode(errors="replace")
    return {
        repr(value)[1:-1],
        repr(encoded)[2:-1],
        json.dumps(value)[1:-1],
        as_json,
        as_json.translate(_GO_JSON),
        repr(value + '"')[1:-2].replace("\\'", "'").replace('"', '\\"'),
        quote(encoded, safe=""),
        quote(encoded),
        quote_plus(encoded),
        URL.build(query={"": encoded.decode()}).raw_query_string[1:],
    }


def _from_base64(run: str) -> str:
    """From each of the four places at which it may begin, since what comes before it can look like base64 too."""
    tails = (run.rstrip("=")[start:] for start in range(4))
    decoded = (base64.urlsafe_b64decode(each + "A" * (-len(each) % 4)) for each in tails)
    return b"\n".join(decoded).decode(errors="replace")


def _from_percents(run: str) -> str:
    return f"{unquote(run)}\n{unquote_plus(run)}" if "%" in run or "+" in run else ""
