"""Manifest files, read the way kubectl reads them and written so that it reads them back unchanged.

PyYAML supplies the syntax. Its idea of a scalar differs from Go's (`22:22`, `y`, `1e3`, `=`, dates), so values are
built here from its events, which also bounds what aliases can expand to.
"""

import base64
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from reconciler.kube.kinds import KindName, Object

SUFFIXES = (".yaml", ".yml", ".json")

_MOST_ALIASED = 3_000_000
_DEEPEST = 200
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]+)|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_DOT_FLOAT = re.compile(r"\.[0-9]+(_[0-9]+)*([eE][-+]?[0-9]+(_[0-9]+)*)?")
_TAGS: dict[str, Any] = {"int": int, "float": int | float, "bool": bool, "null": type(None)}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_MERGE, _NO_KEY = object(), object()


class FileError(ValueError):
    """A file cannot be read as manifests. The message names the file and, where there is one, the line."""


def manifest_files(path: Path) -> list[Path]:
    """The file itself, or the manifest files anywhere in a folder, in order. Hidden ones are skipped."""
    if not path.is_dir():
        return [path]
    files = (file for file in sorted(path.rglob("*")) if file.suffix.lower() in SUFFIXES and not file.is_dir())
    return [file for file in files if not any(part.startswith(".") for part in file.relative_to(path).parts)]


def read_manifests(path: Path, *, generate_name: bool = False) -> list[Object]:
    """Read the objects in a YAML or JSON file, or in all such files of a folder.

    With `generate_name`, an object may have a `generateName` in place of a name.
    """
    take = _printed_manifests if generate_name else _manifests
    return [manifest for file in manifest_files(path) for _, manifest in _read_file(file, take)]


def locate_manifests(path: Path) -> list[tuple[str, Object]]:
    """As `read_manifests`, each with the `file:line` at which its document starts."""
    return [located for file in manifest_files(path) for located in _read_file(file, _manifests)]


def parse_manifests(data: bytes, source: str) -> list[Object]:
    """Parse the objects that a tool has printed. An object may have only a `generateName`. Errors name `source`."""
    return [each for _, each in _read_file(Path(source), _printed_manifests, data)]


def read_values(file: Path, data: bytes | None = None) -> list[Object]:
    """Read the mappings in a YAML or JSON file, such as Helm values. If given, `data` is the file's content."""
    return [each for _, each in _read_file(file, _mappings, data)]


def read_document(file: Path, data: bytes | None = None) -> Object:
    """The one mapping in a YAML or JSON file that is not a manifest. `data` stands in for the file's contents."""
    documents = [each for _, each in _read_file(file, lambda found, line: [] if found is None else [found], data)]
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise FileError(f"{file}: expected one document of keys and values")
    return documents[0]


def to_yaml(documents: Iterable[Object]) -> str:
    """Write objects as a stream of YAML documents, with their keys in the given order."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1_000_000)


class _Reader(yaml.reader.Reader):
    def check_printable(self, data: str) -> None:
        """JSON allows more characters than YAML does, so this check is left to the YAML parser."""


def _read_file(
    file: Path, take: Callable[[Any, int], Iterable[Any]], given: bytes | None = None
) -> list[tuple[str, Any]]:
    """What `take` makes of each document and its first line, and where that is."""
    try:
        data = file.read_bytes() if given is None else given
        text = _Reader(data).prefix(len(data)).removesuffix("\0")
        # kubectl ends the last line, which a block scalar there shows. Files that were joined keep each one's BOM.
        text = re.sub(r"(?m)^\ufeff", "", text if text.endswith("\n") else f"{text}\n")
        documents = _documents(text, is_json=file.suffix.lower() == ".json")
        return [(f"{file}:{line}", taken) for line, document in documents for taken in take(document, line)]
    except OSError as error:
        raise FileError(f"{file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FileError(f"{file}:{line}: {_explain(error, text, line)}") from None
    except yaml.reader.ReaderError as error:
        if isinstance(undecodable := error.__context__, UnicodeDecodeError):
            line = data.count(b"\n", 0, undecodable.start) + 1
            raise FileError(f"{file}:{line}: this is not UTF-8; save the file as UTF-8") from None
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise FileError(f"{file}:{line}: U+{error.character:04X} must be written as an escape, in quotes") from None
    except _Fault as error:
        raise FileError(f"{file}:{error.args[0]}: {error.args[1]}") from None


def _explain(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    """The parser's words, unless the cause is one that cannot be seen in an editor or that they do not name."""
    nearby = text.split("\n")[max(line - 2, 0) : line]
    if re.match(r" *\t", nearby[-1]):
        return "this is indented with a tab; use spaces"
    if nearby[-1].startswith("```"):
        return "this is a Markdown fence; remove it"
    hint = "; this line or the one above has a non-breaking space" if "\xa0" in "".join(nearby) else ""
    return f"{error.problem} {error.context or ''}".rstrip() + hint


class _Fault(Exception):
    """Takes a line number and a message."""


def _mappings(document: Any, line: int) -> list[Object]:
    if not isinstance(document, dict | None):
        raise _Fault(line, f"expected keys and values, and found a {type(document).__name__}")
    return [document] if document else []


def _printed_manifests(document: Any, line: int) -> Iterator[Object]:
    return _manifests(document, line, ("name", "generateName"))


