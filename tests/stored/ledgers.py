"""The library operator of `v2-library`. The release ran this same program, so change nothing that it renders."""

import secrets

from adapters.kubernetes import Manifests
from reconciler import Controller, CustomResource, Invalid, Model, Operator


class OldSpec(Model):
    release: int
    currency: str = "USD"


class OldLedger(CustomResource, group="stored.example.com", version="v1", kind="Ledger"):
    spec: OldSpec


class LedgerSpec(Model):
    schema_version: int
    audited: bool = False


class Ledger(CustomResource, group="stored.example.com", version="v2"):
    spec: LedgerSpec


ledgers = Controller(Ledger, adapter=Manifests("v1/Secret", "v1/ConfigMap"))
ledgers.version(
    OldLedger,
    up=lambda old: LedgerSpec(schema_version=old.spec.release),
    down=lambda new: OldSpec(release=new.spec.schema_version),
)
ran = []
"""Each run of a task in this process."""


@ledgers.validate
def only_forwards(ledger, context):
    if context.old and ledger.spec.schema_version < context.old.spec.schema_version:
        raise Invalid("spec.schemaVersion", "cannot go back")


@ledgers.component()
def login(ledger):
    metadata = {"name": ledger.metadata.name, "annotations": {"reconciler.dev/generate-once": "password"}}
    data = {"password": f"throwaway-{secrets.token_hex(4)}"}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


@ledgers.task(depends_on=[login])
def register(ledger):
    ran.append(f"register {ledger.metadata.name}")


@ledgers.task(key=lambda ledger: ledger.spec.schema_version, depends_on=[register])
def migrate(ledger):
    ran.append(f"migrate {ledger.metadata.name} to {ledger.spec.schema_version}")


@ledgers.task(on_delete=True)
def deregister(ledger):
    ran.append(f"deregister {ledger.metadata.name}")


@ledgers.component(depends_on=[migrate])
def settings(ledger):
    data = {"schema": str(ledger.spec.schema_version)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": ledger.metadata.name}, "data": data}


operator = Operator("ledgers", ledgers)

if __name__ == "__main__":
    operator.main()
