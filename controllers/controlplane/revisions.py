"""What a revision holds, and how it is named and stored. These are stored formats."""

import base64
import gzip
import hashlib
import re
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

import anyio.to_thread
import msgspec
from pydantic import ValidationError

from controllers.controlplane import limits
from controllers.controlplane.api import BlueprintSpec
from controllers.controlplane.blueprint import CompiledBlueprint
from reconciler import Invalid, Object, Waiting

ANNOTATION = "reconciler.dev/revision"
"""On a Blueprint, its newest revision. On a ControlPlane, the one that a rollout has given it."""
APPROVED = "reconciler.dev/approved-revision"
GOOD = "reconciler.dev/good-revision"
GOOD_CONTENT = "reconciler.dev/good-revision-content"
"""A copy of the last good revision while it is not the newest, so that a backup of the Blueprint alone has it."""
FLEET = "reconciler.dev/fleet"
"""`UID/COUNT`: another UID than the Blueprint's shows a restore. The count is of an unfinished rollout's fleet."""
FAILED = "reconciler.dev/failed-revision"
"""`NUMBER/DIGEST CAUSE`, while the newest revision is one whose rollout has failed."""
RETRY = "reconciler.dev/retry-revision"
"""By an administrator: if this is the newest revision, its content is rolled out again as a new one."""
VERSIONS = "reconciler.dev/versions"
"""`NAME=NUMBER/DIGEST` for each version, with spaces between."""
ROLLED_BACK_FROM = "reconciler.dev/rolled-back-from"
"""On a ControlPlane: the failed revision, if a rollback gave it the one that it has."""
LAST_SELECTOR = "reconciler.dev/last-namespace-selector"
SIGNING_KEY = "reconciler.dev/signing-key"
PINNABLE = "reconciler.dev/pinnable"
"""On a BlueprintRevision, by an administrator: any ControlPlane may pin it."""
UNREVISED = ("rollout", "namespaceSelector", "prunePolicy")

# Room for two revisions at the limits, as in a rollout.
_CACHED_BYTES = 2 * (limits.STACK_BYTES + limits.COMPILED_BYTES)
_UNUSED_SECONDS = 300.0

_Get = Callable[[str], Awaitable[Object | None]]


class Revision(NamedTuple):
    """Numbers start again when a Blueprint is recreated, so the digest is part of the identity.

    An edit that has not been stored as a revision has the number 0.
    """

    number: int
    digest: str

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        match = re.fullmatch(r"(\d{1,9})/([0-9a-f]{16})", text or "")
        return cls(int(match[1]), match[2]) if match else None

    @classmethod
    def in_status(cls, status: Object) -> Self | None:
        return cls.parse(f"{status.get('revision')}/{status.get('revisionDigest')}")

    def __str__(self) -> str:
        return f"{self.number}/{self.digest}"

    def is_named_by(self, text: str | None) -> bool:
        """An administrator may write the number alone."""
        return text in (str(self), str(self.number or self))


def candidates(annotations: Mapping[str, str], *ran: Revision | None) -> tuple[Revision, ...]:
    """A ControlPlane is to run the first of these that exists. Only a rollback goes back in numbers."""
    given, failed = (Revision.parse(annotations.get(each)) for each in (ANNOTATION, ROLLED_BACK_FROM))

    def rank(each: Revision) -> tuple[bool, int]:
        return bool(failed and each != given and each.number <= failed.number), -each.number

    return tuple(sorted(filter(None, dict.fromkeys((given, *ran))), key=rank))


def object_name(blueprint: str, number: int) -> str:
    if len(blueprint) > 240:
        blueprint = f"{blueprint[:200].rstrip('.-')}-{hashlib.sha256(blueprint.encode()).hexdigest()[:16]}"
    return f"{blueprint}-{number}"


