"""The loop's rules hold through random histories. No cluster, and no waiting: see `simulation.py`.

An operator has outside resources with intents, two tasks, a timer and a `reconcile` function. Each history edits,
reverts, pauses, deletes and recreates its owner, rolls its code back and forward, fails writes, kills it, and has the
author's functions misbehave. The rules are checked at each side effect, after each step, and once all has settled.
"""

import asyncio
import random
import sys
from collections import Counter, defaultdict
from typing import Any

import anyio
import pytest

from reconciler import (
    Adapter,
    Controller,
    CustomResource,
    Done,
    Kind,
    KindName,
    Observation,
    Plan,
    Resource,
    Result,
    Status,
    Step,
    Verdict,
    Waiting,
)
from reconciler.loop.journal import Journal
from tests.loop.simulation import SETTLE_WINDOW, Process, Store, VirtualTime, server_error
from tests.world import condition

SECRETS = Kind(KindName("", "v1", "Secret"), "secrets", True)


class WidgetStatus(Status):
    ticket: int | None = None
    cursor: int | None = None
    migrated: int | None = None


class Widget(CustomResource, group="example.com", version="v1"):
    spec: dict[str, Any]
    status: WidgetStatus | None = None


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


def raising(error):
    def misbehave(password):
        raise error(f"cannot log in with {password} \ud800")

    return misbehave


RAISES = [*map(raising, (RuntimeError, Waiting, asyncio.CancelledError, KeyboardInterrupt, Unprintable)), sys.exit]
RETURNS = [
    lambda password: Result(requeue_after="5m"),
    lambda password: Result(conditions={"Seen": "yes"}),
    lambda password: Result(status={"cursor": object()}),
]


class Disks(Adapter):
    """A service that acts once for each token. Its checks are the rules about order and about the journal."""

    name = "disks"

    def __init__(self, history):
        self._history = history

    async def observe(self, scope):
        await self._history.disturb()
        return Observation([self._resource(each) for each in self._history.disks.values()])

    def plan(self, desired, observed, intents, now):
        steps = [Step("delete", each, prunes=True) for each in observed.resources if each.component not in desired]
        live = {each.component: each for each in observed.resources}
        for name, size in desired.items():
            sent = next((each.parameters for each in intents if each.component == name), None)
            if name not in live:
                steps.append(Step("create", Resource(name, "Disk", name), intent=sent or {"size": size}))
            elif live[name].data["size"] != size:
                steps.append(Step("resize", self._resource(live[name].data | {"size": size})))
        seen = [each.data["token"] for each in observed.resources]
        return Plan(steps, seen=seen, immediate={"data", "app", "extra"} if self._history.hands_back else ())

    async def execute(self, scope, step, token):
        history, name, disks = self._history, step.component, self._history.disks
        await history.disturb()
        stored, serving = history.store.owner, history.process.serving
        history.check(history.is_deleting(serving) or not serving["spec"].get("paused"), "a step while paused")
        if step.verb == "create":
            journal = Journal.read(None, stored["status"]["journal"])
            history.check(token in [each.token for each in journal["disks"].intents], "a create with no intent")
            history.check(stored["metadata"].get("finalizers"), "a create with no finalizer")
            history.check(name != "app" or "data" in history.components, "a create ahead of its dependency")
            disks.setdefault(token, {"token": token, "component": name, **step.intent})
        elif step.verb == "resize":
            disks[token := step.target.data["token"]] = step.target.data
            history.needs_migration |= name == "data"
        else:
            history.check(name not in history.wanted(history.store.confirmed), "a prune of what is wanted")
            history.check(name != "data" or "app" not in history.components, "a prune ahead of its dependent")
            del disks[step.target.data["token"]]
        await history.disturb()
        return Done(wrote=[] if step.prunes else [self._resource(disks[token])])

    def _resource(self, disk):
        return Resource(disk["component"], "Disk", disk["component"], data=dict(disk))


