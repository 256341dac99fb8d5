"""CEL expressions that give JSON. They are compiled and evaluated in a worker."""

import copy
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from controllers.controlplane import limits
from controllers.controlplane.expressions import bounded, pool, references, worker
from controllers.controlplane.expressions.references import describe_type
from controllers.controlplane.expressions.rewriting import TOO_LONG
from controllers.controlplane.expressions.worker import GENERATED, ITEM, LIVE, SECRET, SELF
from reconciler import ReconcileError, TerminalError, Waiting

HIDDEN = "\0"
"""What a hidden expression gives starts with this, which no real result holds."""

TOO_MANY_CHARACTERS = f"an expression may have at most {limits.EXPRESSION_CHARACTERS:,} characters"

_BYTES_PER_OBJECT, _BYTES_PER_STEP = 512, 64

_pool = pool.Pool()
_NOT_THERE = re.compile(r'no such key: "?(?P<key>.*?)"?$|out of (bounds|range)')


class ExpressionError(TerminalError):
    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path = path


class EvaluationError(ExpressionError):
    """CEL's own complaint, which can quote an operand."""

    def __init__(self, path: str, cause: str, source: str) -> None:
        super().__init__(path, cause)
        key = re.fullmatch(r'no such key: "(.+)"', cause)
        # A short computed key could be found in the source by chance, so it has to stand there as a field or a string.
        written = key and re.search(rf"""[.?"']{re.escape(key[1])}(?!\w)""", source)
        harmless = written or cause.startswith("No matching overloads found")
        self.discreet = ExpressionError(path, cause if harmless else "this failed; the cause could quote a secret")


class TooCostly(TerminalError):
    def __init__(self, cost: str) -> None:
        super().__init__(f"spec: compiling this takes {cost}; use fewer or simpler expressions, resources or patterns")


@dataclass
class _Allowance:
    seconds: float
    """In all."""
    budget: worker.Budget
    failure: ReconcileError | None = None
    """Once this is set, nothing more is evaluated."""
    known: dict[str, tuple[Any, int]] = field(default_factory=dict)
    """By source, for the expressions that read only `values` and `metadata`: the result, and its size."""

    def repeat(self, source: str) -> worker.Answer:
        """A result counts as output each time that it is used."""
        value, size = self.known[source]
        self.budget.output -= size
        return worker.Answer(self.budget, value, worker.TOO_MUCH_OUTPUT if self.budget.output < 0 else None)


