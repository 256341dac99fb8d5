"""A shop: its database is migrated before each rollout, and backed up before it is deleted.

The tasks call an admin API at $ADMIN_URL, which acts once for each Idempotency-Key. `admin.py` stands in for one.
"""

import os
import secrets
from collections.abc import AsyncIterator

import aiohttp

from adapters.kubernetes import Manifests
from reconciler import Column, Context, Controller, CustomResource, Model, Operator, Status, TaskContext


class ShopSpec(Model):
    image: str
    """The shop's image. A change migrates the database first."""


class ShopStatus(Status):
    address: str | None = None


class Shop(CustomResource, group="example.com", version="v1", columns=[Column("Address", ".status.address")]):
    spec: ShopSpec
    status: ShopStatus | None = None


shops = Controller(Shop, adapter=Manifests("v1/Secret", "v1/Service", "apps/v1/Deployment"))
operator = Operator("shops", shops)
admin: aiohttp.ClientSession


@operator.lifespan
async def connect() -> AsyncIterator[None]:
    global admin
    async with aiohttp.ClientSession(os.environ["ADMIN_URL"], raise_for_status=True) as admin:
        yield


@shops.component()
def login(shop: Shop) -> list[dict]:
    metadata = {"name": shop.metadata.name, "annotations": {"reconciler.dev/generate-once": "PASSWORD"}}
    return [
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"PASSWORD": secrets.token_hex()}}
    ]


async def call(action: str, shop: Shop, context: TaskContext) -> None:
    body = {
        "shop": shop.metadata.name,
        "image": shop.spec.image,
        "login": [each["data"] for each in context.observed(login)],
    }
    async with admin.post(action, json=body, headers={"Idempotency-Key": context.token}):
        await context.event(action.title(), f"for {shop.spec.image}")


@shops.task(key=lambda shop: shop.spec.image, depends_on=[login])
async def migrate(shop: Shop, context: TaskContext) -> None:
    await call("migrate", shop, context)


@shops.component(depends_on=[migrate])
def web(shop: Shop) -> list[dict]:
    metadata, labels = {"name": shop.metadata.name}, {"shop": shop.metadata.name}
    container = {"name": "web", "image": shop.spec.image, "envFrom": [{"secretRef": metadata}]}
    pods = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
    }
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": pods},
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {"selector": labels, "ports": [{"port": 80}]},
        },
    ]


@shops.status
def address(shop: Shop, context: Context) -> dict:
    service = context.resource("Service", shop.metadata.name)
    return {"address": service and f"http://{service['spec']['clusterIP']}"}


@shops.task(on_delete=True, depends_on=[login])
async def backup(shop: Shop, context: TaskContext) -> None:
    await call("backup", shop, context)


if __name__ == "__main__":
    operator.main()
