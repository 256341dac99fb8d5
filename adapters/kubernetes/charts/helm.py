"""One run of `helm template`, with no cluster and no environment, and with limits on time, memory and output.

A run holds a slot only for its first second, so a chart that hangs keeps no other waiting. Only so many may go on
beyond that, and any further slow one is stopped and tried again later.
"""

import os
import shutil
import signal
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import ByteReceiveStream, Process
from anyio.lowlevel import RunVar

from reconciler import Object, ReconcileError, TerminalError, testing, to_yaml

_SLOTS, _SLOT_SECONDS, _MOST_SLOW = 4, 1.0, 8
_NO_PROXY_THERE = "http://127.0.0.1:9"
# A chart's JSON schema may name others by URL, and the proxy keeps helm from fetching them.
_ENVIRONMENT = {
    "HOME": "/nonexistent",
    "KUBECONFIG": os.devnull,
    "GOMAXPROCS": "1",
    # A short run spends a fifth of its time collecting garbage that its exit would free.
    "GOGC": "400",
    "GOMEMLIMIT": "512MiB",
    "HTTP_PROXY": _NO_PROXY_THERE,
    "HTTPS_PROXY": _NO_PROXY_THERE,
}


class Killed(ReconcileError):
    """For its use of CPU, or by the kernel for want of memory, which may pass."""


class Limits(NamedTuple):
    cpu_seconds: int = 10
    seconds: float = 45.0
    """This passes first only on a machine that is short of CPU."""
    memory_mib: int = 1024
    output_mib: int = 16


LIMITS = Limits()


class _Slots:
    def __init__(self) -> None:
        self.quick, self.slow = anyio.Semaphore(_SLOTS), anyio.Semaphore(_MOST_SLOW)


_slots = RunVar[_Slots]("helm slots")


def find_helm() -> str:
    """The one on the PATH, or else the one that `local up` has fetched."""
    if not (found := shutil.which("helm") or testing.cached_helm()):
        remedy = (
            "add Helm 4 to the operator's image or, on your own machine, install it or run `reconciler local up` once"
        )
        raise ReconcileError(f"cannot render the chart: there is no helm on the PATH; {remedy}")
    return str(Path(found).absolute())


async def template(
    source: Path | bytes, release_name: str, values: Object, flags: Sequence[str], limits: Limits = LIMITS
) -> bytes:
    """What helm prints. A failure that the same input would meet again is a `TerminalError`."""
    # The kernel enforces these two, so they hold even if this process is killed.
    limited = f'ulimit -t {limits.cpu_seconds}; ulimit -d {limits.memory_mib * 1024}; ulimit -c 0; exec "$@"'
    command = ["/bin/sh", "-c", limited, "sh", find_helm(), "template", "--values=-", *flags, "--", release_name]
    _slots.set(slots := _slots.get(None) or _Slots())
    with ExitStack() as held, ExitStack() as quick:
        await slots.quick.acquire()
        quick.callback(slots.quick.release)
        # Files with no name, so that a kill leaves no values on disk.
        given, archive = (held.enter_context(tempfile.TemporaryFile()) for _ in range(2))
        for file, content in (
            (given, to_yaml([values]).encode()),
            (archive, source if isinstance(source, bytes) else b""),
        ):
            file.write(content)
            file.seek(0)
        command.append(f"/dev/fd/{archive.fileno()}" if isinstance(source, bytes) else str(source))
        process = await anyio.open_process(command, stdin=given, env=_ENVIRONMENT, cwd="/", pass_fds=[archive.fileno()])
        output, errors, is_crowded = bytearray(), bytearray(), False
        try:
            with anyio.move_on_after(limits.seconds) as timeout:
                async with anyio.create_task_group() as tasks:
                    for stream, buffer in ((process.stdout, output), (process.stderr, errors)):
                        tasks.start_soon(_collect, process, stream, buffer, limits.output_mib << 20)
                    with anyio.move_on_after(_SLOT_SECONDS):
                        await process.wait()
                    quick.close()
                    if process.returncode is None and (is_crowded := not slots.slow.value):
                        _kill(process)
                    elif process.returncode is None:
                        async with slots.slow:
                            await process.wait()
                await process.wait()
        finally:
            _kill(process)
            with anyio.CancelScope(shield=True):
                await process.aclose()
    if is_crowded:
        raise ReconcileError(f"the chart is slow to render, and {_MOST_SLOW} others are already; it is tried again")
    if timeout.cancelled_caught:
        raise ReconcileError(f"helm did not finish within {limits.seconds:g}s")
    if max(len(output), len(errors)) > limits.output_mib << 20:
        raise TerminalError(f"the chart prints more than the limit of {limits.output_mib} MiB")
    if process.returncode:
        raise _failure(process.returncode, errors.decode(errors="replace"), limits)
    return bytes(output)


async def _collect(process: Process, stream: ByteReceiveStream | None, buffer: bytearray, most: int) -> None:
    assert stream
    async for chunk in stream:
        buffer += chunk
        if len(buffer) > most:
            return _kill(process)
    return None


def _kill(process: Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            process.kill()


def _failure(code: int, errors: str, limits: Limits) -> ReconcileError:
    if code in (-signal.SIGKILL, -signal.SIGXCPU):
        return Killed(f"helm was killed; a render may take {limits.cpu_seconds}s of CPU")
    if "out of memory" in errors or "cannot allocate memory" in errors:
        return TerminalError(f"the chart needs more than the limit of {limits.memory_mib:,} MiB of memory")
    # About one time in twenty, Go's runtime crashes on a refused allocation before it can say so.
    if errors.startswith("SIGSEGV"):
        return Killed(f"helm crashed, most likely at the limit of {limits.memory_mib:,} MiB of memory")
    message = errors[max(errors.find("Error: "), 0) :].removeprefix("Error: ").partition("\nUse --debug flag")[0]
    # It is not cut short here, since half a secret could not be masked.
    sort = TerminalError if code == 1 else ReconcileError
    return sort(f"helm: {message.strip() or f'exit status {code}'}")
