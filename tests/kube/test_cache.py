from contextlib import aclosing

import anyio
import pytest

from reconciler import Client, KindName, ObjectKey
from reconciler.kube.cache.cache import Cache
from reconciler.kube.cache.reader import Reader
from reconciler.kube.errors import Forbidden
from reconciler.testing import DropRequest, ExpireWatch, HoldReply, Respond
from tests.fixtures.widgets import CONFIG_MAP, config_map, crd
from tests.kube.access import connect
from tests.world import eventually


class Owner:
    """Reads the ConfigMaps that are labelled with its name, and counts how often it is woken."""

    def __init__(self, cache, name="me"):
        self.name, self.woken = name, 0
        self.reader = Reader(cache, self.wake)

    def wake(self):
        self.woken += 1

    async def sees(self):
        kind = await self.reader.client.kind(CONFIG_MAP)
        found = await self.reader.labelled(kind, "managed=yes", "owner", self.name, anywhere=False)
        return {each["metadata"]["name"]: each["data"]["key"] for each in found}

    async def comes_to_see(self, expected):
        async def probe():
            assert await self.sees() == expected
            return True

        await eventually(probe)

    async def lists(self, namespace, selector):
        found = await self.reader.matching(await self.reader.client.kind(CONFIG_MAP), namespace, selector)
        return [each["metadata"]["name"] for each in found]

    async def reads(self, namespace, name):
        found = await self.reader.get(await self.reader.client.kind(CONFIG_MAP), ObjectKey(namespace, name))
        return found and found["data"]["key"]


def owned(name, namespace, value="1", owner="me"):
    body = config_map(name, namespace=namespace, key=value)
    body["metadata"]["labels"] = {"managed": "yes", "owner": owner}
    return body


def sent(proxy, verb):
    """Less the lists of one item, by which a watch that resumes checks the server's revision."""
    requests = [each for each in proxy.requests if each.query.get("limit") != "1"]
    return [each for each in requests if (each.verb, each.resource) == (verb, "configmaps")]


async def test_a_cache_starts_on_first_use_is_shared_and_stops_with_its_last_subscriber(client, proxy, namespace):
    await client.apply(owned("a", namespace))
    await client.apply(owned("b", namespace, owner="you"))
    async with Cache.open(client, namespace) as cache:
        me, you = Owner(cache), Owner(cache, "you")
        assert not list(cache.sources())
        assert (await me.sees(), await you.sees()) == ({"a": "1"}, {"b": "1"})
        await eventually(lambda: sent(proxy, "watch"))
        me.reader.close()
        await client.apply(owned("b", namespace, "2", owner="you"))
        assert (await you.sees(), me.woken, you.woken) == ({"b": "2"}, 0, 1)
        assert (len(sent(proxy, "list")), len(sent(proxy, "watch"))) == (1, 1)
        you.reader.close()
        await eventually(lambda: not list(cache.sources()))
        assert await me.sees() == {"a": "1"}


async def test_a_cache_reads_our_own_writes_while_its_watch_is_stalled(admin, client, proxy, namespace):
    async with Cache.open(client, namespace) as cache:
        me = Owner(cache)
        assert await me.sees() == {}
        with proxy.stalled_watches():
            for name in "abc":
                await client.apply(owned(name, namespace))
            await client.patch(CONFIG_MAP, "a", namespace, {"data": {"key": "2"}})
            await client.patch(CONFIG_MAP, "b", namespace, {"metadata": {"labels": None}})
            await client.delete(CONFIG_MAP, "c", namespace)
            await client.apply(owned("dry", namespace), dry_run=True)
            assert await me.sees() == {"a": "2"}
            me.woken = 0
        await admin.apply(owned("last", namespace))
        await me.comes_to_see({"a": "2", "last": "1"})
        assert me.woken == 1


