"""What is public. The reference documents exactly this, and tests/public_api.txt pins it."""

import dataclasses
import dis
import importlib
import inspect
from collections.abc import Iterator
from typing import Any

MODULES = ("reconciler", "reconciler.testing", "adapters.kubernetes", "adapters.aws.simulator")
CONSTRUCTORS = ("__init__", "__init_subclass__", "__new__", "__call__")
_OURS = ("reconciler.", "adapters.")

# These have no underscore because other modules of the engine use them. No adapter, controller or author may.
_ENGINE_ONLY = {
    "AdmissionContext": {"__init__"},
    "Client": {"__init__", "get_item", "observer"},
    "Context": {"__init__"},
    "ExternalContext": {"__init__"},
    "Owner": {"__init__"},
    "Runtime": {"__init__", "cache", "is_slice_running"},
    "Scope": {"__init__"},
}


def names() -> Iterator[tuple[str, str, Any]]:
    """Each public name, with its module and its value."""
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield module.__name__, name, getattr(module, name)


def members(cls: type) -> list[str]:
    """The public methods, fields and attributes of a class, with those that it inherits from classes of ours."""
    ours = [each for each in cls.__mro__ if each.__module__.startswith(_OURS)]
    found = {name for each in ours for name in (*vars(each), *inspect.get_annotations(each))}
    constructors = (vars(each).get("__init__") for each in ours if not dataclasses.is_dataclass(each))
    for constructor in filter(inspect.isfunction, constructors):
        found |= {each.argval for each in dis.get_instructions(constructor) if each.opname == "STORE_ATTR"}
    found -= {name for each in ours for name in _ENGINE_ONLY.get(each.__name__, ())}
    return sorted(name for name in found if name in CONSTRUCTORS or not name.startswith(("_", "model_")))


def commands(command: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each command under a root command, with the words that name it."""
    if command.callback and path and not command.hidden:
        yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*path, name))
