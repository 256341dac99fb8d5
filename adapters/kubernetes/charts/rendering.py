"""A chart's manifests for one release, with their random parts found.

Results are remembered for a while, since a release may wait long for a dependency or an approval before it is stored.
"""

import re
import tempfile
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio.to_thread
import msgspec

from adapters.kubernetes.charts import helm, randomness, refusals
from adapters.kubernetes.charts.chart import Chart
from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.release import BEFORE_CREATION, DELETE_POLICY, Hook
from reconciler import FileError, Object, ReconcileError, TerminalError, parse_manifests

HOOK = "helm.sh/hook"
IN_CRDS = "reconciler.dev/from-crds-folder"

_SOURCE = re.compile(rb"^---\n# Source: (.*)\n", re.MULTILINE)
_CRDS_FOLDER = re.compile(r"[^/]+/(charts/[^/]+/)*crds/")
_MOST_REMEMBERED, _RETRY_KILLED_AFTER = 32 << 20, 300.0


class Request(NamedTuple):
    chart: Chart
    name: str
    namespace: str
    owner_uid: str
    """No two owners may get the same random values."""
    kubernetes_version: str = ""
    apis: Sequence[str] = ()
    is_upgrade: bool = False


class Output(NamedTuple):
    manifests: list[Object]
    """As helm orders them, hooks last."""
    fields: list[randomness.Field]


class _Remembered(NamedTuple):
    manifests: bytes = b""
    fields: tuple[randomness.Field, ...] = ()
    failure: ReconcileError | None = None
    until: float = float("inf")


_remembered = OrderedDict[str, _Remembered]()


async def render(request: Request) -> Output:
    """The caller may change what it gets."""
    key = marks.digest((request.chart.digest, request.chart.values, *request[1:]))
    if not (found := _remembered.pop(key, None)) or found.until < time.monotonic():
        try:
            manifests, fields = await _render(request)
            found = _Remembered(msgspec.json.encode(manifests), tuple(fields))
        except TerminalError as error:
            found = _Remembered(failure=error)
        except helm.Killed as error:
            found = _Remembered(failure=error, until=time.monotonic() + _RETRY_KILLED_AFTER)
    _remembered[key] = found
    while sum(len(each.manifests) + 16_384 for each in _remembered.values()) > _MOST_REMEMBERED:
        _remembered.popitem(last=False)
    if found.failure:
        raise found.failure.with_traceback(None)
    return Output(msgspec.json.decode(found.manifests), [*found.fields])


async def printed(chart: Chart, owner: Object, conceal: Callable[[str], None]) -> list[Object]:
    """With no cluster: what an install would make, hooks included."""
    manifests, fields = await render(Request(chart, *chart.release_for(owner), owner["metadata"]["uid"]))
    for _, each in (each for field in fields for each in randomness.labelled(field.parts)):
        conceal(each.value)
    name_generated(manifests, "xxxxx")
    return manifests


def name_generated(manifests: Iterable[Object], suffix: str) -> None:
    """The server would choose another name for each try at a create."""
    for metadata in (each["metadata"] for each in manifests):
        metadata["name"] = metadata.get("name") or metadata.pop("generateName")[:58] + suffix


def hooks_among(manifests: list[Object]) -> list[Hook]:
    """In Helm's order: by weight, then by name, then as they were."""

    def words(manifest: Object, annotation: str) -> list[str]:
        return str(marks.annotations(manifest).get(annotation, "")).lower().replace(",", " ").split()

    def rank(manifest: Object) -> tuple[int, str]:
        weight = str(marks.annotations(manifest).get("helm.sh/hook-weight", ""))
        return int(weight) if re.fullmatch(r"[-+]?[0-9]{1,18}", weight) else 0, manifest["metadata"].get("name", "")

    return [
        Hook(words(each, HOOK), words(each, DELETE_POLICY) or [BEFORE_CREATION], each)
        for each in sorted(filter(is_hook, manifests), key=rank)
    ]


def is_hook(manifest: Object) -> bool:
    return HOOK in marks.annotations(manifest)


async def _render(request: Request) -> Output:
    source = request.chart.source
    try:
        return await _render_from(source, request)
    except TerminalError:
        if not request.is_upgrade:
            raise
    # If this fails too, the fault is in the chart or its values. Otherwise helm has shown that it can be unpacked.
    as_install = request._replace(is_upgrade=False)
    await _run(source, as_install)
    with tempfile.TemporaryDirectory() as scratch, suppress(TerminalError):
        return await _render_from(await anyio.to_thread.run_sync(refusals.lifted, source, Path(scratch)), request)
    return await _render_from(source, as_install)


async def _render_from(source: Path | bytes, request: Request) -> Output:
    outputs = [await _run(source, request) for _ in range(2)]
    found = await anyio.to_thread.run_sync(_compare, outputs, request)
    if not randomness.are_certain(found.fields):
        outputs += [await _run(source, request) for _ in range(2)]
        found = await anyio.to_thread.run_sync(_compare, outputs, request)
    return found


async def _run(source: Path | bytes, request: Request) -> bytes:
    version, apis = request.kubernetes_version, request.apis
    flags = [f"--namespace={request.namespace}", "--include-crds", "--skip-tests"]
    flags += [f"--kube-version={version}"] if version else []
    flags += (f"--api-versions={','.join(apis[i : i + 200])}" for i in range(0, len(apis), 200))
    flags += ["--is-upgrade"] if request.is_upgrade else []
    return await helm.template(source, request.name, request.chart.values, flags)


def _compare(outputs: list[bytes], request: Request) -> Output:
    parsed: dict[tuple[bytes, bytes], list[Object]] = {}
    renders = []
    for output in outputs:
        _, *pieces = _SOURCE.split(output)
        documents = [*zip(pieces[::2], pieces[1::2], strict=True)]
        # Most documents are the same each time, and reading YAML costs more than helm does.
        parsed |= {
            each: _parse(each[0].decode(errors="replace"), each[1], request) for each in documents if each not in parsed
        }
        renders.append([manifest for each in documents for manifest in parsed[each]])
    return Output(renders[0], randomness.find(renders))


def _parse(source: str, document: bytes, request: Request) -> list[Object]:
    try:
        manifests = parse_manifests(document, source)
    except FileError as error:
        raise TerminalError(f"the chart's output cannot be read: {error}") from None
    for manifest in manifests:
        metadata = manifest["metadata"]
        metadata["namespace"] = metadata.get("namespace") or request.namespace
        if not isinstance(annotations := metadata.get("annotations") or {}, dict):
            raise TerminalError(f"{source}: metadata.annotations must be a map")
        if str(annotations.get("helm.sh/resource-policy")).strip().lower() == "keep":
            annotations = {marks.PRUNE: "disabled"} | annotations
        annotations |= {IN_CRDS: "true"} if _CRDS_FOLDER.match(source) else {}
        metadata |= {"annotations": annotations} if annotations else {}
    name_generated((each for each in manifests if not is_hook(each)), marks.digest(request.name)[:5])
    return manifests
