"""The child process that compiles and evaluates CEL. `pool.py` starts it.

CEL holds the GIL and cannot be interrupted. A tenant's values decide what an expression costs, and checking the types
of 200 characters can take gigabytes. So the kernel keeps the limits, on a process that can be lost. The child imports
neither pydantic nor the engine, to stay small and start quickly, and it exits when its input closes.

A request is a line of JSON. Each expression gets a line in answer as soon as it is done, so the first one without an
answer is the one that ended the child.
"""

import functools
import math
import os
import re
import resource
import signal
import sys
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from cel_expr_python import cel
from cel_expr_python.ext import ext_encoders, ext_lists, ext_optional, ext_strings

from controllers.controlplane import limits
from controllers.controlplane.expressions import bounded, references
from controllers.controlplane.expressions.rewriting import in_key_order, with_bounded_calls

TOO_MUCH_OUTPUT = f"the expressions of one ControlPlane may give at most {limits.OUTPUT_BYTES // limits.MIB} MiB"

LIVE, ITEM, SELF, GENERATED, SECRET = "live", "item", "self", "generated", "secret"
NAMES = frozenset((LIVE, ITEM, SELF, GENERATED, SECRET))
"""What only some places allow, besides `values` and `metadata`."""

Call = tuple[str, str, str | int]
"""`generated` or `secret`, and its arguments. Only the operator can answer one."""

OPTIONAL = "optional_type"

_BYTES_PER_VALUE = 64
_LONGEST_ERROR = 8_192
OUT_OF_MEMORY = 3


class Budget(msgspec.Struct, array_like=True):
    """What a ControlPlane's expressions may still use."""

    seconds: float
    output: int


class Program(msgspec.Struct, array_like=True):
    compiled: bytes
    """Compressed, since it can be a hundred times the size of its source."""
    has_loop: bool


class Source(msgspec.Struct, array_like=True, tag=True, frozen=True):
    """A request to compile."""

    text: str
    allowed: frozenset[str]
    """Those of `NAMES` that its place has."""


class Compiled(msgspec.Struct, array_like=True):
    program: Program | None = None
    error: str = ""
    """Why there is no program."""
    type: str = ""
    uses: frozenset[str] = frozenset()
    paths: dict[str, list[references.Path]] = {}
    """By variable, the fields that it names."""
    seconds: float = 0.0


class SchemaTrial(msgspec.Struct, array_like=True, tag=True):
    """A request to compile a Blueprint's schema and to check its defaults, only to learn what that costs."""

    schema: dict[str, Any]
    defaults: dict[str, Any]


class Request(msgspec.Struct, array_like=True, tag=True):
    variables: msgspec.Raw
    programs: Sequence[Program]
    budget: Budget
    answered: Sequence[tuple[Call, str]] = ()


class Answer(msgspec.Struct, array_like=True):
    budget: Budget
    value: Any = None
    error: str | None = None
    """An error ends the request."""
    unanswered: Call | None = None
    """The error is only that this call needs an answer."""


class _Calls:
    def __init__(self) -> None:
        self.answered: dict[Call, str] = {}
        self.unanswered: Call | None = None

    def answer(self, function: str, name: str, second: str | int) -> str:
        if (call := (function, name, second)) in self.answered:
            return self.answered[call]
        self.unanswered = self.unanswered or call
        raise ValueError("unanswered")


_calls = _Calls()


@functools.cache
def environment(names: frozenset[str] = NAMES) -> cel.Env:
    any_map, text = cel.Type.Map(cel.Type.STRING, cel.Type.DYN), cel.Type.STRING
    further = {LIVE: any_map, ITEM: cel.Type.DYN, SELF: any_map}
    functions, implementations = bounded.declarations()
    for name, second in ((GENERATED, cel.Type.INT), (SECRET, text)):
        if name in names:
            functions.append(cel.FunctionDecl(name, [cel.Overload(name, text, [text, second])]))
            implementations[name] = functools.partial(_calls.answer, name)
    return cel.NewEnv(
        variables={"values": any_map, "metadata": any_map, **{name: further[name] for name in names & further.keys()}},
        extensions=[
            ext_strings.ExtStrings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_encoders.ExtEncoders(),
        ],
        functions=functions,
        function_impls=implementations,
    )


@functools.lru_cache(maxsize=512)
def _load(compiled: bytes) -> cel.Expression:
    return environment().deserialize(zlib.decompress(compiled))


def _compile(source: Source) -> Compiled:
    started = time.thread_time()
    signal.setitimer(signal.ITIMER_PROF, limits.EXPRESSION_COMPILE_SECONDS)
    try:
        compiled = _compiled(source)
    except RuntimeError as error:
        compiled = Compiled(error=str(error).partition("\n")[0][:_LONGEST_ERROR])
    signal.setitimer(signal.ITIMER_PROF, 0)
    compiled.seconds = time.thread_time() - started
    return compiled


def _compiled(source: Source) -> Compiled:
    # As written first, so that an error's position is the author's.
    checked, uses = _checked(source)
    result_type, ordered = checked.return_type().name(), in_key_order(source.text)
    stable = with_bounded_calls(ordered)
    if result_type.startswith(OPTIONAL):
        # The binding cannot return an optional, so it becomes a list of one item or none.
        stable = f"dyn([?({stable}\n).optMap(x, dyn(x))])"
    if stable != source.text:
        checked = environment(uses).compile(stable)
    program = Program(zlib.compress(checked.serialize(), 1), has_loop=ordered != source.text)
    paths = {name: [*dict.fromkeys(references.paths(source.text, name))] for name in ("values", *uses)}
    return Compiled(program, type=result_type, uses=uses, paths=paths)


