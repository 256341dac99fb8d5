"""What a render returns to have a chart rendered for its owner."""

import copy
import hashlib
import io
import os
import re
import tarfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec
import yaml
from pydantic import BaseModel, SecretStr
from pydantic_core import to_jsonable_python

from adapters.kubernetes.objects.manifest import Confined
from reconciler import Invalid, Object, ReconcileError, TerminalError

MOST_VALUE_BYTES = 1 << 20

_RELEASE_NAME = re.compile(r"(?=.{1,53}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_UNSAFE = re.compile(r"\{\{|[\n\r\x85\u2028\u2029]")

_digests: dict[Path, tuple[object, str]] = {}


class Chart:
    """A Helm chart, for a render function to return. `path` is the chart's folder, its archive, or the archive's bytes.

    Charts run their values as templates, and paste them into YAML unquoted. So text from the owner is refused if it
    contains `{{` or a line break, unless its field is `trusted`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | bytes,
        *,
        values: Mapping[str, Any] | BaseModel | None = None,
        release_name: str | None = None,
        namespace: str | None = None,
        trusted: Collection[str] = (),
    ) -> None:
        if isinstance(trusted, str):
            raise TypeError(f"trusted must be a list, such as [{trusted!r}]")
        self.source = path if isinstance(path, bytes) else Path(path).absolute()
        """The chart's absolute path, or the bytes of its archive."""
        self.digest = _digest(self.source)
        """A digest of the chart's content."""
        self.values = _plain(values)
        """The values for this release, as plain data."""
        self.release_name = release_name
        """The release's name. None means the owner's name."""
        self.namespace = namespace
        """The release's namespace. None means the owner's namespace."""
        self.trusted = trusted
        """Fields of the owner that may contain any text, such as `"spec.config"` or `"spec.files.*.content"`."""

    def configured(self, values: Mapping[str, Any] | BaseModel | None, release_name: str | None = None) -> Self:
        """The same chart for another release. It is not read again, which for a large archive saves a little time."""
        other = copy.copy(self)
        other.values, other.release_name = _plain(values), release_name
        return other

    def release_for(self, owner: Object) -> tuple[str, str]:
        """The release's name and namespace. Raises if this owner may not be rendered."""
        metadata = owner["metadata"]
        name = metadata["name"] if self.release_name is None else self.release_name
        if not isinstance(name, str) or not _RELEASE_NAME.fullmatch(name):
            raise TerminalError(f"{name!r} cannot name a release: use up to 53 lower-case letters, digits, '-' and '.'")
        if not (namespace := self.namespace or metadata.get("namespace")):
            raise TerminalError("the Chart needs a namespace, since its owner is cluster-scoped")
        self._check_text(owner)
        return name, namespace

    def name_and_version(self) -> tuple[str, str]:
        """Return the name and the version from `Chart.yaml`. This reads the chart, so it may block for a moment."""
        try:
            metadata = yaml.load(_chart_file(self.source), yaml.BaseLoader)
            return str(metadata["name"]), str(metadata["version"])
        except (OSError, EOFError, LookupError, TypeError, tarfile.TarError, yaml.YAMLError) as error:
            raise TerminalError(f"cannot read the name and the version in the chart's Chart.yaml: {error}") from None

    def _check_text(self, owner: Object) -> None:
        if not (risky := [text.casefold() for _, text in texts_in(self.values) if is_unsafe(text)]):
            return
        content = {key: value for key, value in owner.items() if key not in ("metadata", "status")}
        trusted = [each.split(".") for each in self.trusted]
        for path, text in texts_in(content | {"metadata": {"annotations": owner["metadata"].get("annotations")}}):
            if any(len(each) <= len(path) and all(a in ("*", b) for a, b in zip(each, path)) for each in trusted):  # noqa: B905
                continue
            # A render may have changed the spec's text in any way. Tools write annotations that no render reads.
            forms = [text.strip() or text] if is_unsafe(text) else []
            forms += [f"{text}{{"] * text.endswith("{") + [f"{{{text}"] * text.startswith("{")
            is_passed = any(form.casefold() in each for form in forms for each in risky)
            if is_passed or (is_unsafe(text) and path[0] != "metadata"):
                field = _UNSAFE.sub("…", ".".join(path))[:200]
                raise Invalid(field, "text for a chart cannot hold '{{' or a line break, unless the field is trusted")


def charts_among(rendered: Any) -> tuple[list[Chart], Any]:
    """The charts that a render has returned, and the rest of it."""
    given = rendered.manifests if isinstance(rendered, Confined) else rendered
    items = [given] if isinstance(given, Chart) else given if isinstance(given, list | tuple) else ()
    charts = [each for each in items if isinstance(each, Chart)]
    return charts, [each for each in items if not isinstance(each, Chart)] if charts else given


def is_unsafe(text: str) -> bool:
    return bool(_UNSAFE.search(text))


def texts_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Every string and key, with its path."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (*path, key), key
            yield from texts_in(item, (*path, key))
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from texts_in(item, (*path, str(position)))


def _plain(values: Mapping[str, Any] | BaseModel | None) -> Object:
    def convert(value: Any) -> Any:
        if isinstance(value, SecretStr):
            return value.get_secret_value()
        # To Helm a null removes the chart's default.
        return (
            value.model_dump(by_alias=True, exclude_none=True)
            if isinstance(value, BaseModel)
            else to_jsonable_python(value)
        )

    try:
        encoded = msgspec.json.encode({} if values is None else values, enc_hook=convert)
        if len(encoded) > MOST_VALUE_BYTES:
            raise TerminalError(
                f"the chart's values take {len(encoded):,} bytes, and the limit is {MOST_VALUE_BYTES:,}"
            )
        return msgspec.json.decode(encoded, type=Object)
    except (TypeError, ValueError) as error:
        raise TerminalError(f"the chart's values must be a map of plain data: {error}") from None


def _chart_file(source: Path | bytes) -> bytes:
    if isinstance(source, Path) and source.is_dir():
        return (source / "Chart.yaml").read_bytes()
    with tarfile.open(fileobj=io.BytesIO(source if isinstance(source, bytes) else source.read_bytes())) as archive:
        for member in archive:
            if member.name.partition("/")[2] == "Chart.yaml" and (file := archive.extractfile(member)):
                return file.read(MOST_VALUE_BYTES)
    raise LookupError("the archive has none")


def _digest(source: Path | bytes) -> str:
    """Of the content, so that a new image with the same chart makes no new release."""
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()[:16]
    try:
        walk = os.walk(source, followlinks=True)
        files = sorted(Path(folder, name) for folder, _, names in walk for name in names) or [source]
        state = [(file, (found := file.stat()).st_mtime_ns, found.st_size) for file in files]
        if _digests.get(source, (None,))[0] != state:
            parts = [(str(file.relative_to(source)), _digest(file.read_bytes())) for file in files]
            _digests[source] = state, parts[0][1] if files == [source] else _digest(msgspec.json.encode(parts))
    except OSError as error:
        raise ReconcileError(f"cannot read the chart {error.filename}: {error.strerror}") from None
    return _digests[source][1]