async def test_a_broken_watch_resumes_and_an_expired_one_lists_again(admin, client, proxy, namespace):
    async with Cache.open(client, namespace) as cache:
        me = Owner(cache)
        await me.sees()
        written = await admin.apply(owned("a", namespace))
        await me.comes_to_see({"a": "1"})
        proxy.cut_watches()
        await admin.apply(owned("b", namespace))
        await me.comes_to_see({"a": "1", "b": "1"})
        assert len(sent(proxy, "list")) == 1
        assert int(sent(proxy, "watch")[-1].query["resourceVersion"]) >= int(written["metadata"]["resourceVersion"])
        proxy.inject(lambda request: True, ExpireWatch(), times=1)
        proxy.cut_watches()
        await admin.delete(CONFIG_MAP, "a", namespace)
        await me.comes_to_see({"b": "1"})
        assert len(sent(proxy, "list")) == 2


async def test_a_relist_whose_continue_token_expires_misses_nothing(admin, client, proxy, namespace):
    for name in "abc":
        await admin.apply(owned(name, namespace))
    async with Cache.open(Client(client.connection, "test", page_size=1), namespace) as cache:
        me = Owner(cache)
        await me.sees()
        await eventually(lambda: sent(proxy, "watch"))
        proxy.inject(lambda request: True, ExpireWatch(), times=1)
        expiry = proxy.inject(lambda request: "continue" in request.query, Respond(410, "Expired"))
        with proxy.stalled_watches():
            await admin.delete(CONFIG_MAP, "a", namespace)
            proxy.cut_watches()
            await me.comes_to_see({"b": "1", "c": "1"})
        assert expiry.hits == 1


async def test_a_watch_whose_bytes_are_swallowed_is_opened_again(admin, proxy, namespace):
    async with connect(proxy.kubeconfig, stream_silence=1) as client, Cache.open(client, namespace) as cache:
        me = Owner(cache)
        await me.sees()
        swallowed = await eventually(lambda: sent(proxy, "watch"))
        with proxy.stalled_watches(lambda request: request in swallowed):
            await admin.apply(owned("a", namespace))
            await me.comes_to_see({"a": "1"})


async def test_a_bookmark_moves_a_quiet_watch_past_other_peoples_writes(admin, client, proxy, namespace, monkeypatch):
    lines = client.connection.lines

    async def short_lived(action, path, query, headers):
        # The server sends a bookmark shortly before a watch times out, and otherwise only once a minute.
        async with aclosing(lines(action, path, {**query, "timeoutSeconds": "3"}, headers)) as stream:
            async for line in stream:
                yield line

    monkeypatch.setattr(client.connection, "lines", short_lived)
    async with Cache.open(client, namespace) as cache:
        me = Owner(cache)
        await me.sees()
        unrelated = int((await admin.apply(config_map("other", namespace=namespace)))["metadata"]["resourceVersion"])
        await eventually(lambda: any(int(each.query["resourceVersion"]) >= unrelated for each in sent(proxy, "watch")))
        assert (await me.sees(), me.woken, len(sent(proxy, "list"))) == ({}, 0, 1)


async def test_a_cache_that_may_not_list_raises_and_wakes_its_readers_once_it_may(client, proxy, namespace):
    refusal = proxy.inject(lambda request: request.verb == "list", Respond(403))
    async with Cache.open(client, namespace) as cache:
        me = Owner(cache)
        with pytest.raises(Forbidden):
            await me.sees()
        refusal.remove()
        await eventually(lambda: me.woken)
        assert await me.sees() == {}


async def test_a_reference_is_fetched_once_per_change_and_wakes_its_reader(admin, client, proxy, namespace):
    async with Cache.open(client, namespace) as cache:
        me = Owner(cache)
        assert await me.reads(namespace, "a") is None
        for count, value in enumerate(["1", "2", None], 1):
            await admin.apply(config_map("unrelated", namespace=namespace, key=str(count)))
            if value:
                await admin.apply(config_map("a", namespace=namespace, key=value))
            else:
                await admin.delete(CONFIG_MAP, "a", namespace)
            await eventually(lambda count=count: me.woken == count)
            assert [await me.reads(namespace, "a") for _ in range(3)] == [value] * 3
        assert [request.name for request in sent(proxy, "get")] == ["a"] * 4


