"""Before a pool's first purchase: whether the policy would let it be given back.

There is nothing real to ask about yet, so EC2 is asked to remove an id that cannot exist. A policy that allows removal
only for tagged machines may deny that too. The denial therefore counts only if tagging the same id, which the printed
policy allows on the same condition, is not denied.
"""

from collections.abc import Awaitable

from adapters.aws import tags
from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.errors import Ec2Error, ErrorKind

SKIP = "reconciler.dev/skip-removal-check"
NO_INSTANCE, NO_HOST = "i-00000000000000000", "h-00000000000000000"


async def obstacle(ec2: Ec2, *, hosts: bool) -> str:
    """Why a purchase could not be undone, or empty if nothing shows that."""
    # ReleaseHosts has no dry run.
    probes = {NO_INSTANCE: ec2.dry_run_terminate, **({NO_HOST: ec2.release} if hosts else {})}
    for id, remove in probes.items():
        if (denial := await _denial(remove(id))) and not await _denial(ec2.dry_run_tag(id, {tags.KEYS: ""})):
            override = f"If it is allowed on a condition, annotate the pool with {SKIP}=true"
            return f"nothing is created that could not be removed: {denial}. {override}"
    return ""


async def _denial(call: Awaitable[None]) -> str:
    try:
        await call
    except Ec2Error as error:
        if error.transient or error.kind is ErrorKind.CREDENTIALS:
            raise
        return str(error) if error.kind is ErrorKind.PERMISSION else ""
    return ""
