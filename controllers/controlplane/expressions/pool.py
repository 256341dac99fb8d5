"""The operator's side of the processes that compile and evaluate CEL: starting them, and sharing them fairly."""

import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

import msgspec

from controllers.controlplane import limits
from controllers.controlplane.expressions.worker import OUT_OF_MEMORY, Answer, Compiled, Request, SchemaTrial, Source

_Reply = TypeVar("_Reply")

# Where C++ cannot pass a failed allocation on as an exception, it aborts or follows a null pointer.
_MEMORY_ENDINGS = (OUT_OF_MEMORY, -signal.SIGABRT, -signal.SIGSEGV)

_MOST_WORKERS = 2
_COSTLY_SECONDS = 0.5
_PENALTY_SECONDS = 60.0
# No namespace can have this name.
_COMPILING = "/"


class Overrun(Exception):
    """The next expression passed a limit."""


class TooSlow(Overrun):
    """The limit was that on CPU time."""


class Unavailable(Exception):
    """The next expression was not evaluated, through no fault of its own."""


class _Worker:
    def __init__(self) -> None:
        # With -P, nothing is imported from the working directory. CEL's own log could quote a value.
        argv = [sys.executable, "-P", "-m", Request.__module__]
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def send(self, request: Request | Source | SchemaTrial) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.write(msgspec.json.encode(request) + b"\n")
            self.process.stdin.flush()

    def receive(self, sort: type[_Reply]) -> _Reply:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()).endswith(b"\n"):
            raise self._ending()
        return msgspec.json.decode(line, type=sort)

    def close(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()

    def _ending(self) -> Exception:
        code = self.process.wait()
        if code == -signal.SIGPROF:
            return TooSlow()
        if code in _MEMORY_ENDINGS:
            return Overrun(f"an expression may use at most {limits.EVALUATION_BYTES // limits.MIB} MiB of memory")
        return Unavailable(f"the process that evaluates expressions ended with code {code}")


class Pool:
    """Workers, started when first needed. Call it from threads.

    A request waits for as long as it takes, and namespaces are served in rotation. A namespace has one worker at most.
    All those that have been costly of late have one between them. Compiling counts as one more namespace, which is
    never costly, since every Blueprint would then wait behind the costly tenants.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._waiting: dict[str, deque[threading.Condition]] = {}
        """By namespace, with the one that was served longest ago first."""
        self._running: set[str] = set()
        self._costly: dict[str, float] = {}
        """Until when each namespace counts as costly."""

    def ask(self, namespace: str, request: Request, answers: list[Answer]) -> None:
        """Adds to `answers`, so that those before an `Overrun` or `Unavailable` are kept."""
        with self._slot(namespace), self._worker(namespace) as worker:
            worker.send(request)
            for _ in request.programs:
                answers.append(worker.receive(Answer))
                if answers[-1].error is not None:
                    break
            if limits.EVALUATION_SECONDS - answers[-1].budget.seconds > _COSTLY_SECONDS:
                self._penalize(namespace)

    def compile(self, source: Source) -> Compiled:
        with self._slot(_COMPILING), self._worker(_COMPILING) as worker:
            worker.send(source)
            return worker.receive(Compiled)

    def try_schema(self, trial: SchemaTrial) -> int:
        """In a new worker, since one that has memory to reuse could not tell how much this takes."""
        with self._slot(_COMPILING), closing(_Worker()) as worker:
            worker.send(trial)
            return worker.receive(int)

    @contextmanager
    def _slot(self, namespace: str) -> Iterator[None]:
        ticket = threading.Condition(self._lock)
        with self._lock:
            (queue := self._waiting.setdefault(namespace, deque())).append(ticket)
            try:
                # With a timeout, since a namespace stops being costly with no event to say so.
                while self._next() is not ticket:
                    ticket.wait(1.0)
            finally:
                queue.remove(ticket)
                if not queue:
                    del self._waiting[namespace]
            self._running.add(namespace)
            self._wake_next()
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(namespace)
                if namespace in self._waiting:
                    self._waiting[namespace] = self._waiting.pop(namespace)
                self._wake_next()

    def _wake_next(self) -> None:
        if ticket := self._next():
            ticket.notify()

    def _next(self) -> threading.Condition | None:
        """The ticket of the request that may start now, if any may."""
        if len(self._running) >= _MOST_WORKERS:
            return None
        now = time.monotonic()
        costly = {namespace for namespace, until in self._costly.items() if until > now}
        barred = self._running | costly if self._running & costly else self._running
        return next((queue[0] for namespace, queue in self._waiting.items() if namespace not in barred), None)

    @contextmanager
    def _worker(self, namespace: str) -> Iterator[_Worker]:
        with self._lock:
            worker = self._idle.pop() if self._idle else None
        if worker and worker.process.poll() is not None:
            worker.close()
            worker = None
        worker = worker or _Worker()
        try:
            yield worker
        except BaseException as error:
            worker.close()
            if isinstance(error, Overrun) and namespace != _COMPILING:
                self._penalize(namespace)
            raise
        with self._lock:
            self._idle.append(worker)

    def _penalize(self, namespace: str) -> None:
        with self._lock:
            now = time.monotonic()
            self._costly = {name: until for name, until in self._costly.items() if until > now}
            self._costly[namespace] = now + _PENALTY_SECONDS