class Variables:
    """What one reconcile's expressions are evaluated against, and what they may still cost. Evaluating blocks."""

    call: Callable[[worker.Call, str], str]
    """Answers `generated` and `secret`, given the expression's path."""
    conceal: Callable[[Any], None]
    """Is given whatever is made from those answers."""
    hidden: frozenset["Expression"] = frozenset()
    """These are not evaluated, and give a placeholder."""

    def __init__(
        self, values: Mapping[str, Any], metadata: Mapping[str, Any], seconds: float = limits.EVALUATION_SECONDS
    ) -> None:
        self.data: dict[str, Any] = {}
        self._parts: dict[str, msgspec.Raw] = {}
        self._add({"values": values, "metadata": metadata})
        self._allowance = _Allowance(seconds, worker.Budget(seconds, limits.OUTPUT_BYTES))

    def extended(self, further: Mapping[str, Any]) -> Self:
        """A copy with further variables, which draws on the same allowance."""
        extended = copy.copy(self)
        extended._add(further)
        return extended

    def _add(self, further: Mapping[str, Any]) -> None:
        for name, value in further.items():
            _check_text(value, name)
        self.data = {**self.data, **further}
        self._parts = self._parts | {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in further.items()}
        self._answers: dict[Expression, worker.Answer] = {}

    def prepare(self, expressions: Sequence["Expression"], answered: Sequence[tuple[worker.Call, str]] = ()) -> None:
        """Evaluate these in one request, as far as the first that fails. A failure is raised by `answer`."""
        allowance, expressions = self._allowance, self._unanswered(expressions)
        if not expressions or allowance.failure:
            return
        answers: list[worker.Answer] = []
        try:
            if allowance.budget.seconds <= 0:
                raise pool.TooSlow
            programs = [each.program for each in expressions]
            request = worker.Request(self._encoded_for(expressions), programs, allowance.budget, answered)
            _pool.ask(self.data["metadata"].get("namespace", ""), request, answers)
        except pool.Overrun as error:
            too_slow = f"this ControlPlane's expressions took over {allowance.seconds:g} s of CPU"
            cause = too_slow if isinstance(error, pool.TooSlow) else str(error)
            allowance.failure = ExpressionError(expressions[len(answers)].path, cause)
        except pool.Unavailable as error:
            allowance.failure = ReconcileError(str(error))
        for expression, answer in zip(expressions, answers, strict=False):
            if not expression.uses and answer.error is None:
                allowance.known[expression.source] = answer.value, allowance.budget.output - answer.budget.output
            self._answers[expression], allowance.budget = answer, answer.budget

    def answer(self, expression: "Expression") -> worker.Answer:
        if expression not in self._answers and self._is_known(expression):
            return self._allowance.repeat(expression.source)
        answered: list[tuple[worker.Call, str]] = []
        while True:
            self.prepare([expression], answered)
            if self._allowance.failure and expression not in self._answers:
                raise self._allowance.failure.with_traceback(None)
            if not (call := (answer := self._answers.pop(expression)).unanswered):
                return answer
            answered.append((call, self.call(call, expression.path)))

    def _is_known(self, expression: "Expression") -> bool:
        return not expression.uses and expression.source in self._allowance.known

    def _unanswered(self, expressions: Sequence["Expression"]) -> list["Expression"]:
        """Without those whose result will be known from an earlier one."""
        first: dict[object, Expression] = {}
        for each in expressions:
            if each not in self._answers and not self._is_known(each):
                first.setdefault(each if each.uses else each.source, each)
        return [*first.values()]

    def _encoded_for(self, expressions: Sequence["Expression"]) -> msgspec.Raw:
        parts: dict[str, object] = {**self._parts}
        # If each item's request held the list that it came from, a forEach would cost the square of its length.
        for name in parts.keys() & {"values", LIVE} if ITEM in parts or SELF in parts else ():
            read = [references.only_keys(each.source, name) for each in expressions]
            if None not in read:
                keys = sorted({key for each in read for key in each or ()})
                parts[name] = {key: self.data[name][key] for key in keys if key in self.data[name]}
        return msgspec.Raw(msgspec.json.encode(parts))


class Compiler:
    """What compiling one Blueprint may still cost. Compiling blocks, and all of it must be done in one thread."""

    def __init__(self, seconds: float = limits.COMPILE_SECONDS) -> None:
        self.size = 0
        """About how many bytes the result takes in the operator."""
        self._seconds, self._started = seconds, time.thread_time()
        self._in_workers = 0.0
        self._known: dict[worker.Source, worker.Compiled] = {}

    def compile(self, source: worker.Source) -> worker.Compiled:
        if source not in self._known:
            try:
                compiled = _pool.compile(source)
            except pool.Overrun as error:
                compiled = worker.Compiled(error=_describe(error), seconds=limits.EXPRESSION_COMPILE_SECONDS)
            except pool.Unavailable as error:
                raise ReconcileError(str(error)) from None
            self._known[source] = compiled
            self._in_workers += compiled.seconds
            steps = sum(len(path) + 1 for paths in compiled.paths.values() for path in paths)
            program = compiled.program.compiled if compiled.program else b""
            self.charge(_BYTES_PER_OBJECT + len(program) + _BYTES_PER_STEP * steps)
        return self._known[source]

    def try_schema(self, schema: dict[str, Any], defaults: dict[str, Any]) -> None:
        """Raises ValueError if the operator must not compile it. Only patterns and references can make one costly."""
        if not re.search(rb'"(pattern|patternProperties|\$ref|\$dynamicRef)":', msgspec.json.encode(schema)):
            return
        try:
            self.charge(_pool.try_schema(worker.SchemaTrial(schema, defaults)))
        except pool.Overrun as error:
            raise ValueError(f"spec.schema: {_describe(error)}") from None
        except pool.Unavailable as error:
            raise ReconcileError(str(error)) from None

    def charge(self, size: int) -> None:
        """For one more object that holds this many bytes. Raises `TooCostly`."""
        self.size += _BYTES_PER_OBJECT + size
        if self.size > limits.COMPILED_BYTES:
            raise TooCostly(f"over {limits.COMPILED_BYTES // limits.MIB} MiB")
        if self._in_workers + time.thread_time() - self._started > self._seconds:
            raise TooCostly(f"over {self._seconds:g} s of CPU")