def _manifests(document: Any, line: int, names: Sequence[str] = ("name",)) -> Iterator[Object]:
    # Helm prints these two lines ahead of a chart that it has taken from a registry.
    if document is None or (isinstance(document, dict) and document.keys() == {"Pulled", "Digest"}):
        return
    if not isinstance(document, dict):
        raise _Fault(line, f"expected a Kubernetes object, and found a {type(document).__name__}")
    for field in ("apiVersion", "kind"):
        if not document.get(field) or not isinstance(document[field], str):
            raise _Fault(line, f"this object has no {field}")
    if document["kind"].endswith("List") and isinstance(document.get("items", 0), list | None):
        inherited = {"apiVersion": document["apiVersion"], "kind": document["kind"].removesuffix("List")}
        for item in document["items"] or ():
            yield from _manifests(inherited | item if isinstance(item, dict) else item, line, names)
        return
    try:
        KindName.parse(f"{document['apiVersion']}/{document['kind']}")
    except ValueError as error:
        raise _Fault(line, str(error)) from None
    metadata = document.get("metadata")
    name = next(filter(None, map(metadata.get, names)), None) if isinstance(metadata, dict) else None
    if not isinstance(name, str):
        raise _Fault(line, f"this {document['kind']} needs metadata.name, as text")
    yield document


def _documents(text: str, *, is_json: bool) -> list[tuple[int, Any]]:
    json_fault = None
    if text.lstrip().startswith("{") or is_json:
        try:
            return list(_json_documents(text))
        except json.JSONDecodeError as error:
            json_fault = _Fault(error.lineno, f"this is not JSON: {error.msg}")
        except (ValueError, RecursionError):
            pass
    try:
        # YAML's flow style starts the same way as JSON.
        return list(_yaml_documents(text))
    except yaml.YAMLError:
        if is_json and json_fault:
            raise json_fault from None
        raise


def _json_documents(text: str) -> Iterator[tuple[int, Any]]:
    decoder, position, line = json.JSONDecoder(parse_constant=int), 0, 1
    while found := re.compile(r"\S").search(text, position):
        line += text.count("\n", position, found.start())
        document, position = decoder.raw_decode(text, found.start())
        try:
            json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            raise _Fault(line, "this object holds half a surrogate pair, or a number that is out of range") from None
        yield line, document
        line += text.count("\n", found.start(), position)


@dataclass
class _Open:
    """A mapping or sequence whose end has not been read yet."""

    value: Any
    anchor: str | None
    size: int = 1
    key: Any = _NO_KEY


def _yaml_documents(text: str) -> Iterator[tuple[int, Any]]:
    stack: list[_Open] = []
    anchors: dict[str | None, tuple[Any, int]] = {}
    aliased = first_line = 0
    for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        line = event.start_mark.line + 1 if event.start_mark else 0
        first_line = first_line if stack else line
        if isinstance(event, yaml.CollectionStartEvent):
            if len(stack) >= _DEEPEST:
                raise _Fault(line, f"this is nested more than {_DEEPEST} deep")
            stack.append(_Open({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor))
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            value, size = anchors[closed.anchor] = closed.value, closed.size
        elif isinstance(event, yaml.ScalarEvent):
            is_key = bool(stack) and isinstance(stack[-1].value, dict) and stack[-1].key is _NO_KEY
            value, size = anchors[event.anchor] = _scalar(event, line, is_key=is_key), len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _Fault(line, f"there is no anchor &{event.anchor} before this alias")
            value, size = anchors[event.anchor]
            aliased += size
            if aliased > _MOST_ALIASED:
                raise _Fault(line, "aliases expand to more than any Kubernetes object can hold")
        else:
            continue
        if stack:
            _add(stack[-1], value, size, line)
        else:
            yield first_line, value


def _add(parent: _Open, value: Any, size: int, line: int) -> None:
    parent.size += size
    if isinstance(parent.value, list):
        parent.value.append(value)
    elif parent.key is _NO_KEY:
        if isinstance(value, dict | list) or value is None:
            raise _Fault(line, "a key must be text; if this is a template such as {{ x }}, put it in quotes")
        parent.key = value if value is _MERGE or isinstance(value, str) else json.dumps(value)
    else:
        if parent.key is not _MERGE:
            parent.value[parent.key] = value
        else:
            for merged in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise _Fault(line, "<< can merge only mappings")
                parent.value.update(merged)
        parent.key = _NO_KEY


def _scalar(event: yaml.ScalarEvent, line: int, *, is_key: bool) -> Any:
    tag = (event.tag or "").rpartition(":")[2]
    if tag == "binary":
        try:
            return base64.b64decode("".join(event.value.split()), validate=True).decode()
        except ValueError:
            raise _Fault(line, "!!binary must be the base64 of text; for a Secret's data, drop the tag") from None
    if tag not in _TAGS and (event.style or event.tag):
        return event.value
    if is_key and event.value == "<<":
        return _MERGE
    if _NOT_FINITE.fullmatch(event.value):
        raise _Fault(line, f"{event.value} has no form in JSON; put it in quotes")
    value = _plain(event.value)
    if not isinstance(value, _TAGS.get(tag, object)):
        raise _Fault(line, f"this value is not a !!{tag}")
    return value


def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    digits = text.replace("_", "") if text[0] in "+-0123456789" or _DOT_FLOAT.fullmatch(text) else text
    if (match := _INTEGER.fullmatch(digits)) and -(2**63) <= (whole := int(digits, 8 if match["octal"] else 0)) < 2**64:
        return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # Only escapes keep these apart from ordinary line breaks.
    odd_breaks = any(character in text for character in "\x85\u2028\u2029")
    style = '"' if odd_breaks or not isinstance(_plain(text), str) else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