async def test_a_reference_reads_our_own_writes_and_is_let_go_once_unread(client, proxy, namespace):
    async with Cache.open(client, namespace) as cache:
        me = Owner(cache)
        with proxy.stalled_watches():
            assert await me.reads(namespace, "a") is None
            await client.apply(config_map("a", namespace=namespace, key="1"))
            assert await me.reads(namespace, "a") == "1"
            await client.delete(CONFIG_MAP, "a", namespace)
            assert await me.reads(namespace, "a") is None
        me.reader.release_unread()
        me.reader.release_unread()
        await eventually(lambda: not list(cache.sources()))


async def test_a_reader_of_an_unserved_kind_is_woken_when_it_arrives(admin, client, proxy, namespace):
    name, arrived = KindName(f"{namespace}.example.com", "v1", "Gadget"), anyio.Event()
    async with Cache.open(client) as cache:
        reader = Reader(cache, arrived.set)
        assert await reader.kind(name) is None
        await admin.apply(crd(name.group))
        await eventually(arrived.is_set)
        assert (await reader.kind(name)).plural == "gadgets"
    assert {request.verb for request in proxy.requests} == {"get"}


async def test_the_server_ends_a_quiet_watch_before_its_silence_counts_as_a_failure(client, proxy, namespace):
    async with Cache.open(client, namespace) as cache:
        await Owner(cache).sees()
        [watch] = await eventually(lambda: sent(proxy, "watch"))
    assert int(watch.query["timeoutSeconds"]) <= 80


async def test_a_cache_lists_again_after_the_server_was_away(admin, client, proxy, namespace):
    async with Cache.open(client, namespace) as cache:
        me = Owner(cache)
        await me.sees()
        await eventually(lambda: sent(proxy, "watch"))
        proxy.inject(lambda request: True, DropRequest(), times=3)
        proxy.cut_watches()
        await admin.apply(owned("a", namespace))
        await me.comes_to_see({"a": "1"})
        assert len([each for each in sent(proxy, "list") if each.status == 200]) == 2


def labelled(name, namespace, labels):
    body = config_map(name, namespace=namespace)
    body["metadata"]["labels"] = labels
    return body


@pytest.mark.parametrize("serves_all", [True, False])
async def test_any_number_of_selectors_share_three_watches_and_a_change_wakes_only_its_readers(
    admin, client, proxy, namespace, serves_all
):
    selectors = [
        *(f"team={n}" for n in range(10)),
        *(f"key-{n}" for n in range(10)),
        "team in (5,6),!key-3",
        "size,team notin (5)",
        "size>3",
    ]
    async with Cache.open(client, "" if serves_all else namespace) as cache:
        owners = {selector: Owner(cache) for selector in selectors}

        async def found():
            return {each: names for each, owner in owners.items() if (names := await owner.lists(namespace, each))}

        assert await found() == {}
        await eventually(lambda: len(sent(proxy, "watch")) >= 3)
        before = set()
        for labels, expected in [
            ({"team": "5", "size": "1"}, {"team=5", "team in (5,6),!key-3"}),
            ({"team": "1", "key-3": "", "size": "4"}, {"team=1", "key-3", "size,team notin (5)", "size>3"}),
            ({}, set()),
            ({"key-9": "x"}, {"key-9"}),
            (None, set()),
        ]:
            if labels is None:
                await admin.delete(CONFIG_MAP, "a", namespace)
            else:
                await admin.apply(labelled("a", namespace, labels))
            concerned = before | expected
            await eventually(lambda these=concerned: {each for each in owners if owners[each].woken} == these)
            lists, before = len(sent(proxy, "list")), expected
            assert await found() == {each: ["a"] for each in expected}
            assert len(sent(proxy, "list")) - lists <= len(concerned)
            for owner in owners.values():
                owner.woken = 0
        assert [each.namespace for each in sent(proxy, "watch")] == ["" if serves_all else namespace] * 3
        assert all("labelSelector" in each.query for each in sent(proxy, "list"))
        for owner in owners.values():
            owner.reader.close()
        await eventually(lambda: not list(cache.sources()))