class Content:
    """The specs of a Blueprint and of those that it includes, by name. Its own is the last."""

    def __init__(self, specs: list[tuple[str, Object]]) -> None:
        self.specs = specs
        self.encoded = msgspec.json.encode(specs, order="deterministic")
        self.digest = hashlib.sha256(self.encoded).hexdigest()[:16]

    @property
    def name(self) -> str:
        return self.specs[-1][0] if self.specs else ""

    @property
    def version(self) -> str | None:
        return self.specs[-1][1].get("version") if self.specs else None

    @classmethod
    async def gather(cls, blueprint: Object, get: _Get) -> Self:
        """From the live Blueprints, which `get` reads by name."""
        specs: dict[str, Object] = {}
        await _visit(blueprint["metadata"]["name"], blueprint["spec"], (), get, specs)
        content = cls(list(specs.items()))
        if len(content.encoded) > limits.STACK_BYTES:
            raise Invalid("spec.include", limits.too_large(content.encoded, limits.STACK_BYTES))
        return content

    @classmethod
    def unpack(cls, revision: Object) -> Self:
        if content := cls.from_packed(revision["spec"]["content"]):
            return content
        raise Invalid("", f"the BlueprintRevision {revision['metadata']['name']} cannot be read")

    @classmethod
    def from_packed(cls, packed: str) -> Self | None:
        with suppress(ValueError, OSError, EOFError, zlib.error):
            return cls(msgspec.json.decode(gzip.decompress(base64.b64decode(packed)), type=list[tuple[str, Object]]))
        return None

    def pack(self) -> str:
        packed = gzip.compress(self.encoded, 6, mtime=0)
        if len(packed) > limits.REVISION_BYTES:
            sizes = f"{len(packed):,} bytes, and the limit is {limits.REVISION_BYTES:,}"
            raise Invalid("spec.include", f"a revision of all this would compress to {sizes}; leave out some CRDs")
        return base64.b64encode(packed).decode()


async def _visit(name: str, spec: Object, above: tuple[str, ...], get: _Get, specs: dict[str, Object]) -> None:
    """Add it to `specs`, after those that it includes."""
    for other in spec.get("include") or ():
        if other in (*above, name):
            raise Invalid("spec.include", f"these form a cycle: {' -> '.join((*above, name, other))}")
        if other in specs:
            continue
        if len(specs) + len(above) >= limits.INCLUDED_BLUEPRINTS:
            raise Invalid("spec.include", f"the limit is {limits.INCLUDED_BLUEPRINTS} Blueprints in all")
        if (found := await get(other)) is None:
            raise Invalid("spec.include", f"there is no Blueprint named {other}")
        if spec.get("batch") and found["spec"].get("batch") not in (None, spec["batch"]):
            raise Waiting(f"waiting for the Blueprint {other} to be of batch {spec['batch']}, as {name} is")
        await _visit(other, found["spec"], (*above, name), get, specs)
    specs[name] = {key: value for key, value in spec.items() if key not in UNREVISED}


class _Cached(NamedTuple):
    blueprint: CompiledBlueprint
    name: str
    size: int
    used_at: float


_compiled = OrderedDict[str, _Cached]()
_compiling = WeakValueDictionary[str, "threading.Lock"]()
_cache_lock = threading.Lock()


async def compiled(digest: str, read: Callable[[], Content]) -> CompiledBlueprint:
    """The ControlPlanes of one revision share it."""
    if found := _cached(digest):
        return found
    # A limiter of its own, since a slow Blueprint must not use up the threads of the others.
    compile_once = partial(_compile_once, digest, read, _compiling.setdefault(digest, threading.Lock()))
    return await anyio.to_thread.run_sync(compile_once, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


def _cached(digest: str) -> CompiledBlueprint | None:
    with _cache_lock:
        if not (found := _compiled.pop(digest, None)):
            return None
        _compiled[digest] = found._replace(used_at=time.monotonic())
        return found.blueprint


def _cache(content: Content, digest: str, blueprint: CompiledBlueprint) -> None:
    """A new revision drops those of its Blueprint that are out of use, except the one that its rollout starts from.

    Those used longest ago, of any Blueprint, are dropped when all pass a size.
    """
    now, size = time.monotonic(), max(len(content.encoded) + blueprint.size, _CACHED_BYTES // 512)
    with _cache_lock:
        for earlier in [key for key, each in _compiled.items() if each.name == content.name][:-1]:
            if now - _compiled[earlier].used_at > _UNUSED_SECONDS:
                del _compiled[earlier]
        _compiled[digest] = _Cached(blueprint, content.name, size, now)
        while sum(each.size for each in _compiled.values()) > _CACHED_BYTES:
            _compiled.popitem(last=False)


def _compile_once(digest: str, read: Callable[[], Content], lock: threading.Lock) -> CompiledBlueprint:
    with lock:
        if found := _cached(digest):
            return found
        content = read()
        try:
            *included, (_, spec) = ((name, BlueprintSpec.model_validate(spec)) for name, spec in content.specs)
        except ValidationError as error:
            fault = error.errors(include_input=False)[0]
            raise Invalid(".".join(map(str, ("spec", *fault["loc"]))), fault["msg"]) from None
        blueprint = CompiledBlueprint(spec, dict(included))
        _cache(content, digest, blueprint)
        return blueprint
