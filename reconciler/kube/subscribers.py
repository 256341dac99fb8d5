"""Who is to be woken when something changes."""

from collections.abc import Callable, Collection, Hashable, KeysView

Wake = Callable[[], None]


class Subscribers:
    """Callbacks by topic. `on_drop` runs when a topic loses its last one, so that its source can let go of it."""

    def __init__(self, on_drop: Callable[[Hashable], None] = lambda topic: None) -> None:
        self._by_topic: dict[Hashable, set[Wake]] = {}
        self._on_drop = on_drop

    @property
    def topics(self) -> KeysView[Hashable]:
        return self._by_topic.keys()

    def add(self, topic: Hashable, wake: Wake) -> None:
        self._by_topic.setdefault(topic, set()).add(wake)

    def remove(self, topic: Hashable, wake: Wake) -> None:
        wakes = self._by_topic[topic]
        wakes.remove(wake)
        if not wakes:
            del self._by_topic[topic]
            self._on_drop(topic)

    def of(self, topic: Hashable) -> Collection[Wake]:
        return self._by_topic.get(topic, ())

    def wake(self, topic: Hashable) -> None:
        for wake in self.of(topic):
            wake()

    def wake_all(self) -> None:
        for topic in self._by_topic:
            self.wake(topic)