class Expression:
    def __init__(
        self, source: str, path: str, allowed: frozenset[str] = frozenset(), compiler: Compiler | None = None
    ) -> None:
        """`allowed` are those of `worker.NAMES` that this place has."""
        self.path, self.source = path, source
        if source.lstrip().startswith("${{"):
            raise ExpressionError(path, "this is an expression already; write it without ${{ }}")
        if len(source) > limits.EXPRESSION_CHARACTERS:
            raise ExpressionError(path, TOO_MANY_CHARACTERS)
        compiler = compiler or Compiler()
        compiled = compiler.compile(worker.Source(source, allowed))
        compiler.charge(len(path) + len(source) + len(compiled.error))
        if not compiled.program:
            raise ExpressionError(path, _tidy(compiled.error))
        self.program, self.type, self.uses, self._paths = compiled.program, compiled.type, compiled.uses, compiled.paths

    def paths(self, variable: str) -> list[references.Path]:
        """The fields of a variable that the expression names."""
        return self._paths.get(variable, [])

    def evaluate(self, variables: Variables, absent: object = None) -> Any:
        """`absent` is the result for an optional that has no value."""
        if self in variables.hidden:
            return f"{HIDDEN}{self.path}"
        answer, is_secret = variables.answer(self), bool(self.uses & {GENERATED, SECRET})
        if answer.error is None:
            if is_secret:
                variables.conceal(answer.value)
            return next(iter(answer.value), absent) if self.type.startswith(worker.OPTIONAL) else answer.value
        cause = _tidy(answer.error)
        for limit in (TOO_LONG, bounded.TOO_MUCH_TEXT, worker.TOO_MUCH_OUTPUT):
            if limit in cause:
                raise ExpressionError(self.path, limit)
        if cause.startswith("Unimplemented type"):
            raise ExpressionError(self.path, "this holds an optional; use .orValue(), [?item] or {?key: value}")
        if (lacking := _NOT_THERE.search(cause)) and (awaited := self._awaited(variables, lacking["key"])):
            raise Waiting(f"waiting for {awaited}")
        if cause.startswith("No matching overloads found"):
            cause = f"{cause}{references.describe_types(self.paths('values'), variables.data['values'])}"
        error = EvaluationError(self.path, cause, self.source)
        raise error.discreet if is_secret or self.uses & {LIVE, SELF} else error

    def _awaited(self, variables: Variables, key: str | None) -> str:
        """What a live object lacks so far, unless it is the values that lack the key."""
        for variable in (LIVE, SELF, "values"):
            for path in self.paths(variable):
                if key is not None and references.first_missing(path, variables.data[variable]) == key:
                    return "" if variable == "values" else ".".join((variable, *path))
        return " ".join(self.source.split()) if self.uses & {LIVE, SELF} else ""


class Predicate(Expression):
    def __init__(
        self, source: str, path: str, allowed: frozenset[str] = frozenset(), compiler: Compiler | None = None
    ) -> None:
        super().__init__(source, path, allowed, compiler)
        if self.type not in ("BOOL", "DYN"):
            raise ExpressionError(path, f"this gives {self.type.lower()}; it must give true or false")

    def holds(self, variables: Variables) -> bool:
        result = self.evaluate(variables)
        if not isinstance(result, bool):
            raise ExpressionError(self.path, f"this gave {describe_type(result)}; it must give true or false")
        return result


def _describe(overrun: pool.Overrun) -> str:
    seconds, mebibytes = limits.EXPRESSION_COMPILE_SECONDS, limits.EVALUATION_BYTES // limits.MIB
    limit = f"{seconds:g} s of CPU" if isinstance(overrun, pool.TooSlow) else f"{mebibytes} MiB of memory"
    return f"compiling this takes over {limit}; simplify it"


def _check_text(value: Any, path: str) -> None:
    """The CEL binding would cut a string short at a NUL without a word."""
    if isinstance(value, str) and "\0" in value:
        raise ExpressionError(path, "holds a NUL character; encode binary data as base64")
    if isinstance(value, Mapping):
        for key, item in value.items():
            _check_text(key, path)
            _check_text(item, f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check_text(item, f"{path}[{index}]")


def _tidy(message: str) -> str:
    first = re.sub(r"^([A-Z_]+: )+| \[[A-Z_]+\]$| \(in container ''\)", "", message.partition("\n")[0])
    first = first.replace(bounded.PREFIX, "")
    return re.sub(r"^<input>:(\d+):(\d+): ", r"at \1:\2: ", first).replace("Key not found in map :", "no such key:")
