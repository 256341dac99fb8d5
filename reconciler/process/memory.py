"""Settings for the whole interpreter. `run` applies them, and a program that embeds an operator does not."""

import ctypes
import gc

import anyio

_TRIM_SECONDS = 60.0


def collect_less_often() -> None:
    """A reconcile frees nearly all that it makes by reference count, but only after Python has searched it for cycles.

    Those searches, and the searches of the imported modules, would take a tenth of the CPU.
    """
    gc.freeze()
    gc.set_threshold(10_000)


async def keep_trimming() -> None:
    """Give freed memory back. While connections keep breaking, the resident size would otherwise climb for hours.

    A closed connection leaves a cycle that only a full collection finds, and TLS buffers in the middle of the heap.
    glibc keeps such pages until it is asked for them. Other C libraries have no such call.
    """
    trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda keep: 0)
    while True:
        await anyio.sleep(_TRIM_SECONDS)
        gc.collect()
        trim(ctypes.c_size_t(0))
