"""A kind with validators, and the requests that the tests of admission send for it."""

from typing import Annotated

import pytest
from pydantic import field_validator

from adapters.kubernetes import Manifests
from reconciler import (
    ApiError,
    CelRule,
    Controller,
    CustomResource,
    Immutable,
    Invalid,
    Model,
    Operator,
    Status,
)
from tests.fixtures.widgets import config_map, manifest
from tests.world import eventually

DISK = "admission.example.com/v1/Disk"


@CelRule("self.size >= self.replicas", "needs a unit for each replica")
class DiskSpec(Model):
    size: int = 5
    replicas: int = 1
    note: str = ""
    zone: Annotated[str | None, Immutable] = None

    @field_validator("note")
    @classmethod
    def _is_quiet(cls, note):
        if note.isupper():
            raise ValueError("must not shout")
        return note


class DiskStatus(Status):
    replicas: int | None = None


class Disk(CustomResource, group="admission.example.com", version="v1", scale=True):
    spec: DiskSpec
    status: DiskStatus | None = None


def disks(*validators, mutator=None):
    controller = Controller(Disk, adapter=Manifests("v1/ConfigMap"))
    controller.component(name="a")(lambda disk: [config_map(disk.metadata.name)])
    controller.finalize(lambda disk: None)
    for each in validators:
        controller.validate(each)
    if mutator:
        controller.mutate(mutator)
    return Operator("disks", controller)


def small(disk, context):
    if disk.spec.size > 10:
        yield Invalid("spec.size", "is over 10")
    if disk.spec.replicas > 3:
        yield Invalid("spec.replicas", "is over 3")


async def never_shrinks(disk, context):
    if context.old and disk.spec.size < context.old.spec.size:
        context.warn(f"{context.user} tried to shrink it")
        raise Invalid("spec.size", "cannot shrink")


class Disks:
    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace

    async def create(self, name, dry_run=False, **spec):
        return await self.client.create(manifest(DISK, name, namespace=self.namespace, spec=spec), dry_run=dry_run)

    async def edit(self, name, subresource="", **spec):
        return await self.client.patch(DISK, name, self.namespace, {"spec": spec}, subresource=subresource)

    async def refuses(self, text, attempt):
        with pytest.raises(ApiError, match=text):
            await attempt

    async def is_guarded(self, expected=True):
        """The API server follows its configurations through a watch."""

        async def probe():
            try:
                await self.create("probe", dry_run=True, note="LOUD")
            except ApiError as error:
                return expected and "shout" in str(error)
            return not expected

        await eventually(probe)
