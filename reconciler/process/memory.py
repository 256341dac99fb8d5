"""Settings that affect the whole interpreter. `run` applies them, and a program that embeds an operator does not."""

import ctypes
import gc

import anyio

_SCAVENGE_SECONDS = 60.0


def calm_the_collector() -> None:
    """Imported modules never become garbage, and a pass frees nearly all that it makes by reference count."""
    gc.freeze()
    gc.set_threshold(5_000, 10, 10)


async def scavenge() -> None:
    """Keep the resident size near what is in use. Without this it climbs for hours under broken connections.

    Each of those leaves a reference cycle that is too old for all but a full collection, and frees TLS buffers from
    the middle of the heap, whose pages glibc keeps until it is asked for them.
    """
    trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda keep: 0)
    while True:
        await anyio.sleep(_SCAVENGE_SECONDS)
        gc.collect()
        trim(ctypes.c_size_t(0))
