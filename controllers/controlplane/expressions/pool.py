"""The operator's side of the processes that evaluate CEL: starting them, and sharing them between namespaces."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from controllers.controlplane import limits
from controllers.controlplane.expressions.worker import OUT_OF_MEMORY, Answer, Budget, Program, Request, environment

# Where C++ cannot pass a failed allocation on as an exception, it aborts or follows a null pointer.
_MEMORY_ENDINGS = (OUT_OF_MEMORY, -signal.SIGABRT, -signal.SIGSEGV)

_MOST_WORKERS = 2
_PATIENCE_SECONDS = 1.0
_PENALTY_SECONDS = 60.0


class Overrun(Exception):
    """The next expression passed a limit."""


class Unavailable(Exception):
    """The next expression was not evaluated, through no fault of its own."""


def too_slow() -> Overrun:
    return Overrun(f"this ControlPlane's expressions took over {limits.EVALUATION_SECONDS:g} s of CPU")


class _Worker:
    def __init__(self) -> None:
        # With -P, nothing is imported from the working directory. CEL's own log could quote a value.
        argv = [sys.executable, "-P", "-m", Request.__module__]
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def ask(self, request: Request, answers: list[Answer]) -> None:
        assert self.process.stdin
        assert self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(msgspec.json.encode(request) + b"\n")
            self.process.stdin.flush()
        for _ in request.programs:
            if not (line := self.process.stdout.readline()).endswith(b"\n"):
                raise self._ending()
            answers.append(msgspec.json.decode(line, type=Answer))
            if answers[-1].error is not None:
                return

    def close(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()

    def _ending(self) -> Exception:
        code = self.process.wait()
        if code == -signal.SIGPROF:
            return too_slow()
        if code in _MEMORY_ENDINGS:
            return Overrun(f"an expression may use at most {limits.EVALUATION_BYTES // limits.MIB} MiB of memory")
        return Unavailable(f"the process that evaluates expressions ended with code {code}")


class Pool:
    """Workers, started when first needed. Call it from threads.

    A namespace has one request under way at most, so it cannot take every worker. Each request that waits for its
    namespace's turn holds up one of the operator's few passes, so none waits for long.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._idle: list[_Worker] = []
        self._running: dict[str, bool] = {}
        """For each namespace with a request under way, whether its worker has finished starting."""
        self._costly: dict[str, float] = {}
        """For each namespace that has been costly of late, until when its requests wait for no turn."""

    def ask(self, namespace: str, request: Request, answers: list[Answer]) -> None:
        """Adds to `answers`, so that those before an `Overrun` or `Unavailable` are kept."""
        with self._turn(namespace), self._worker(namespace) as worker:
            try:
                worker.ask(request, answers)
            except Overrun:
                self._penalize(namespace)
                raise
            if limits.EVALUATION_SECONDS - answers[-1].budget.seconds > _PATIENCE_SECONDS:
                self._penalize(namespace)

    @contextmanager
    def _turn(self, namespace: str) -> Iterator[None]:
        with self._changed:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while namespace in self._running or len(self._running) >= _MOST_WORKERS:
                now = time.monotonic()
                if not self._running.get(namespace):
                    # Waiting for another namespace, or for a worker to start, is not this namespace's doing.
                    deadline = now + _PATIENCE_SECONDS
                if now > deadline or self._costly.get(namespace, 0) > now:
                    raise Unavailable("costly expressions in this namespace are evaluated one at a time; retrying")
                self._changed.wait(deadline - now)
            self._running[namespace] = bool(self._idle)
        try:
            yield
        finally:
            with self._changed:
                del self._running[namespace]
                self._changed.notify_all()

    @contextmanager
    def _worker(self, namespace: str) -> Iterator[_Worker]:
        with self._changed:
            worker = self._idle.pop() if self._idle else None
        try:
            if worker and worker.process.poll() is not None:
                worker.close()
                worker = None
            if worker is None:
                worker = _Worker()
                # A first answer shows that the worker has started.
                trivial = Program(environment().compile("true").serialize(), has_loop=False)
                worker.ask(Request(msgspec.Raw(b"{}"), [trivial], Budget(60.0, limits.KIB)), [])
            with self._changed:
                self._running[namespace] = True
            yield worker
        except BaseException:
            if worker:
                worker.close()
            raise
        with self._changed:
            self._idle.append(worker)

    def _penalize(self, namespace: str) -> None:
        with self._changed:
            now = time.monotonic()
            self._costly = {name: until for name, until in self._costly.items() if until > now}
            self._costly[namespace] = now + _PENALTY_SECONDS
