from contextlib import asynccontextmanager

import anyio
import pytest

from reconciler import Client, Settings
from reconciler.install.crds import gather_crds, install_crds
from reconciler.webhooks.configurations import LABEL, MUTATING, VALIDATING
from tests.webhooks.disks import Disks, disks


@pytest.fixture
async def admin(cluster):
    """A client. Afterwards no webhook is left to refuse another test's writes."""
    async with Client.connect(cluster.kubeconfig, field_manager="test") as client:
        yield client
        for kind in (MUTATING, VALIDATING):
            for each in await client.list(kind, selector=LABEL):
                await client.delete(kind, each["metadata"]["name"])


@pytest.fixture
def serving(cluster):
    @asynccontextmanager
    async def serve(operator, **settings):
        failure = None
        async with anyio.create_task_group() as tasks:
            await tasks.start(
                operator.run, Settings(**{"kubeconfig": cluster.kubeconfig, "leader_elect": False} | settings)
            )
            try:
                yield
            except BaseException as error:
                failure = error
            tasks.cancel_scope.cancel()
        if failure:
            raise failure

    return serve


@pytest.fixture
async def api(admin, namespace):
    await install_crds(admin, gather_crds(disks()))
    return Disks(admin, namespace)