class History:
    def __init__(self, seed):
        self.random, self.is_calm, self.is_rolled_back = random.Random(seed), False, False
        self.hands_back = bool(seed % 2)
        self.store = Store(Widget.definition.kind, SECRETS, self.disturb)
        self.disks, self.specs, self.needs_migration, self.faults = {}, [], False, []
        self.tickets, self.seed_tokens, self.cursors, self.kills = Counter(), defaultdict(set), {}, Counter()

    def check(self, holds, rule):
        """The loop would catch an AssertionError, as it does all that an author's code raises."""
        if not holds:
            self.faults.append(rule)

    @property
    def components(self):
        return [each["component"] for each in self.disks.values()]

    def is_deleting(self, owner):
        return not owner or "deletionTimestamp" in owner["metadata"]

    def wanted(self, owner):
        if self.is_deleting(owner):
            return {}
        extra = {"extra": 1} if owner["spec"]["extra"] and not self.is_rolled_back else {}
        return {"data": owner["spec"]["size"], "app": 1, **extra}

    async def disturb(self):
        await anyio.sleep(0.01)
        luck = 1 if self.is_calm else self.random.random()
        if luck < 0.01:
            self.kill()
            await anyio.sleep_forever()
        if luck < 0.08:
            raise server_error()

    async def misbehave(self, context, ways=RAISES):
        secret = await context.get("v1/Secret", "login")
        if not self.is_calm and self.random.random() < 0.08:
            return self.random.choice(ways)(secret["stringData"]["password"])
        return None

    def operator(self):
        paused_until = lambda widget: widget.spec.get("paused")  # noqa: E731
        controller = Controller(Widget, adapter=Disks(self), paused_until=paused_until)

        @controller.component()
        async def data(widget):
            return widget.spec["size"]

        async def size_of(widget):
            return widget.spec["size"]

        @controller.task(key=size_of, depends_on=[data])
        async def migrate(widget, context):
            self.needs_migration, before = False, self.needs_migration
            try:
                await anyio.sleep(self.random.choice([0, 2]))
                await self.misbehave(context)
            except BaseException:
                self.needs_migration |= before
                raise
            return Result(status={"migrated": widget.spec["size"]})

        @controller.component(depends_on=[migrate])
        async def app(widget):
            return 1

        if not self.is_rolled_back:

            async def has_extra(widget, context):
                await self.misbehave(context)
                return widget.spec["extra"]

            @controller.component(when=has_extra)
            async def extra(widget):
                return 1

            @controller.task()
            async def seed(widget, context):
                self.seed_tokens[widget.metadata.uid].add(context.token)
                await self.misbehave(context)

        @controller.timer(7)
        async def poll(widget, context):
            uid, cursor = widget.metadata.uid, (widget.status and widget.status.cursor) or 0
            self.check(cursor == self.cursors.get(uid, cursor), "a timer that does not see what it returned")
            self.check(not widget.spec.get("paused"), "a timer while paused")
            if bad := await self.misbehave(context, RAISES + RETURNS):
                return bad
            self.cursors[uid] = cursor + (not self.is_calm)
            return Result(status={"cursor": self.cursors[uid]}, conditions={"Seen": Verdict(True)})

        @controller.reconcile
        async def order(widget, context):
            if bad := await self.misbehave(context, RAISES + RETURNS):
                return bad
            if widget.status and widget.status.ticket:
                return None
            self.tickets[widget.metadata.uid] += 1
            return Result(status={"ticket": self.tickets.total()})

        return controller

    def kill(self):
        """What a killed process had not stored is lost with it."""
        self.process.kill()
        self.cursors.clear()
        self.kills[self.store.owner and self.store.owner["metadata"]["uid"]] += 1

    def step(self):
        owner, choice = self.store.owner, self.random.choice
        if not owner:
            self.store.create({"size": 1, "extra": True})
            return
        match choice(["edit", "edit", "revert", "revert", "pause", "delete", "roll", "kill", "wait"]):
            case "edit" if not self.is_deleting(owner):
                self.specs.append(owner["spec"])
                self.store.edit({"spec": {"size": choice([1, 2, 3]), "extra": choice([True, False])}})
            case "revert" if self.specs and not self.is_deleting(owner):
                self.store.edit({"spec": self.specs.pop()})
            case "pause":
                self.store.edit({"spec": {"paused": choice([None, "true"])}})
            case "delete":
                self.store.edit({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
            case "roll":
                self.kill()
                self.is_rolled_back = not self.is_rolled_back
            case "kill":
                self.kill()

    def check_always(self):
        assert not self.faults
        assert len(self.components) == len({*self.components}), "a resource was made twice"
        assert self.store.owner or not self.disks, "a resource has outlived its owner"
        assert self.store.password not in str([self.store.owner, self.store.events])
        assert all(len(tokens) == 1 for tokens in self.seed_tokens.values()), "a task that runs once has run anew"
        assert all(count <= 1 + self.kills[uid] for uid, count in self.tickets.items()), "a result was lost"

    def check_settled(self):
        owner = self.store.owner
        assert (condition(owner)["status"], condition(owner, "Seen")["status"]) == ("True", "True"), owner["status"]
        assert {each["component"]: each["size"] for each in self.disks.values()} == self.wanted(owner)
        assert owner["status"]["migrated"] == owner["spec"]["size"]
        assert not self.needs_migration, "a task was skipped, though its dependency had changed"

    async def supervise(self):
        while True:
            self.process = Process(self.operator(), self.store)
            await self.process.run()
            assert self.process.is_dead, "the process has ended by itself"
            await anyio.sleep(self.random.choice([0.01, 1]))

    async def run(self):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.supervise)
            for _ in range(25):
                await anyio.sleep(self.random.choice([0.02, 0.1, 0.5, 3, 10]))
                self.step()
                self.check_always()
            self.is_calm = True
            await anyio.sleep(SETTLE_WINDOW + 90)
            if not self.store.owner:
                self.step()
            self.store.edit({"spec": {"paused": None, "poke": 1}})
            await anyio.sleep(SETTLE_WINDOW + 90)
            self.check_always()
            self.check_settled()

            writes = self.store.writes
            self.kill()
            await anyio.sleep(30)
            assert self.store.writes == writes, "a restart has written"
            self.store.edit({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
            await anyio.sleep(5)
            self.check_always()
            assert self.store.owner is None
            tasks.cancel_scope.cancel()


@pytest.mark.parametrize("seeds", [range(start, start + 10) for start in range(0, 50, 10)], ids=str)
def test_the_rules_hold_through_any_history(seeds):
    for seed in seeds:
        # Backoffs have jitter.
        random.seed(seed)
        print("seed", seed)
        anyio.run(History(seed).run, backend_options={"loop_factory": VirtualTime})
