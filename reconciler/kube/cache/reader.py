"""One owner's reads from the shared caches. Whatever a reconcile reads, a later change to it wakes the owner."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from reconciler.kube.cache.cache import Cache
from reconciler.kube.cache.informer import ANY, BY_NAMESPACE, Informer
from reconciler.kube.cache.partition import by_label
from reconciler.kube.cache.references import Ignoring, Query, References
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden, KindNotServed
from reconciler.kube.items import Item, decode, revision_of, version_of
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey, check_name
from reconciler.kube.subscribers import Subscribers, Wake

# For each kind: the selectors that get a watch each, and the same for namespaces outside `--namespace`.
_MOST_SELECTORS, _MOST_NAMESPACES = 2, 8

_Version = tuple[ObjectKey, str, str]


def _version(obj: Object) -> _Version:
    metadata = obj["metadata"]
    return ObjectKey(metadata.get("namespace", ""), metadata["name"]), metadata["uid"], metadata["resourceVersion"]


class _Subscription(NamedTuple):
    subscribers: Subscribers
    topic: Hashable
    wake: Wake


class Reader:
    """Lives as long as its owner. One reconcile at a time uses it, so it needs no lock."""

    def __init__(self, cache: Cache, wake: Wake, home: str = "") -> None:
        """`home` is the owner's namespace."""
        self._cache = cache
        self._home = cache.namespace and (home or cache.namespace) if cache else ""
        self.wake = wake
        self._held: set[_Subscription] = set()
        self._renewed: set[_Subscription] = set()
        self._read: dict[tuple[Kind, ObjectKey, bool], Item | None] = {}
        """Each single object as this reconcile has read it, with or without regard to its status."""
        self._listed: dict[tuple[Kind, str, str], set[_Version]] = {}
        self._caught_up: set[Hashable] = set()
        self._just_caught_up: set[Hashable] = set()
        self._reconciling = self._children_changed = False
        self._children: dict[tuple[Informer, str], dict[ObjectKey, int] | None] = {}
        """The revisions that this reconcile knows, from its last read of them and its writes since."""

    @property
    def client(self) -> Client:
        """Uncached access. What is written through it shows in the caches at once."""
        return self._cache.client

    async def kind(self, name: KindName) -> Kind | None:
        """The served kind. If there is none, the owner is woken when it arrives."""
        discovery = self._cache.client.discovery
        kind = await discovery.find(name)
        if kind is None:
            self.subscribe(discovery.arrivals, name)
        return kind

    async def kubernetes_version(self) -> str:
        """Such as `v1.34.3`. It may be a minute old."""
        return await self.client.discovery.version()

    async def served_apis(self) -> Sequence[str]:
        """Each `GROUP/VERSION` and `GROUP/VERSION/Kind`, as the server has them now."""
        return await self.client.discovery.apis()

    async def labelled(
        self, kind: Kind, shared: str, label: str, value: str, *, anywhere: bool, by_shard: bool = False
    ) -> list[Object]:
        """Those objects with `label=value`, out of a cache of all with `shared`, which is another `label=value`.

        In a process that serves only some namespaces, only `anywhere` reads beyond the owner's. `by_shard` says
        that the value is `Owner.digest`, so that a replica need cache only the objects of its own shards.
        """
        informer = self._cache.informer(
            kind, "" if anywhere else self._home, shared, label, by_label if by_shard else None
        )
        self.subscribe(informer.subscribers, value, self._on_child_change)
        try:
            await informer.cover(self._cache.shard_of(value))
        finally:
            if self._reconciling:
                self._children.setdefault((informer, value), informer.revisions(value))
        return informer.indexed(value)

    def wrote(self, kind: Kind, key: ObjectKey, obj: Object | None) -> None:
        """The reconcile takes in this answer to its own write or delete, so its event need not start another."""
        for (informer, _), known in self._children.items():
            if known is not None and informer.kind == kind and informer.namespace in ("", key.namespace):
                known.pop(key, None)
                known |= {key: revision_of(obj["metadata"]["resourceVersion"])} if obj else {}

    async def get(self, kind: Kind, key: ObjectKey, *, status: bool = True) -> Object | None:
        check_name(key.name)
        try:
            references = await self._following(kind, Query(*key), status)
            item = next(iter(await references.get(Query(*key))), None)
        except KindNotServed:
            if await self.kind(kind.name._replace(version="")):
                raise
            return None
        self._read[kind, key, status] = item
        return decode(item.raw, kind) if item else None

    def ignore_annotations(self, kind: KindName, key: ObjectKey, annotations: frozenset[str]) -> None:
        """Narrow the subscription that `get` has made without `status`. A change since then has woken the owner."""
        for served, _, status in self._read:
            for source in self._cache.running(served) if served.name == kind and not status else ():
                if (whole := _Subscription(source.subscribers, Query(*key), self.wake)) in self._renewed:
                    self.subscribe(source.subscribers, whole.topic, Ignoring(self.wake, annotations))
                    self._unsubscribe(whole)

    async def matching(self, kind: Kind, namespace: str, selector: str) -> Sequence[Object]:
        """Every match in one namespace or, if that is empty, in all."""
        scope, query = await self._scope(kind, namespace), Query(namespace, selector=selector)
        informers = (each for each in self._cache.running(kind) if isinstance(each, Informer))
        watched = {each.selector for each in informers if (each.namespace, each.index_label) == (scope, BY_NAMESPACE)}
        if selector in watched or len(watched) < _MOST_SELECTORS:
            informer = self._cache.informer(kind, scope, selector, BY_NAMESPACE)
            self.subscribe(informer.subscribers, namespace or ANY)
            await informer.ready()
            objects = informer.indexed(namespace or ANY)
        else:
            objects = [decode(item.raw, kind) for item in await self._references(kind, scope, query).get(query)]
        self._listed[kind, namespace, selector] = set(map(_version, objects))
        return objects

    async def is_current(self) -> bool:
        """Whether the server still has what this reconcile has got and listed. If not, the caches catch up."""
        for (kind, namespace, selector), listed in self._listed.items():
            # A busy list is never the same twice. It is enough that it was caught up as the last reconcile ended.
            if (kind, namespace, selector) in self._just_caught_up:
                continue
            if differing := listed ^ set(map(_version, await self.client.list(kind, namespace, selector=selector))):
                for key, uid, _ in differing:
                    await self._cache.refresh(kind, key, uid)
                self._caught_up = {*self._just_caught_up, (kind, namespace, selector)}
                return False
        for (kind, key, status), item in self._read.items():
            latest = await self._cache.refresh(kind, key, item.metadata.uid if item else "")
            if version_of(latest, status=status) != version_of(item, status=status):
                return False
        return True

    async def refresh(self, kind: Kind, key: ObjectKey, uid: str = "") -> None:
        """Catch up on one object, which the caches have under `uid`, after a failed precondition."""
        await self._cache.refresh(kind, key, uid)

    def subscribe(self, subscribers: Subscribers, topic: Hashable, wake: Wake | None = None) -> None:
        """Have `topic` wake the owner, until a whole reconcile goes by without this call."""
        subscription = _Subscription(subscribers, topic, wake or self.wake)
        self._renewed.add(subscription)
        if subscription not in self._held:
            self._held.add(subscription)
            subscribers.add(topic, subscription.wake)

    @contextmanager
    def one_reconcile(self) -> Iterator[None]:
        """A change to the children wakes the owner afterwards, and only if the reconcile does not know of it."""
        self._reconciling, self._children_changed = True, False
        self._just_caught_up, self._caught_up = self._caught_up, set()
        try:
            yield
        finally:
            self._reconciling, self._read, self._listed = False, {}, {}
            known, self._children = self._children, {}
            is_known = known and all(informer.revisions(value) == each for (informer, value), each in known.items())
            if self._children_changed and not is_known:
                self.wake()

    def rereading_children(self) -> None:
        self._children_changed, self._children = False, {}

    def release_unread(self) -> None:
        """Let go of what has not been read since the last call."""
        for subscribers, topic, wake in self._held - self._renewed:
            subscribers.remove(topic, wake)
        self._held, self._renewed = self._renewed, set()

    def close(self) -> None:
        self._renewed.clear()
        self.release_unread()

    def _references(self, kind: Kind, scope: str, topic: Hashable, status: bool = True) -> References:
        references = self._cache.references(kind, scope, status=status)
        self.subscribe(references.subscribers, topic)
        return references

    async def _following(self, kind: Kind, query: Query, status: bool) -> References:
        """One watch serves all the objects of a kind. Where that is not allowed, each is followed by its name."""
        scope = await self._scope(kind, query.namespace)
        if not self._cache.is_refused(kind, scope):
            references = self._references(kind, scope, query, status)
            try:
                await references.ready()
            except Forbidden:
                self._cache.refused(kind, scope)
                self._unsubscribe(_Subscription(references.subscribers, query, self.wake))
            else:
                return references
        by_name = self._cache.by_name(kind, status=status)
        self.subscribe(by_name.subscribers, query)
        return by_name

    def _unsubscribe(self, subscription: _Subscription) -> None:
        self._renewed.discard(subscription)
        if subscription in self._held:
            self._held.remove(subscription)
            subscription.subscribers.remove(subscription.topic, subscription.wake)

    async def _scope(self, kind: Kind, namespace: str) -> str:
        """Where to watch. A process that serves only some namespaces may have no right to watch them all."""
        if not (self._home and kind.namespaced):
            return ""
        served = {"", *self._cache.namespace.split(",")}
        others = {each.namespace for each in self._cache.running(kind)} - served
        if len(others) >= _MOST_NAMESPACES and namespace not in others | served:
            # Without that right, only the namespaces in which an administrator has given a Role can be watched.
            with suppress(Forbidden):
                await self._references(kind, "", None).ready()
                return ""
        return namespace

    def _on_child_change(self) -> None:
        self._children_changed = True
        if not self._reconciling:
            self.wake()
