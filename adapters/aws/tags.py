"""The tags that name a resource's cluster and owner. These are a stored format."""

import base64
import hashlib
import re
from collections.abc import Iterable, Mapping

PREFIX = "reconciler.dev/"
CLUSTER = f"{PREFIX}cluster"
OWNER = f"{PREFIX}owner"
LAUNCH = f"{PREFIX}launch"
"""A digest of the settings that an instance was launched with, `ENCRYPTED`, `SIGNED`, and `+node` if it is to register.

If a change to the user data is to replace nothing, a second digest stands first: one that leaves its content out.
If the AMI came from a parameter, `from-` and the `source` of its `Pin` follow the digests.
"""
ENCRYPTED = "+encrypted"
"""The instance's volumes are encrypted unless its spec said otherwise. Earlier releases left that to the account."""
SIGNED = "+signed"
"""The instance's client token starts with its owner's digest. Those of the first release are random throughout."""
KEPT = "kept:"
"""Stands before the owner tag's value once the pool has been deleted and has left its machines running."""
KEYS = f"{PREFIX}tag-keys"
"""Which other tags the operator set and may remove, as a short digest of each key: whole keys would not fit."""

MAX_USER_TAGS = 45
"""EC2 allows 50, of which we use the four above and Name."""
MAX_VALUE_LENGTH = 256

_WIDTH = 5


def with_keys(tags: Mapping[str, str]) -> dict[str, str]:
    return {**tags, KEYS: "".join(sorted(map(_key_digest, tags)))}


def dropped_keys(live: Mapping[str, str], wanted: Iterable[str]) -> tuple[str, ...]:
    """The keys that the operator once set and the spec no longer has. Keys that others set are left alone."""
    recorded = live.get(KEYS, "")
    ours = {recorded[start : start + _WIDTH] for start in range(0, len(recorded), _WIDTH)}
    others = (key for key in live.keys() - set(wanted) if not key.startswith((PREFIX, "aws:")))
    return tuple(sorted(key for key in others if _key_digest(key) in ours))


def with_first_digest(launch: str, digest: str) -> str:
    """The launch tag with this as its digest that leaves out the user data's content."""
    return f"{digest}+" + re.sub(r"^[0-9a-f]{16}\+(?=[0-9a-f]{16})", "", launch)


def ami_source(launch: str) -> str:
    return launch.partition("+from-")[2].partition("+")[0]


def with_ami_source(launch: str, source: str) -> str:
    """The launch tag with this as the source of its AMI, or with none."""
    part = f"+from-{source}" if source else ""
    return re.sub(r"^([0-9a-f]{16}(\+[0-9a-f]{16})*)(\+from-\w+)?", lambda found: found[1] + part, launch)


def is_our_token(token: str, identity: str = "") -> bool:
    """Whether the engine could have made this client token, and for this owner if one is given.

    Whatever copies an instance's tags does not copy its token, and nothing can change the token.
    """
    start = hashlib.sha256(identity.removeprefix(KEPT).encode()).hexdigest()[:12] if identity else ""
    return bool(re.fullmatch("[0-9a-f]{32}", token)) and token.startswith(start)


def _key_digest(key: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(key.encode()).digest()).decode()[:_WIDTH]
