"""What the engine makes of the adapters that a controller is given."""

import tracemalloc
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.kubernetes import Manifests
from reconciler import Adapter, Controller, Done, Note, Observation, Plan, Resource, Step
from reconciler.controller import program_of
from reconciler.kube.redaction import Redactor
from tests.fixtures.widgets import CONFIG_MAP, SECRET, Widget, config_map


class Tickets(Adapter):
    """One ticket of the same name in each of two namespaces. Its name is one that the engine uses too."""

    name = "tasks"

    def __init__(self):
        self.open = {}

    async def observe(self, scope):
        return Observation(
            [Resource("a", "Task", "t", namespace=where, data=token) for token, where in self.open.items()]
        )

    def plan(self, desired, observed, intents, now):
        missing = sorted({"east", "west"} - {each.namespace for each in observed.resources}) if desired else []
        steps = [Step("create", Resource("a", "Task", "t", namespace=where), intent={}) for where in missing]
        steps += (Step("close", each, prunes=True) for each in observed.resources if not desired)
        return Plan(steps, seen=[each.data for each in observed.resources])

    async def execute(self, scope, step, token):
        self.open.pop(step.target.data) if step.prunes else self.open.setdefault(token, step.target.namespace)
        return Done()


async def test_an_adapter_named_tasks_gets_the_finalizer_and_each_namespace_its_own_token(world):
    controller = Controller(Widget, adapter=(tickets := Tickets()))
    controller.component(name="a")(lambda widget: True)
    async with world.operator(controller):
        await world.create()
        await world.ready()
        await world.settle()
        assert sorted(tickets.open.values()) == ["east", "west"]
        await world.remove()
        await world.removed()
    assert tickets.open == {}
    assert len({each.body for each in world.writes("widgets") if b'"token"' in each.body}) == 2


def test_combining_keeps_a_subclass():
    class Audited(Manifests):
        def __init__(self, *kinds, log="audit"):
            super().__init__(*kinds)
            self.log = log

    for adapters in ([Audited(SECRET), Manifests(CONFIG_MAP)], [Manifests(CONFIG_MAP), Audited(SECRET)]):
        combined = program_of(Controller(Widget, adapters=adapters)).adapters["kubernetes"]
        assert (type(combined), combined.log) == (Audited, "audit")
        assert {rule.resource for rule in combined.rules()} == {"secrets", "configmaps"}
    with pytest.raises(ValueError, match="share one instance"):
        Controller(Widget, adapters=[Audited(SECRET), Audited(CONFIG_MAP, log="other")])


async def test_what_a_step_has_written_is_not_observed_again(world):
    class Counted(Manifests):
        async def observe(self, scope):
            observations.append(scope.owner.generation)
            return await super().observe(scope)

    controller, observations = Controller(Widget, adapter=Counted(CONFIG_MAP)), []
    controller.component(name="a")(lambda widget: [config_map(name) for name in "abc"])
    await world.create()
    async with world.operator(controller):
        assert len((await world.ready())["status"]["components"][0]["resources"]) == 3
        await world.edit(poke=1)
        await world.ready()
    assert observations == [1, 2]


class Lease(Note, frozen=True):
    formats = ("lease {name} {until} {renewed:no|yes} {holders}", "lease {name} {until}")
    identified_by = ("name",)

    name: str
    until: datetime
    renewed: bool = False
    holders: tuple[str, ...] = ()


WORDS = st.text("ab/{}=", min_size=1)
TIMES = st.datetimes(timezones=st.just(UTC))


@given(st.lists(st.builds(Lease, WORDS, TIMES, st.booleans(), st.lists(WORDS).map(tuple))))
def test_notes_are_read_back_and_the_greatest_of_each_identity_counts(notes):
    greatest = {name: max(each for each in notes if each.name == name) for name in {each.name for each in notes}}
    assert Lease.read([*map(str, notes), "lease a soon", "other"]) == sorted(greatest.values())


def test_an_earlier_format_is_read():
    assert Lease.read(["lease a 2030-01-01T00:00:00Z"]) == [Lease("a", datetime(2030, 1, 1, tzinfo=UTC))]


@pytest.mark.parametrize("rotates", [False, True])
def test_a_job_that_reads_a_secret_for_ever_holds_a_bounded_amount(rotates):
    redactor = Redactor(bounded=True)
    tracemalloc.start()
    for number in range(500):
        value = f"{number * rotates:04}" * 25_000
        redactor.notice({"kind": "Secret", "stringData": {"key": value}})
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 5 << 20
    assert redactor.mask(f"with {value}") == "with ***"
