"""The Python API, from its signatures and docstrings."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

from tools import public
from tools.reference.markdown import anchor, code, page, prose, wrap
from tools.reference.topics import TOPICS

_SOURCE = "signatures and docstrings"
_PAGE_OF = {name: file for file, topic in TOPICS.items() for name in topic.names.split()}
_KIND = griffe.ParameterKind


class Api:
    """Writes the pages, and gathers in `undocumented` each public name that has no docstring or no page."""

    def __init__(self, root: Path) -> None:
        loader = griffe.GriffeLoader(search_paths=[root], allow_inspection=False)
        for package in ("reconciler", "adapters"):
            loader.load(package)
        self._modules = loader.modules_collection
        self._names = {name: (module, value) for module, name, value in public.names()}
        self.undocumented = [
            f"{name} has no page in tools/reference/topics.py" for name in self._names - _PAGE_OF.keys()
        ]

    def pages(self) -> Iterator[tuple[str, str]]:
        contents = []
        for file, topic in TOPICS.items():
            names = topic.names.split()
            parts = [wrap(topic.introduction), _links(names, "")]
            parts += (part for name in names for part in self._entry(name))
            parts += self._fixtures() if file == "testing" else ()
            yield f"python/{file}.md", page(topic.title, _SOURCE, parts)
            contents += [f"## [{topic.title}]({file}.md)", _links(names, f"{file}.md")]
        modules = ", ".join(f"`{each}`" for each in public.MODULES)
        introduction = (
            f"These pages list every public name of the modules {modules}. Any other module, name or attribute is "
            "private, and may change in any release."
        )
        yield "python/index.md", page("Python API", _SOURCE, [wrap(introduction), *contents])

    def _entry(self, name: str) -> Iterator[str]:
        module, value = self._names[name]
        found = self._modules[f"{module}.{name}"].final_target
        members = public.members(value) if found.is_class else []
        declaration = _class(found, members) if found.is_class else _function(found) if found.is_function else ""
        yield f"## `{name}`"
        yield code("python", f"from {module} import {name}\n\n{declaration}".strip())
        yield prose(self._docstring(found))
        if found.is_class:
            yield from self._members(found, members)

    def _members(self, cls: griffe.Class, names: list[str]) -> Iterator[str]:
        bases = [each for each in cls.mro() if each.name in self._names]
        if bases:
            link = f"[`{bases[0].name}`]({_PAGE_OF[bases[0].name]}.md#{anchor(bases[0].name)})"
            yield wrap(f"`{cls.name}` is a subclass of {link}.")
        inherited = {name for base in bases for name in base.all_members}
        members = {}
        for each in (cls, *(base for base in cls.mro() if base not in bases)):
            for name, member in each.members.items():
                if name in names and (name not in inherited or (each is cls and member.docstring)):
                    members.setdefault(name, member)
        missing = {*names} - {*members, *inherited, *public.CONSTRUCTORS}
        self.undocumented += (f"{cls.path}.{name} needs an assignment of its own, and a docstring" for name in missing)
        if fields := [each for each in members.values() if each.is_attribute]:
            yield "**Attributes**"
            yield "\n".join(wrap(f"`{_field(each)}`: {self._docstring(each)}", "- ") for each in fields)
        for name, method in members.items():
            if method.is_function and (name == "__call__" or name not in public.CONSTRUCTORS):
                yield from (f"### `{cls.name}.{name}`", code("python", _function(method)))
                yield prose(self._docstring(method))

    def _fixtures(self) -> Iterator[str]:
        yield "## pytest fixtures"
        for name, function in self._modules["reconciler.testing.plugin"].members.items():
            if not function.is_alias and function.is_function and not name.startswith("_"):
                yield from (f"### The `{name}` fixture", prose(self._docstring(function)))

    def _docstring(self, found: griffe.Object) -> str:
        if not found.docstring:
            self.undocumented.append(f"{found.path} has no docstring")
        return found.docstring.value if found.docstring else ""


def _links(names: list[str], file: str) -> str:
    return wrap(", ".join(f"[`{name}`]({file}#{anchor(name)})" for name in names))


def _class(cls: griffe.Class, members: list[str]) -> str:
    """How to make one, or how to subclass it. Empty for a class that only the engine makes."""
    if (hook := cls.members.get("__init_subclass__")) and any(
        each.kind is _KIND.keyword_only for each in hook.parameters
    ):
        keywords = [f"{each.name}={each.default}" for each in hook.parameters if each.kind is _KIND.keyword_only]
        return _call("class YourKind", [cls.name, *keywords], ": ...").replace("'", '"')
    if "__new__" in members and "NamedTuple" in map(str, cls.bases):
        fields = (each for each in cls.attributes.values() if "property" not in each.labels)
        return _call(cls.name, [_typed(each.name, each.annotation, each.value) for each in fields])
    if "__init__" in members and (constructor := cls.members.get("__init__")) and len(constructor.parameters) > 1:
        return _call(cls.name, _parameters(constructor))
    return ""


def _function(function: griffe.Function) -> str:
    decorators = (str(each.value) for each in function.decorators)
    shown = "".join(f"@{each}\n" for each in decorators if re.fullmatch(r"\w+method|\w*contextmanager", each))
    start = f"{'async ' * ('async' in function.labels)}def {function.name}"
    return shown + _call(start, _parameters(function), f" -> {function.returns}" if function.returns else "")


def _parameters(function: griffe.Function) -> list[str]:
    written: list[str] = []
    for each in function.parameters:
        if each.name in ("self", "cls"):
            continue
        if each.kind is _KIND.keyword_only and not any(other.startswith("*") for other in written):
            written.append("*")
        stars = {_KIND.var_positional: "*", _KIND.var_keyword: "**"}.get(each.kind, "")
        written.append(_typed(stars + each.name, each.annotation, None if stars else each.default))
    return written


def _field(field: griffe.Attribute) -> str:
    """A dataclass's defaults are in its constructor, and what `__init__` assigns is no default."""
    is_constant = re.fullmatch(r"""None|True|False|[\d._]+|'.*'|\(\)""", str(field.value)) and field.value is not None
    has_default = is_constant and "class-attribute" in field.labels and "dataclass" not in field.parent.labels
    return _typed(field.name, field.annotation, field.value if has_default else None)


def _typed(name: str, annotation: object, default: object) -> str:
    text = f"{name}: {annotation}" if annotation else name
    return text if default is None else f"{text} = {default}".replace("'", '"')


def _call(start: str, parameters: list[str], end: str = "") -> str:
    line = f"{start}({', '.join(parameters)}){end}"
    if len(line) <= 80 or not parameters:
        return line
    return "\n".join([f"{start}(", *(f"    {each}," for each in parameters), f"){end}"])
