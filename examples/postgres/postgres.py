"""Gives each Database a PostgreSQL database, a role that owns it, and a Secret to log in with. Deletion drops them.

The PG* variables name the server, and a role with CREATEROLE and CREATEDB. Names are $NAME_PREFIX and the owner's UID,
so a Database that is made again, as by a restore, starts empty. Every replica needs the same prefix and PGDATABASE.
"""

import os
import secrets
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

from adapters.kubernetes import Manifests
from reconciler import Context, Controller, CustomResource, Model, Operator, ReconcileError, TaskContext

PREFIX = os.environ.get("NAME_PREFIX", "k8s_")
if len(PREFIX.encode()) > 31:
    raise SystemExit("NAME_PREFIX is over 31 bytes, so PostgreSQL would cut the UID short")
MARK = "made by the operator of databases.example.com"
# Each gives true if it is ours, false if it is someone else's, and no row if there is none.
ROLE = "SELECT shobj_description(oid, 'pg_authid') IS NOT DISTINCT FROM $2 FROM pg_roles WHERE rolname = $1"
DATABASE = "SELECT pg_get_userbyid(datdba) = datname FROM pg_database WHERE datname = $1"


class DatabaseSpec(Model):
    description: str = ""
    """The database's comment."""


class Database(CustomResource, group="example.com", version="v1"):
    spec: DatabaseSpec


databases = Controller(Database, adapter=Manifests("v1/Secret"))


def name_of(database: Database) -> str:
    return PREFIX + database.metadata.uid.replace("-", "")


@databases.component()
def login(database: Database) -> list[dict]:
    metadata = {"name": database.metadata.name, "annotations": {"reconciler.dev/generate-once": "PGPASSWORD"}}
    server = {"PGHOST": os.environ["PGHOST"], "PGPORT": os.environ.get("PGPORT", "5432")}
    own = {"PGDATABASE": name_of(database), "PGUSER": name_of(database), "PGPASSWORD": secrets.token_hex()}
    return [{"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": server | own}]


@asynccontextmanager
async def locked(name: str) -> AsyncIterator[asyncpg.Connection]:
    """A killed process's session keeps the lock until its last statement ends, so that is never overtaken."""
    connection = await asyncpg.connect(host=os.environ["PGHOST"])
    try:
        await connection.execute("SELECT pg_advisory_lock(hashtextextended($1, 0))", name)
        yield connection
    finally:
        connection.terminate()


async def execute(connection: asyncpg.Connection, template: str, *texts: str) -> None:
    """These statements take no parameters, so the server does the quoting: %I for a name, and %L for a value."""
    await connection.execute(await connection.fetchval("SELECT format($1, VARIADIC $2::text[])", template, texts))


def wanted(database: Database, context: Context) -> tuple[str, str, str]:
    password = b64decode(context.observed(login)[0]["data"]["PGPASSWORD"]).decode()
    return name_of(database), password, database.spec.description


@databases.task(key=wanted, depends_on=[login])
async def create(database: Database, context: TaskContext) -> None:
    name, password, description = wanted(database, context)
    async with locked(name) as connection:
        our_role, our_database = await connection.fetchval(ROLE, name, MARK), await connection.fetchval(DATABASE, name)
        if False in (our_role, our_database):
            raise ReconcileError(f"there is a role or database {name} that this operator did not make")
        if not our_role:
            # One message is one transaction, so the role never lacks its mark.
            sql = "CREATE ROLE %1$I; COMMENT ON ROLE %1$I IS %2$L; GRANT %1$I TO CURRENT_USER"
            await execute(connection, sql, name, MARK)
        if not our_database:
            # This cannot be in a transaction, so its owner is its mark. It is shut until other roles are kept out.
            await execute(connection, "CREATE DATABASE %1$I OWNER %1$I ALLOW_CONNECTIONS false", name)
        sql = """REVOKE ALL ON DATABASE %1$I FROM PUBLIC; ALTER DATABASE %1$I ALLOW_CONNECTIONS true;
                 ALTER ROLE %1$I LOGIN PASSWORD %2$L; COMMENT ON DATABASE %1$I IS %3$L"""
        await execute(connection, sql, name, password, description)


@databases.task(on_delete=True)
async def drop(database: Database) -> None:
    async with locked(name := name_of(database)) as connection:
        if await connection.fetchval(ROLE, name, MARK):
            if await connection.fetchval(DATABASE, name):
                await execute(connection, "DROP DATABASE %I WITH (FORCE)", name)
            await execute(connection, "DROP ROLE %I", name)


if __name__ == "__main__":
    Operator("postgres", databases).main()
