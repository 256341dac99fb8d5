"""The soak's operator: the shipped one, a chart, an `External`, and a kind with tasks, a timer and webhooks."""

import os
import shutil
from pathlib import Path

from adapters.kubernetes import Manifests
from controllers.main import operator as shipped
from controllers.nodepool.flags import run_flags
from examples.chart.shops import shops
from examples.external.monitors import checks
from reconciler import (
    AdmissionContext,
    Controller,
    CustomResource,
    Invalid,
    Model,
    Object,
    Operator,
    ReconcileContext,
    TaskContext,
)

FOLDER = "SOAK_LEDGERS"
"""The variable that names the outside world: a folder for each Ledger, with a file for each entry and token."""


class LedgerSpec(Model):
    entry: int


class Ledger(CustomResource, group="reconciler.dev", version="v1alpha1"):
    spec: LedgerSpec


ledgers = Controller(Ledger, adapter=Manifests("v1/ConfigMap"))


def _folder(ledger: Ledger) -> Path:
    return Path(os.environ[FOLDER], ledger.metadata.name)


@ledgers.mutate
def stamp(ledger: Ledger) -> None:
    ledger.metadata.labels["admitted"] = "yes"


@ledgers.validate
def positive(ledger: Ledger, context: AdmissionContext[Ledger]) -> None:
    if ledger.spec.entry < 0:
        raise Invalid("spec.entry", "must be positive")


@ledgers.task(key=lambda ledger: ledger.spec.entry)
async def record(ledger: Ledger, context: TaskContext) -> None:
    _folder(ledger).mkdir(exist_ok=True)
    (_folder(ledger) / f"{ledger.spec.entry}-{context.token}").touch()


@ledgers.task(on_delete=True)
async def erase(ledger: Ledger, context: TaskContext) -> None:
    shutil.rmtree(_folder(ledger), ignore_errors=True)


@ledgers.component(depends_on=[record])
def page(ledger: Ledger) -> list[Object]:
    metadata = {"name": f"{ledger.metadata.name}-page"}
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"entry": str(ledger.spec.entry)}}]


@ledgers.timer("2s")
async def tick(ledger: Ledger, context: ReconcileContext) -> None:
    if _folder(ledger).exists():
        (_folder(ledger) / "tick").touch()


if __name__ == "__main__":
    operator = Operator(shipped.name, *shipped.controllers, ledgers, shops, checks)
    operator.run_options(run_flags)
    operator.main()