async def test_a_selector_with_no_watch_of_its_own_is_never_left_behind(admin, client, proxy, namespace):
    await admin.apply(labelled("a", namespace, {"team": "x"}))
    async with Cache.open(client, namespace) as cache:
        me, others = Owner(cache), Owner(cache)
        for selector in "abc":
            await others.lists(namespace, selector)

        late = proxy.inject(lambda request: request.query.get("labelSelector") == "team=x", HoldReply(), times=1)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(me.lists, namespace, "team=x")
            await late.reached()
            await admin.apply(labelled("a", namespace, {"c": ""}))
            await eventually(lambda: others.woken)
            late.release()
        assert me.woken
        assert await me.lists(namespace, "team=x") == []

        with proxy.stalled_watches():
            await client.apply(labelled("ours", namespace, {"team": "x"}))
            assert await me.lists(namespace, "team=x") == ["ours"]
            assert await me.reader.is_current()
            await admin.apply(labelled("theirs", namespace, {"team": "x"}))
            await admin.delete(CONFIG_MAP, "ours", namespace)
            assert not await me.reader.is_current()
            assert await me.lists(namespace, "team=x") == ["theirs"]
            assert await me.reader.is_current()


@pytest.mark.parametrize("may_watch_all", [True, False])
async def test_reads_in_many_other_namespaces_share_a_watch_if_they_may(admin, client, proxy, namespace, may_watch_all):
    await admin.apply(config_map(namespace, namespace="default", key="1"))
    if not may_watch_all:
        proxy.inject(lambda request: request.resource == "configmaps" and not request.namespace, Respond(403))
    async with Cache.open(client, namespace) as cache:
        me = Owner(cache)
        for number in range(20):
            assert await me.reads(f"other-{number}", "a") is None
        assert await me.reads("default", namespace) == "1"
        assert sum(each.synced for each in cache.sources()) == (9 if may_watch_all else 21)


async def test_annotations_that_a_reader_ignores_wake_only_the_others_until_it_reads_again(client, namespace):
    key, kind = ObjectKey(namespace, "a"), await client.kind("policy/v1/PodDisruptionBudget")
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    await client.apply(head | {"metadata": {"name": "a", "namespace": namespace}, "spec": {"minAvailable": 1}})
    async with Cache.open(client, namespace) as cache:
        me, you = Owner(cache), Owner(cache, "you")

        async def woken_by(patch, *, ignoring=True):
            for each in (me, you):
                await each.reader.get(kind, key, status=False)
            if ignoring:
                me.reader.ignore_annotations(kind.name, key, frozenset({"noise"}))
            for each in (me, you):
                each.reader.release_unread()
                each.woken = 0
            await client.patch(str(kind.name), "a", namespace, patch)
            assert you.woken
            return bool(me.woken)

        assert not await woken_by({"metadata": {"annotations": {"noise": "1"}}})
        assert (await me.reader.get(kind, key, status=False))["metadata"]["annotations"] == {"noise": "1"}
        assert not await woken_by({"metadata": {"annotations": {"noise": None}}})
        assert await woken_by({"metadata": {"annotations": {"noise": "2", "other": "2"}}})
        assert await woken_by({"metadata": {"annotations": {"noise": "3"}, "labels": {"a": "b"}}})
        assert await woken_by({"metadata": {"annotations": {"noise": "4"}}, "spec": {"minAvailable": 2}})
        assert await woken_by({"metadata": {"annotations": {"noise": "5"}}}, ignoring=False)
