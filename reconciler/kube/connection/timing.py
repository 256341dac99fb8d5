"""How long a connection waits, in seconds."""

from typing import NamedTuple


class Timing(NamedTuple):
    request: float = 30.0
    stream_silence: float = 90.0
    """A live watch gets a bookmark or ends sooner than this, so a longer silence means that its connection is dead."""
    reread: float = 60.0
    plugin: float = 60.0
    plugin_pause: float = 1.0
    """Keeps a plugin that fails, or whose answers are rejected or already expired, from running back to back."""
