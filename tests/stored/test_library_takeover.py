"""An author's program, on today's library, takes over what it stored on an earlier one. See `recording.py`."""

from pathlib import Path

import pytest

from reconciler import ApiError
from reconciler.webhooks.configurations import VALIDATING
from reconciler.webhooks.migration import CRD
from tests.fixtures.widgets import CONFIG_MAP, SECRET
from tests.stored import ledgers
from tests.stored.recording import account_of, namespace_of, recorded, replay
from tests.stored.test_takeover import looked_at
from tests.world import free_port

FOLDER = Path(__file__).with_name("v2-library")
OLD, NEW = "stored.example.com/v1/Ledger", "stored.example.com/v2/Ledger"


@pytest.fixture
def namespace(cluster):
    cluster.kubectl("create", "namespace", namespace_of(FOLDER))
    return namespace_of(FOLDER)


@pytest.fixture
async def world(make_world, install, cluster):
    install(ledgers.operator)
    async with make_world(NEW, cluster.kubeconfig) as made:
        yield made
        # Nothing answers for these webhooks any more.
        await made.delete(VALIDATING, "ledgers-webhooks")
        await made.delete(CRD, "ledgers.stored.example.com")


async def test_no_task_is_repeated_and_passwords_certificates_and_conversions_carry_over(world):
    async def contents():
        found = [
            (kind, each) for kind in (SECRET, CONFIG_MAP) for each in await world.client.list(kind, world.namespace)
        ]
        return {(kind, each["metadata"]["name"]): (each["metadata"]["uid"], each["data"]) for kind, each in found}

    url = f"https://127.0.0.1:{free_port()}"
    await replay(FOLDER, world.client, account_of(world.cluster, FOLDER), url)
    await world.exists(CONFIG_MAP, "kube-root-ca.crt")
    before = await contents()
    assert {name for kind, name in before if kind == SECRET} == {"w", "new", "ledgers-webhooks"}

    settings = {"webhook_url": url, "leader_election_namespace": world.namespace}
    async with world.operator(ledgers.ledgers, name=ledgers.operator.name, **settings):
        for name in ("w", "new"):
            await looked_at(world, NEW, name)
        assert ledgers.ran == []

        old, new = recorded(FOLDER)["converted"]
        assert (await world.get(OLD, "w"))["spec"] == old["spec"] == {"release": 2, "currency": "EUR"}
        assert (await world.get(OLD, "new"))["spec"] == new["spec"]
        with pytest.raises(ApiError, match="cannot go back"):
            await world.edit(schemaVersion=1)
        assert await contents() == before

        # As a client would that read it in v1 before the upgrade, and saved it.
        await world.client.create(new | {"metadata": new["metadata"] | {"name": "saved"}})
        assert (await world.ready("saved"))["spec"] == {"schemaVersion": 1, "audited": True}

        ledgers.ran.clear()
        await world.edit(schemaVersion=3)
        await world.ready()
        assert ledgers.ran == ["migrate w to 3"]
        for name in ("w", "new", "saved"):
            await world.remove(name)
            await world.removed(name)
    assert ledgers.ran == ["migrate w to 3", "deregister w", "deregister new", "deregister saved"]
