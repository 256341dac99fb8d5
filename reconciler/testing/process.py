"""A child process that does not outlive its parent.

Guarantees: when the parent ends, however it ends and whichever thread started the child, the child and its
descendants are killed. A guardian shell leads the child's process group and blocks reading a pipe that only the
parent can write to; at end of file it kills the group. The guardian starts first, so no instant is unguarded.

Assumptions: a POSIX system with /bin/sh.

Caveats: a descendant that moves to another process group escapes, and a copy of the parent made by fork without
exec counts as the parent. Ctrl-C at a terminal reaches only the parent, which decides what to stop.
"""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

# The kernel sends SIGHUP to an orphaned group that has a stopped member, which is just when the guardian is needed.
_GUARDIAN = "trap '' HUP INT TERM; read -r line; kill -s KILL 0"


class ProcessGroup:
    """The guardian, and whatever joins it."""

    def __init__(self) -> None:
        self._guardian = subprocess.Popen(
            ["/bin/sh", "-c", _GUARDIAN],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.id = self._guardian.pid

    def start(
        self,
        argv: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None,
        cwd: Path | None,
        pass_fds: Sequence[int] = (),
    ) -> subprocess.Popen[bytes]:
        """If it cannot be started, the group is killed."""
        try:
            with log.open("ab") as output:
                return subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    env=env,
                    cwd=cwd,
                    pass_fds=pass_fds,
                    process_group=self.id,
                )
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        # Until the guardian is reaped, its id cannot pass to another group.
        if self._guardian.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.id, signal.SIGKILL)
            self._guardian.communicate()


class Process:
    """Starts `argv` at once, appending its stdout and stderr to `log`. `env` replaces the environment.

    Leaving a `with` block stops it.
    """

    def __init__(
        self,
        argv: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.log = log
        """The file that gets the process's output."""
        log.parent.mkdir(parents=True, exist_ok=True)
        self._log_start = log.stat().st_size if log.exists() else 0
        self._group = ProcessGroup()
        self._child = self._group.start(argv, log, env, cwd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        """The process's id."""
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        """None while it runs; minus the signal's number if a signal ended it."""
        return self._child.poll()

    def output(self) -> str:
        """What it has written so far, without what the log held before it started."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def send_signal(self, number: int) -> None:
        """Send a signal to the process, but not to its descendants."""
        self._child.send_signal(number)

    def wait(self, timeout: float | None = None) -> int:
        """Return the exit code once it ends by itself, or raise `subprocess.TimeoutExpired`."""
        return self._child.wait(timeout)

    def kill(self) -> int:
        """SIGKILL it and its descendants, and return its exit code."""
        self._group.kill()
        self._child.kill()
        return self._child.wait()

    def stop(self, timeout: float = 10) -> int:
        """SIGTERM it, SIGKILL whatever is left after `timeout` seconds, and return its exit code."""
        try:
            self._child.terminate()
            # A stopped process would not see the SIGTERM.
            self._child.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(timeout)
        finally:
            code = self.kill()
        return code
