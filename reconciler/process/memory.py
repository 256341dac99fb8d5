"""Settings for the whole interpreter. `run` applies them, and a program that embeds an operator does not."""

import ctypes
import gc
import itertools

import anyio

_TRIM_SECONDS, _TRIMS_PER_COLLECTION = 5.0, 12
_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def tune() -> None:
    """A reconcile frees nearly all that it makes by reference count, but only after Python has searched it for cycles.

    Those searches, and the searches of the imported modules, would take a tenth of the CPU. glibc would give each
    thread a heap of its own, with its own unused pages, though only one of them runs at a time.
    """
    gc.freeze()
    gc.set_threshold(10_000)
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


async def keep_trimming() -> None:
    """Give freed memory back. While connections keep breaking, the resident size would otherwise climb for hours.

    A closed connection leaves a cycle that only a full collection finds, and TLS buffers in the middle of the heap.
    glibc keeps such pages until it is asked for them. Asking takes a fiftieth of a collection's time.
    """
    for trims in itertools.count(1):
        await anyio.sleep(_TRIM_SECONDS)
        if not trims % _TRIMS_PER_COLLECTION:
            gc.collect()
        _call_glibc("malloc_trim", ctypes.c_size_t(0))


def _call_glibc(name: str, *arguments: object) -> None:
    """Other C libraries have no such calls."""
    if function := getattr(_libc, name, None):
        function(*arguments)
