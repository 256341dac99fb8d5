"""An informer that holds only some shards, on the real API server."""

import anyio
import pytest

from reconciler import Client, KubeError
from reconciler.kube.cache.cache import Cache
from reconciler.kube.cache.partition import Partition, by_label
from reconciler.testing import FaultProxy, HoldReply, Respond
from tests.fixtures.widgets import CONFIG_MAP, config_map
from tests.world import eventually

LABEL = "digest"


async def test_a_shard_that_is_gained_is_listed_while_the_others_events_go_on(cluster, namespace):
    async with (
        Client.connect(cluster.kubeconfig) as admin,
        FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy,
        Client.connect(proxy.kubeconfig) as client,
        Cache.open(client) as cache,
    ):

        async def put(name, digest, value="old"):
            made = config_map(name, namespace=namespace, key=value)
            await admin.apply(made | {"metadata": made["metadata"] | {"labels": {LABEL: digest}}})

        def cached(digest):
            return {each["metadata"]["name"]: each["data"]["key"] for each in informer.indexed(digest)}

        for name, digest in {"ours": "0", "moves": "0", "stays": "1", "goes": "1", "edited": "1", "odd": "x"}.items():
            await put(name, digest)
        cache.partition = Partition(2, {0})
        informer = cache.informer(await client.kind(CONFIG_MAP), namespace, LABEL, LABEL, by_label)
        informer.listen(lambda change, initial: None)
        await informer.cover(0)
        await put("moves", "1")
        await eventually(lambda: [key.name for key in informer.uids()] == ["ours"])
        with pytest.raises(KubeError, match="does not hold shard 1"):
            await informer.cover(1)

        cache.partition.held.add(1)
        held = proxy.inject(lambda request: request.verb == "list", hold := HoldReply(), times=1)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(informer.cover, 1)
            await held.reached()
            await admin.delete(CONFIG_MAP, "goes", namespace)
            await put("edited", "1", "new")
            await put("ours", "0", "new")
            await eventually(lambda: cached("0") == {"ours": "new"})
            hold.release()
        assert cached("1") == {"edited": "new", "moves": "old", "stays": "old"}

        cache.drop(0)
        await put("ours", "0", "newer")
        await put("stays", "1", "new")
        await eventually(lambda: cached("1")["stays"] == "new")
        assert cached("0") == {}


async def test_neither_a_late_watch_nor_a_failed_relist_makes_a_gained_shard_wrong(cluster, namespace):
    async with (
        Client.connect(cluster.kubeconfig) as admin,
        FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy,
        Client.connect(proxy.kubeconfig) as client,
        Cache.open(client) as cache,
    ):

        async def put(name, digest):
            made = config_map(name, namespace=namespace)
            await admin.apply(made | {"metadata": made["metadata"] | {"labels": {LABEL: digest}}})

        cache.partition, told = Partition(4, {0}), []
        informer = cache.informer(await client.kind(CONFIG_MAP), namespace, LABEL, LABEL, by_label)
        informer.listen(lambda change, initial: told.append(change.key.name))
        await informer.cover(0)
        await eventually(lambda: any(each.verb == "watch" and each.status for each in proxy.requests))

        # The shard's last holder made and deleted an object, and this watch has yet to tell of that.
        with proxy.stalled_watches():
            await put("gone", "1")
            await admin.delete(CONFIG_MAP, "gone", namespace)
            await put("one", "1")
            cache.partition.held.add(1)
            await informer.cover(1)
        await put("zero", "0")
        await eventually(lambda: "zero" in told)
        late = [*told]

        # A further shard is gained, and a whole list fails, while one shard is being listed.
        await put("three", "3")
        cache.partition.held.add(2)
        held = proxy.inject(lambda request: request.verb == "list", hold := HoldReply(), times=1)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(informer.cover, 2)
            await held.reached()
            cache.partition.held.add(3)
            failing = proxy.inject(lambda request: request.verb == "list", Respond(500))
            proxy.cut_watches()
            await eventually(lambda: failing.hits >= 2 and informer.outage)
            hold.release()
        failing.remove()
        await informer.cover(3)
        assert (late, [each["metadata"]["name"] for each in informer.indexed("3")]) == (["one", "zero"], ["three"])


async def test_whoever_waits_for_a_first_list_gets_an_error_when_the_cache_closes(cluster, namespace):
    async with FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy, Client.connect(proxy.kubeconfig) as client:
        held = proxy.inject(lambda request: request.verb == "list", HoldReply())
        async with Cache.open(client) as cache:
            cache.partition = Partition(4, {0})
            informer = cache.informer(await client.kind(CONFIG_MAP), namespace, LABEL, LABEL, by_label)
            await held.reached()
        with anyio.fail_after(10), pytest.raises(KubeError, match="has stopped"):
            await informer.cover(0)
