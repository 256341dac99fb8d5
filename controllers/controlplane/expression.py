"""CEL expressions over `values` and `metadata`, giving JSON. They are checked here, and evaluated in a worker."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from controllers.controlplane import bounded, limits, pool, worker
from controllers.controlplane.rewriting import TOO_LONG, in_key_order, with_bounded_calls
from reconciler import ReconcileError, TerminalError

_pool = pool.Pool()


class ExpressionError(TerminalError):
    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"{path}: {cause}")


class EvaluationError(ExpressionError):
    """CEL's own complaint, which can quote an operand."""

    def __init__(self, path: str, cause: str, source: str) -> None:
        super().__init__(path, cause)
        key = re.fullmatch(r'no such key: "(.+)"', cause)
        # A short computed key could be found in the source by chance, so it has to stand there as a field or a string.
        written = key and re.search(rf"""[.?"']{re.escape(key[1])}(?!\w)""", source)
        harmless = written or cause.startswith("No matching overloads found")
        self.discreet = ExpressionError(path, cause if harmless else "this failed; the cause could quote a secret")


class Variables:
    """What one pass's expressions are evaluated against, and what they may still cost. Evaluating blocks."""

    def __init__(self, values: Mapping[str, Any], metadata: Mapping[str, Any]) -> None:
        _check_text(values, "values")
        _check_text(metadata, "metadata")
        self._encoded = msgspec.Raw(msgspec.json.encode({"values": values, "metadata": metadata}))
        self._namespace = metadata.get("namespace", "")
        self._budget = worker.Budget(limits.EVALUATION_SECONDS, limits.OUTPUT_BYTES)
        self._answers: dict[Expression, worker.Answer] = {}
        self._failure: ReconcileError | None = None
        """Once this is set, nothing more is evaluated."""

    def prepare(self, expressions: Sequence["Expression"]) -> None:
        """Evaluate these in one request, as far as the first that fails. A failure is raised by `answer`."""
        if not expressions or self._failure:
            return
        answers: list[worker.Answer] = []
        try:
            if self._budget.seconds <= 0:
                raise pool.too_slow()
            request = worker.Request(self._encoded, [each.program for each in expressions], self._budget)
            _pool.ask(self._namespace, request, answers)
        except pool.Overrun as error:
            self._failure = ExpressionError(expressions[len(answers)].path, str(error))
        except pool.Unavailable as error:
            self._failure = ReconcileError(str(error))
        self._answers.update(zip(expressions, answers, strict=False))
        if answers:
            self._budget = answers[-1].budget

    def answer(self, expression: "Expression") -> worker.Answer:
        if expression not in self._answers:
            self.prepare([expression])
        if self._failure and expression not in self._answers:
            raise self._failure.with_traceback(None)
        return self._answers.pop(expression)


class Expression:
    def __init__(self, source: str, path: str) -> None:
        self.path = path
        self._source = source
        if len(source) > limits.EXPRESSION_CHARACTERS:
            raise ExpressionError(path, f"an expression may have at most {limits.EXPRESSION_CHARACTERS:,} characters")
        try:
            # As written first, so that an error's position is the author's.
            compiled = worker.environment().compile(source)
            self.type = compiled.return_type().name()
            ordered = in_key_order(source)
            stable = with_bounded_calls(ordered)
            self._is_optional = self.type.startswith("optional_type")
            if self._is_optional:
                # The binding cannot return an optional, so it becomes a list of one item or none.
                stable = f"dyn([?({stable}\n).optMap(x, dyn(x))])"
            if stable != source:
                compiled = worker.environment().compile(stable)
        except RuntimeError as error:
            raise ExpressionError(path, _tidy(str(error))) from None
        self.program = worker.Program(compiled.serialize(), has_loop=ordered != source)

    def evaluate(self, variables: Variables, absent: object = None) -> Any:
        """`absent` is the result for an optional that has no value."""
        answer = variables.answer(self)
        if answer.error is None:
            return next(iter(answer.value), absent) if self._is_optional else answer.value
        cause = _tidy(answer.error)
        for limit in (TOO_LONG, bounded.TOO_MUCH_TEXT, worker.TOO_MUCH_OUTPUT):
            if limit in cause:
                raise ExpressionError(self.path, limit)
        if cause.startswith("Unimplemented type"):
            raise ExpressionError(self.path, "this holds an optional; use .orValue(), [?item] or {?key: value}")
        raise EvaluationError(self.path, cause, self._source)


class Predicate(Expression):
    def __init__(self, source: str, path: str) -> None:
        if source.lstrip().startswith("${{"):
            raise ExpressionError(path, "this is an expression already; write it without ${{ }}")
        super().__init__(source, path)
        if self.type not in ("BOOL", "DYN"):
            raise ExpressionError(path, f"this gives {self.type.lower()}; it must give true or false")

    def holds(self, variables: Variables) -> bool:
        result = self.evaluate(variables)
        if not isinstance(result, bool):
            raise ExpressionError(self.path, f"this gave {describe_type(result)}; it must give true or false")
        return result


def describe_type(value: Any) -> str:
    names = {str: "a string", int: "a number", float: "a number", bool: "a boolean", list: "a list", dict: "a map"}
    return names.get(type(value), "null")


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