def _checked(source: Source) -> tuple[cel.Expression, frozenset[str]]:
    # A loop may call its own variable `item` or `live`. Only the compiler can tell that from a use of ours.
    uses = frozenset[str]()
    while True:
        try:
            return environment(uses).compile(source.text), uses
        except RuntimeError as error:
            undeclared = set(re.findall(r"undeclared reference to '(\w+)", str(error))) & NAMES
            if refused := sorted(undeclared - source.allowed):
                raise RuntimeError(f"{refused[0]} cannot be used here") from None
            if undeclared <= uses:
                raise
            uses |= undeclared


def _try_schema(trial: SchemaTrial) -> int:
    """The bytes that it took. Its faults are left for the operator to find."""
    # Few workers need the library behind this.
    from controllers.controlplane.schema import ValuesSchema

    before = _data_bytes()
    signal.setitimer(signal.ITIMER_PROF, limits.EXPRESSION_COMPILE_SECONDS)
    with suppress(ValueError):
        schema = ValuesSchema(trial.schema)
        schema.faults(schema.with_defaults(trial.defaults), "", partial=True)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return max(_data_bytes() - before, 0)


def _data_bytes() -> int:
    # Only Linux has this file.
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    return 0


class _Evaluator:
    def __init__(self, variables: msgspec.Raw) -> None:
        self.variables = variables
        self._data = msgspec.json.decode(variables)
        # An activation converts the values once, and keeps all the memory of whatever was evaluated in it.
        self._shared = environment().Activation(self._data)

    def answer(self, program: Program, budget: Budget) -> Answer:
        started = time.thread_time()
        # The default action of SIGPROF ends the process, whatever C++ is doing.
        signal.setitimer(signal.ITIMER_PROF, max(budget.seconds, 1e-6))
        try:
            answer = self._attempt(program, budget)
        except MemoryError:
            # What earlier expressions have left behind must not count against this one.
            self._shared = environment().Activation(self._data)
            _load.cache_clear()
            answer = None
        # Outside the handler, whose traceback holds the first attempt's memory.
        answer = answer or self._attempt(program, budget)
        signal.setitimer(signal.ITIMER_PROF, 0)
        answer.budget.seconds -= time.thread_time() - started
        # `||` and `&&` can swallow the error, so the answer itself need not show it.
        unanswered, _calls.unanswered = _calls.unanswered, None
        return Answer(answer.budget, error="unanswered", unanswered=unanswered) if unanswered else answer

    def _attempt(self, program: Program, budget: Budget) -> Answer:
        left = Budget(budget.seconds, budget.output)
        try:
            activation = environment().Activation(self._data) if program.has_loop else self._shared
            return Answer(left, _as_json(_load(program.compiled).eval(activation), left))
        except (RuntimeError, ValueError) as error:
            # The binding reports a failure in one of our Python functions as text.
            if "MemoryError" in (cause := str(error)[:_LONGEST_ERROR]).partition('"')[0]:
                raise MemoryError from None
            return Answer(left, error=cause)


def _as_json(result: cel.Value, budget: Budget) -> Any:
    # One level at a time: `plain_value` crashes the process on an optional inside a map.
    value = result.value()
    if result.type() == cel.Type.ERROR:
        raise ValueError(value)
    budget.output -= _BYTES_PER_VALUE + (len(value) if isinstance(value, str) else 0)
    if budget.output < 0:
        raise ValueError(TOO_MUCH_OUTPUT)
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("this gave a map whose keys are not strings")
        budget.output -= sum(map(len, value))
        return {key: _as_json(value[key], budget) for key in sorted(value)}
    if isinstance(value, list):
        return [_as_json(item, budget) for item in value]
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise ValueError("this gave a value that JSON cannot hold; convert it with string() or base64.encode()")


def _confine() -> None:
    # Ctrl-C reaches the whole process group, and the operator still finishes the reconciles that are under way.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # CEL would import protobuf wherever that is installed, for messages that no expression is given.
    sys.modules["google.protobuf"] = None  # type: ignore[assignment]
    environment()
    if in_use := _data_bytes():
        # Where a lower limit is already set, that one stays.
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (in_use + limits.EVALUATION_BYTES,) * 2)


def _serve() -> None:
    output, evaluator = sys.stdout.buffer, None
    decoder = msgspec.json.Decoder(Request | Source | SchemaTrial)
    for line in sys.stdin.buffer:
        if isinstance(request := decoder.decode(line), Source | SchemaTrial):
            # What earlier evaluations have left behind must not count against it.
            evaluator = None
            _load.cache_clear()
            reply = _compile(request) if isinstance(request, Source) else _try_schema(request)
            output.write(msgspec.json.encode(reply) + b"\n")
            output.flush()
            continue
        # A ControlPlane's components come one after another, with the same variables.
        if evaluator is None or evaluator.variables != request.variables:
            evaluator = _Evaluator(request.variables)
        budget, _calls.answered = request.budget, dict(request.answered)
        for program in request.programs:
            answer = evaluator.answer(program, budget)
            output.write(msgspec.json.encode(answer) + b"\n")
            output.flush()
            if answer.error is not None:
                break
            budget = answer.budget


if __name__ == "__main__":
    _confine()
    try:
        _serve()
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
