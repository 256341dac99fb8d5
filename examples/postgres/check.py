"""For the crash test: the server has a role and a database for each Database and no others, and each Secret logs in."""

import asyncio
import json
import os
import subprocess
from base64 import b64decode

import asyncpg

ROLES = "SELECT rolname FROM pg_roles WHERE starts_with(rolname, $1)"
DATABASES = "SELECT datname FROM pg_database WHERE starts_with(datname, $1)"
COMMENT = "SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = current_database()"


async def fetch(query: str, *arguments: str, **login: str) -> list[str]:
    connection = await asyncpg.connect(host=os.environ["PGHOST"], **login)
    try:
        return sorted(row[0] for row in await connection.fetch(query, *arguments))
    finally:
        await connection.close()


async def check(objects: list[dict]) -> None:
    secrets = {each["metadata"]["name"]: each["data"] for each in objects if each["kind"] == "Secret"}
    wanted = []
    for owner in (each for each in objects if each["kind"] == "Database"):
        login = {key: b64decode(value).decode() for key, value in secrets[owner["metadata"]["name"]].items()}
        found = await fetch(COMMENT, user=login["PGUSER"], password=login["PGPASSWORD"], database=login["PGDATABASE"])
        assert found == [owner["spec"]["description"]], f"the comment is {found}"
        wanted.append(login["PGUSER"])
    for kind, query in (("roles", ROLES), ("databases", DATABASES)):
        found = await fetch(query, os.environ["NAME_PREFIX"])
        assert found == sorted(wanted), f"the {kind} are {found}, and should be {wanted}"


listing = subprocess.run(["kubectl", "get", "databases,secrets", "--output=json"], stdout=subprocess.PIPE, check=True)
asyncio.run(check(json.loads(listing.stdout)["items"]))
