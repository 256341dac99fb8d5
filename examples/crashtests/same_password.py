"""Fails unless every Secret in the default namespace holds one and the same password."""

import anyio

from reconciler import Client


async def passwords() -> set[str]:
    async with Client.connect() as client:
        return {each["data"]["password"] for each in await client.list("v1/Secret", "default")}


if len(found := anyio.run(passwords)) != 1:
    raise SystemExit(f"there are {len(found)} different passwords")
