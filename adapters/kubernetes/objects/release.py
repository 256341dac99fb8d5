"""A release: one chart as it was rendered for one owner. Its Secret and its notes are stored formats.

The Secret spares a restart from running helm, holds the generated values before their first use, and gives a teardown
its hooks. A tenant may be able to write Secrets, so its manifests count only if the journal has its seal.
"""

import base64
import enum
import hashlib
import lzma
from contextlib import suppress
from typing import Annotated, Self

import msgspec

from adapters.kubernetes.objects import marks
from reconciler import Note, Object, TerminalError

INSTALL, UPGRADE, ROLLBACK, DELETE = "install", "upgrade", "rollback", "delete"
INSTALLED, UPGRADED = "installed", "upgraded"
"""In place of an event whose hooks have been run already, by Helm or for an earlier release."""
HELM = "helm"
DELETE_POLICY = "helm.sh/hook-delete-policy"
BEFORE_CREATION, ON_SUCCESS, ON_FAILURE = "before-hook-creation", "hook-succeeded", "hook-failed"
TYPE = "reconciler.dev/chart"

_PREFIX, _KEY = "reconciler.chart.", "release"
_MOST_STORED, _MOST_UNPACKED = 1_000_000, 64 << 20


class Phase(enum.IntEnum):
    PRE_HOOKS = 0
    APPLYING = 1
    POST_HOOKS = 2
    DEPLOYED = 3
    PRE_DELETE_HOOKS = 4
    POST_DELETE_HOOKS = 5


class Progress(Note, frozen=True):
    """Which release is the latest, and how far it has come. Its hooks may be gone, so this could not be observed."""

    formats = (
        "release {name} {number} {phase} {hooks_done} {pre}/{post} {chart}/{inputs} {former_chart}/{former_inputs} "
        "{generated}",
    )
    identified_by = ("name",)

    name: str
    number: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
    phase: Annotated[int, msgspec.Meta(ge=0, le=5)]
    hooks_done: Annotated[int, msgspec.Meta(ge=0)]
    """In this phase."""
    pre: str
    post: str
    """The events of its hooks. They differ after an install that never finished."""
    chart: str
    inputs: str
    """Digests: of the chart, and of that with the values."""
    former_chart: str = "-"
    former_inputs: str = "-"
    """What a rollback would return to. The inputs are `helm` if the release before was Helm's own."""
    generated: str = "-"
    """If a Secret has had a generated value: a digest of the owner's `regenerate` annotation at the time."""

    @property
    def is_taking_over(self) -> bool:
        return self.former_inputs == HELM and self.phase <= Phase.APPLYING

    def at(self, phase: int, hooks_done: int = 0) -> Self:
        return msgspec.structs.replace(self, phase=int(phase), hooks_done=hooks_done)


class HookFailed(Note, frozen=True):
    """A hook that is deleted when it fails has failed, and is not to run again."""

    formats = ("hook-failed {attempt} {cause:...}",)
    attempt: str
    cause: str


class Hook(msgspec.Struct, frozen=True):
    events: list[str]
    policies: list[str]
    manifest: Object


class Generated(msgspec.Struct, frozen=True, array_like=True):
    """A value that the chart has made at random."""

    place: str
    """The object and the field."""
    label: str
    """The text before it in that field."""
    value: str


class Release(msgspec.Struct, frozen=True, kw_only=True):
    start: Progress
    kubernetes: str
    objects: list[Object]
    hooks: list[Hook]
    """In the order in which they run."""
    previous: list[Object]
    """The objects that are wanted until the first hooks have succeeded."""
    generated: list[Generated]

    def hooks_for(self, event: str) -> list[Hook]:
        return [each for each in self.hooks if event in each.events]

    @property
    def has_delete_hooks(self) -> bool:
        return bool(self.hooks_for("pre-delete") or self.hooks_for("post-delete"))

    def _pack(self) -> str:
        encoded = msgspec.json.encode(self)
        # With a window this wide, the previous objects take next to no room.
        window = {"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": max(len(encoded), 4096)}
        packed = lzma.compress(encoded, filters=[window])
        if len(packed) > _MOST_STORED:
            sizes = f"{len(packed):,} bytes, and the limit is {_MOST_STORED:,}"
            raise TerminalError(f"the chart's output compresses to {sizes}; install its CRDs apart from it")
        return base64.b64encode(packed).decode()

    def as_secret(self, namespace: str, live: Object | None = None) -> Object:
        """With the `live` Secret that it was read from, it need not be compressed again."""
        metadata: Object = {"name": secret_name(self.start.name), "namespace": namespace}
        if self.start.generated != "-":
            metadata["annotations"] = {marks.GENERATED: "true"}
        data = {_KEY: _packed(live) if live else self._pack()}
        return {"apiVersion": "v1", "kind": "Secret", "type": TYPE, "metadata": metadata, "data": data}

    @classmethod
    def in_secret(cls, secret: Object) -> Self | None:
        with suppress(ValueError, lzma.LZMAError, RecursionError):
            unpacker = lzma.LZMADecompressor(memlimit=2 * _MOST_UNPACKED)
            return msgspec.json.decode(unpacker.decompress(base64.b64decode(_packed(secret)), _MOST_UNPACKED), type=cls)
        return None


def secret_name(release_name: str) -> str:
    return _PREFIX + release_name


def name_in(secret_name: str) -> str:
    return secret_name.removeprefix(_PREFIX)


def is_release(obj: Object) -> bool:
    return obj["kind"] == "Secret" and obj.get("type") == TYPE


def seal_of(secret: Object) -> str:
    return hashlib.sha256(_packed(secret).encode()).hexdigest()[:32]


def _packed(secret: Object) -> str:
    return str((secret.get("data") or {}).get(_KEY, ""))
