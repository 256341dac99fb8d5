"""Which versions of Kubernetes are supported."""

import re

from reconciler.kube.connection import Connection
from reconciler.kube.errors import ApiError

OLDEST = (1, 30)


async def why_unsupported(connection: Connection) -> str:
    """Empty for a server that is new enough, or will not say."""
    try:
        reply = await connection.request("read the server's version", "GET", "/version")
    except ApiError:
        return ""
    found = re.search(rb'"gitVersion":\s*"v(\d+)\.(\d+)', reply)
    if not found or (int(found[1]), int(found[2])) >= OLDEST:
        return ""
    return f"this cluster runs Kubernetes {int(found[1])}.{int(found[2])}, and 1.{OLDEST[1]} is the oldest supported"
