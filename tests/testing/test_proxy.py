import asyncio
import json
import logging
import time
from contextlib import aclosing, asynccontextmanager

import aiohttp
import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden, TooManyRequests, Unreachable
from reconciler.testing import (
    Delay,
    DelayEvents,
    DropReply,
    DropRequest,
    ExpireWatch,
    FaultProxy,
    HoldReply,
    HoldRequest,
    LocalClusterError,
    Request,
    Respond,
)
from tests.testing.waiting import soon


def writes(request):
    return request.is_write


class ConfigMaps:
    """One namespace's ConfigMaps, as one client sees them."""

    def __init__(self, client, namespace):
        self.client = client
        self.namespace = namespace

    async def create(self, name, **fields):
        metadata = {"name": name, "namespace": self.namespace}
        return await self.client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **fields})

    async def exists(self, name):
        return await self.client.get("v1/ConfigMap", name, self.namespace) is not None

    @asynccontextmanager
    async def watch(self):
        path = f"/api/v1/namespaces/{self.namespace}/configmaps"
        query = {"watch": "true", "fieldSelector": "metadata.name!=kube-root-ca.crt"}
        async with aclosing(self.client.connection.lines("watch", path, query, {})) as lines:
            await anext(lines)
            yield lines


async def next_event(lines):
    return json.loads(await asyncio.wait_for(anext(lines), 30))


async def next_name(lines):
    return (await next_event(lines))["object"]["metadata"]["name"]


@pytest.fixture(autouse=True)
def nothing_is_logged_as_an_error(caplog):
    yield
    records = [*caplog.get_records("call"), *caplog.records]
    assert [record.getMessage() for record in records if record.levelno >= logging.ERROR] == []


@pytest.fixture
async def proxy(cluster):
    async with FaultProxy.for_kubeconfig(cluster.kubeconfig) as running:
        yield running


@pytest.fixture
async def proxied(proxy, namespace):
    async with Client.connect(proxy.kubeconfig) as client:
        yield ConfigMaps(client, namespace)


@pytest.fixture
async def direct(cluster, namespace):
    async with Client.connect(cluster.kubeconfig) as client:
        yield ConfigMaps(client, namespace)


async def test_kubectl_works_through_it_and_its_writes_are_recorded(cluster, proxy, namespace):
    manifest = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
    for args in (["apply", "--server-side", "--dry-run=server"], ["apply", "--server-side"], ["delete"]):
        await asyncio.to_thread(
            cluster.kubectl, f"--kubeconfig={proxy.kubeconfig}", "-n", namespace, *args, "-f-", stdin=manifest
        )
    assert [(write.verb, write.resource, write.namespace, write.name, write.status) for write in proxy.writes] == [
        ("apply", "configmaps", namespace, "a", 201),
        ("delete", "configmaps", namespace, "a", 200),
    ]
    assert [request.verb for request in proxy.requests if request.dry_run] == ["apply"]


async def test_the_caller_keeps_its_own_identity(cluster, namespace):
    cluster.kubectl("-n", namespace, "create", "serviceaccount", "nobody")
    kubeconfig = cluster.service_account_kubeconfig(namespace, "nobody")
    async with FaultProxy.for_kubeconfig(kubeconfig) as proxy, Client.connect(proxy.kubeconfig) as client:
        with pytest.raises(Forbidden, match=f"{namespace}:nobody"):
            await client.list("v1/Secret", namespace)


async def test_a_file_that_is_no_kubeconfig_is_a_clear_error(tmp_path):
    (tmp_path / "empty").touch()
    with pytest.raises(LocalClusterError, match="is not a kubeconfig"):
        async with FaultProxy.for_kubeconfig(tmp_path / "empty"):
            pass


async def test_a_watch_line_over_4_mib_passes(proxied):
    async with proxied.watch() as lines:
        await proxied.create("large", data={"text": "<" * 750_000})
        line = await asyncio.wait_for(anext(lines), 30)
    assert len(line) > 4 * 2**20
    assert json.loads(line)["object"]["data"]["text"] == "<" * 750_000


async def test_respond_answers_in_the_servers_place_the_given_number_of_times(proxy, proxied, direct):
    rule = proxy.inject(writes, Respond(429, message="slow down", retry_after=60), times=2)
    for _ in range(2):
        with anyio.fail_after(30), pytest.raises(TooManyRequests, match="slow down") as refusal:
            await proxied.create("a")
    assert (refusal.value.reason, refusal.value.retry_after) == ("TooManyRequests", 60)
    assert not await direct.exists("a")
    await proxied.create("a")
    assert rule.hits == 2
    assert [(write.status, write.forwarded) for write in proxy.writes] == [(429, False), (429, False), (201, True)]


async def test_the_oldest_rule_applies_until_it_is_removed(proxy, proxied):
    first = proxy.inject(writes, Respond(403))
    proxy.inject(writes, Respond(429))
    with pytest.raises(Forbidden):
        await proxied.create("a")
    first.remove()
    with pytest.raises(TooManyRequests):
        await proxied.create("a")


async def test_delay_makes_a_request_late(proxy, proxied):
    proxy.inject(writes, Delay(0.3))
    started = time.monotonic()
    await proxied.create("a")
    assert time.monotonic() - started >= 0.3


