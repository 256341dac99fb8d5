"""A scenario's `preload`: starting a Python controller without importing its libraries again.

A fork server is the controller's own command, which `preload/sitecustomize.py` halts once the modules are imported.

Guarantees: each start is a new process that has run none of the controller's program. It has its own run's
environment, and ends as a `Process` does. Forks share their server's hash seed, so two servers take turns: a restarted
controller never has the seed of the one that was killed.

Assumptions: one fork runs at a time.

Caveats: what a module does as it is imported is done once for a server. A bug that depends on the order of a set gets
one chance to show for each server, not for each trial. So a run's first server makes one fork, the second two, and so
on up to a limit: a short run loses few chances, and a long one has many.
"""

import itertools
import os
import signal
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

from reconciler.testing.crash.preload import sitecustomize
from reconciler.testing.crash.scenario import ScenarioError
from reconciler.testing.process import ProcessGroup

NOT_PYTHON = f"preload: {sitecustomize.NOT_PYTHON}"

_SERVERS, _MOST_FORKS = 2, 64


class _Server:
    def __init__(self, argv: Sequence[str], log: Path, env: Mapping[str, str], cwd: Path, most_forks: int) -> None:
        self.argv, self.forks, self.most_forks = argv, 0, most_forks
        self._group = ProcessGroup()
        self.pipe, theirs = Pipe()
        path = os.pathsep.join(filter(None, [str(Path(sitecustomize.__file__).parent), env.get("PYTHONPATH")]))
        with theirs:
            self.env = {**env, "PYTHONPATH": path, sitecustomize.PIPE_VARIABLE: str(theirs.fileno())}
            self.process = self._group.start(argv, log, self.env, cwd, pass_fds=[theirs.fileno()])

    def send(self, message: object) -> None:
        # If the server has ended, the next read says why.
        with suppress(ConnectionError):
            self.pipe.send(message)

    def close(self) -> None:
        self._group.kill()
        self.process.kill()
        self.process.wait()
        self.pipe.close()


class Fork:
    """One start of the controller. Its members raise `ScenarioError` if the server has failed."""

    def __init__(self, server: _Server, env: Mapping[str, str]) -> None:
        self._server, self._group = server, ProcessGroup()
        self._replies: list[int] = []
        """The fork's id, and then its exit code."""
        server.forks += 1
        # Only the changes, so that a variable which an import has set stays.
        changes = {name: env.get(name) for name in {*env, *server.env} if env.get(name) != server.env.get(name)}
        server.send((self._group.id, changes))

    @property
    def has_started(self) -> bool:
        return self._reply(0) is not None

    @property
    def pid(self) -> int:
        """The server's, while that is still importing."""
        return self._reply(0) or self._server.process.pid

    @property
    def returncode(self) -> int | None:
        return self._reply(1)

    def kill(self) -> None:
        with suppress(ScenarioError):
            if self.has_started:
                self._group.kill()
                if self.returncode is None:
                    # It may have left the group.
                    with suppress(ProcessLookupError):
                        os.kill(self.pid, signal.SIGKILL)
                self._reply(1, timeout=5)
        # With no word that the fork has ended, the server could yet make one, or answer the next start out of turn.
        if not self._replies[1:]:
            self._server.close()
        self._group.kill()

    def _reply(self, number: int, timeout: float = 0) -> int | None:
        try:
            while len(self._replies) <= number and self._server.pipe.poll(timeout):
                if isinstance(reply := self._server.pipe.recv(), str):
                    raise ScenarioError(f"preload: {reply}")
                self._replies.append(reply)
        except (EOFError, OSError):
            raise ScenarioError(
                "preload: the fork server has ended" if self._server.forks > 1 else NOT_PYTHON
            ) from None
        return self._replies[number] if number < len(self._replies) else None


class ForkServers:
    def __init__(self, modules: Sequence[str], numbers: Iterator[int] | None = None) -> None:
        """`numbers` counts from 1 the servers of all jobs, so that more jobs do not mean more imports."""
        self._modules, self._numbers = modules, numbers or itertools.count(1)
        self._servers: deque[_Server] = deque()

    def start(self, argv: Sequence[str], *, log: Path, env: Mapping[str, str], cwd: Path) -> Fork:
        if len(self._servers) == _SERVERS:
            server = self._servers.popleft()
            if server.argv == argv and server.forks < server.most_forks and not server.pipe.closed:
                self._servers.append(server)
                return Fork(server, env)
            server.close()
        self._servers.append(server := _Server(argv, log, env, cwd, min(next(self._numbers), _MOST_FORKS)))
        server.send((list(argv), self._modules))
        return Fork(server, env)

    def close(self) -> None:
        while self._servers:
            self._servers.pop().close()
