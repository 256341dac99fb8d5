"""Reads that may be old, served by the real API server from an earlier revision."""

import json
from contextlib import aclosing

import pytest

from reconciler import Client, NotFound
from reconciler.testing import FaultProxy
from reconciler.testing.proxy.faults import ReadAt


async def test_only_a_read_at_any_version_goes_back_and_a_watch_then_replays_the_rest(cluster, namespace):
    path, any_age = f"/api/v1/namespaces/{namespace}/configmaps", {"resourceVersion": "0"}

    async def read(suffix, query):
        return json.loads(await client.connection.request("read", "GET", path + suffix, query))

    async def apply(name, value):
        metadata = {"name": name, "namespace": namespace, "labels": {"ours": ""}}
        return await client.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": value}})

    async with FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy, Client.connect(proxy.kubeconfig) as client:
        then = await apply("a", "old")
        await apply("a", "new")
        await apply("b", "new")
        proxy.inject(lambda request: True, ReadAt(int(then["metadata"]["resourceVersion"])))

        assert await read("/a", any_age) == then
        assert (await read("/a", {}))["data"] == {"v": "new"}
        with pytest.raises(NotFound):
            await read("/b", any_age)
        ours = {"labelSelector": "ours"}
        assert [len((await read("", ours | query))["items"]) for query in (any_age, {})] == [1, 2]

        async with aclosing(client.connection.lines("watch", path, any_age | ours | {"watch": "true"}, {})) as lines:
            await anext(lines)
            seen = [json.loads(await anext(lines)) for _ in range(3)]
    assert [(each["type"], each["object"]["kind"], each["object"]["data"]["v"]) for each in seen] == [
        ("ADDED", "ConfigMap", "old"),
        ("MODIFIED", "ConfigMap", "new"),
        ("ADDED", "ConfigMap", "new"),
    ]