@pytest.mark.parametrize(("fault", "lands"), [(DropRequest(), False), (DropReply(), True)])
async def test_a_drop_leaves_the_client_without_an_answer(proxy, proxied, direct, fault, lands):
    proxy.inject(writes, fault)
    with pytest.raises(Unreachable):
        await proxied.create("a")
    assert await direct.exists("a") is lands


async def test_a_held_request_lands_after_its_client_has_gone(proxy, direct, namespace):
    hold = HoldRequest()
    rule = proxy.inject(writes, hold)
    async with Client.connect(proxy.kubeconfig) as client:
        sending = asyncio.create_task(ConfigMaps(client, namespace).create("a"))
        request = await asyncio.wait_for(rule.reached(), 30)
        sending.cancel()
    assert not await direct.exists("a")
    hold.release()
    await soon(lambda: request.status == 201)
    assert await direct.exists("a")


async def test_a_held_reply_is_reached_only_once_the_write_has_landed(proxy, proxied, direct):
    rule = proxy.inject(writes, HoldReply())
    sending = asyncio.create_task(proxied.create("a"))
    assert (await asyncio.wait_for(rule.reached(), 30)).status == 201
    assert await direct.exists("a")
    assert not sending.done()
    rule.release()
    assert (await sending)["metadata"]["name"] == "a"


async def test_leaving_drops_what_is_held_and_ends_watches(cluster, direct, namespace):
    async with asyncio.timeout(30):
        entered = FaultProxy.for_kubeconfig(cluster.kubeconfig)
        proxy = await entered.__aenter__()
        async with Client.connect(proxy.kubeconfig) as client, ConfigMaps(client, namespace).watch() as lines:
            rule = proxy.inject(writes, HoldRequest())
            sending = asyncio.create_task(ConfigMaps(client, namespace).create("a"))
            await rule.reached()
            await entered.__aexit__(None, None, None)
            for waiting in (sending, anext(lines)):
                with pytest.raises(Unreachable):
                    await waiting
    assert not await direct.exists("a")


async def test_expire_watch_sends_410_in_the_stream_and_spares_other_verbs(proxy, proxied):
    proxy.inject(lambda request: True, ExpireWatch(), times=1)
    await proxied.create("a")
    async with proxied.watch() as lines:
        event = await next_event(lines)
    assert (event["type"], event["object"]["code"], event["object"]["reason"]) == ("ERROR", 410, "Expired")


async def test_delayed_events_keep_their_order_and_their_delays_do_not_add_up(proxy, proxied, direct):
    async with proxied.watch() as lines:
        proxy.inject(lambda request: True, DelayEvents(0.5))
        started = time.monotonic()
        for name in "abcdefghij":
            await direct.create(name)
        created = time.monotonic()
        assert await next_name(lines) == "a"
        assert time.monotonic() - started >= 0.5
        assert [await next_name(lines) for _ in range(9)] == list("bcdefghij")
        assert time.monotonic() - created < 3


async def test_only_matching_watches_are_cut(proxy, proxied):
    async with proxied.watch() as lines:
        assert proxy.cut_watches(lambda request: request.resource == "secrets") == 0
        await proxied.create("a")
        assert await next_name(lines) == "a"
        assert proxy.cut_watches() == 1
        with pytest.raises(Unreachable):
            await next_event(lines)


async def test_a_watch_ends_with_its_client(proxy, proxied):
    async with proxied.watch():
        open_watches = proxy.inject(lambda request: True, DelayEvents(0))
        assert open_watches.hits == 1
    await proxied.create("a")
    assert proxy.cut_watches() == 0


async def test_stalled_watches_catch_up_when_the_block_ends(proxy, proxied):
    async with proxied.watch() as lines:
        with proxy.stalled_watches():
            await proxied.create("a")
            arriving = asyncio.create_task(next_name(lines))
            done, _ = await asyncio.wait([arriving], timeout=0.3)
            assert not done
        assert await arriving == "a"


async def test_a_cut_loses_what_a_stall_held_back(proxy, proxied):
    async with proxied.watch() as lines:
        with proxy.stalled_watches():
            await proxied.create("a")
            proxy.cut_watches()
        with pytest.raises(Unreachable):
            await next_event(lines)


async def test_any_plain_http_service_can_stand_behind_it():
    async def echo(request):
        return web.Response(body=await request.read(), headers={"X-Path": request.raw_path})

    def describe(raw):
        return Request(verb=raw.body.decode(), is_write=True)

    def error_body(fault):
        return "text/xml", f"<Code>{fault.reason}</Code>".encode()

    async with (
        RawTestServer(echo, host="127.0.0.1") as upstream,
        FaultProxy(str(upstream.make_url("/")), describe, error_body=error_body) as proxy,
        aiohttp.ClientSession(proxy.url) as session,
    ):
        proxy.inject(lambda request: request.verb == "Release", Respond(503, "Busy"))
        async with session.post("/a%2Fb?c=d%26e", data="Allocate") as reply:
            assert (await reply.text(), reply.headers["X-Path"]) == ("Allocate", "/a%2Fb?c=d%26e")
        async with session.post("/", data="Release") as reply:
            assert (reply.status, await reply.text()) == (503, "<Code>Busy</Code>")

        await upstream.close()
        with pytest.raises(aiohttp.ClientConnectionError):
            await session.post("/", data="Allocate")
