"""The cache of one controller's owners: in each namespace, those that match and those that did."""

from collections.abc import Callable

from reconciler.kube.cache.store import Change
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.runtime.owner import Serving
from reconciler.runtime.passes import Runtime

Listener = Callable[[Change, bool], None]


class Owners:
    def __init__(self, runtime: Runtime, kind: Kind, serving: Serving, selector: str, listener: Listener) -> None:
        """`selector` is the controller's. The process's own, for sharding, narrows both watches."""
        selectors = [selector, serving.label] if serving.selector else [""]
        self._informers = [
            runtime.cache.informer(kind, namespace, ",".join(filter(str.strip, (each, runtime.settings.selector))))
            for namespace in runtime.settings.namespaces
            for each in selectors
        ]
        for informer in self._informers:
            informer.listen(listener)

    async def ready(self) -> None:
        for informer in self._informers:
            await informer.ready()

    def replay(self, listener: Listener) -> None:
        for informer in self._informers:
            informer.replay(listener)

    def get(self, key: ObjectKey) -> Object | None:
        """The newest that any watch has."""
        return max(self._informers, key=lambda each: each.revision(key)).get(key)

    def revision(self, key: ObjectKey) -> int:
        return max(each.revision(key) for each in self._informers)
