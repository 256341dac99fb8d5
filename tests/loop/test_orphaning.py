"""`--cascade=orphan` keeps the resources of every adapter, even when the operator never saw the `orphan` finalizer."""

from contextlib import contextmanager

import pytest

from reconciler import Adapter, Done, Observation, Plan, Readiness, Refused, Resource, Step
from reconciler.testing import HoldRequest, Respond
from tests.fixtures.widgets import WIDGET, bare, config_map

WITNESS = "v1/PodTemplate"


class Licences(Adapter):
    """It knows nothing of orphaning."""

    name = "licences"

    def __init__(self):
        self.held = set()

    async def observe(self, scope):
        return Observation([Resource("licence", "Licence", name) for name in self.held])

    def plan(self, desired, observed, intents, now):
        if not desired:
            return Plan([Step("delete", each, prunes=True) for each in observed.resources])
        return Plan([] if observed.resources else [Step("create", Resource("licence", "Licence", "one"))])

    async def execute(self, scope, step, token):
        (self.held.discard if step.prunes else self.held.add)(step.target.name)
        return Done()


def licensed(*manifests):
    controller, licences = bare(), Licences()
    controller.component(name="licence", adapter=licences)(lambda widget: "one")
    controller.component(name="objects")(lambda widget: list(manifests))
    return controller, licences


@contextmanager
def failing(world, match, status):
    rule = world.proxy.inject(match, Respond(status))
    yield
    rule.remove()


async def delete_while_down(world, controller, propagation):
    async with world.operator(controller):
        await world.create()
        await world.ready()
    await world.remove(propagation=propagation)
    await world.exists(WIDGET, "w", lambda owner: owner["metadata"]["finalizers"] == ["reconciler.dev/teardown"])


@pytest.mark.parametrize(
    ("manifests", "propagation"),
    [([], "Orphan"), ([config_map("a")], "Orphan"), ([], "Background"), ([], "Foreground")],
    ids=["alone", "beside an object", "background", "foreground"],
)
async def test_outside_resources_stay_only_after_an_orphaning_delete(world, manifests, propagation):
    controller, licences = licensed(*manifests)
    await delete_while_down(world, controller, propagation)
    assert bool(world.writes("podtemplates")) != bool(manifests)
    async with world.operator(controller):
        await world.removed()
        for name in await world.uids(WITNESS):
            await world.gone(WITNESS, name)
    assert licences.held == ({"one"} if propagation == "Orphan" else set())


async def test_nothing_is_pruned_while_the_objects_that_would_tell_cannot_be_seen(world):
    controller, licences = licensed(config_map("a"))
    await delete_while_down(world, controller, "Orphan")
    with failing(world, lambda r: r.resource == "configmaps", 403):
        async with world.operator(controller):
            await world.reports("ReconciliationError", "pruning is withheld")
    assert licences.held == {"one"}


async def test_the_witness_is_restored_and_an_operator_that_may_not_have_one_goes_on(world):
    controller, licences = licensed()
    async with world.operator(controller):
        await world.create()
        await world.ready()
        [name] = await world.uids(WITNESS)
        await world.patch(WITNESS, name, {"metadata": {"ownerReferences": None}})
        await world.exists(WITNESS, name, lambda obj: obj["metadata"].get("ownerReferences"))
    await world.delete(WITNESS, name)
    with failing(world, lambda r: r.resource == "podtemplates", 403):
        async with world.operator(controller):
            assert "--cascade=orphan" in await world.warned("NoCascadeWitness")
            await world.remove()
            await world.removed()
    assert licences.held == set()


async def test_the_witness_stays_between_tries_at_a_create_that_is_refused(world):
    (controller, licences), refusals = licensed(), [Refused("too many requests")] * 2
    execute = licences.execute

    async def refuse_at_first(*arguments):
        return refusals.pop() if refusals else await execute(*arguments)

    licences.execute = refuse_at_first
    async with world.operator(controller):
        await world.create()
        await world.ready()
    assert [each.verb for each in world.writes("podtemplates") if not refusals] == ["apply"]


async def test_the_witness_stays_while_an_adapter_backs_off_and_plans_nothing(world):
    (controller, licences), refusals, pauses = licensed(), [Refused("too many requests")], []
    execute, plan = licences.execute, licences.plan

    async def refuse_at_first(*arguments):
        if not refusals:
            return await execute(*arguments)
        pauses.extend(range(3))
        return refusals.pop()

    def back_off(desired, *arguments):
        if not pauses:
            return plan(desired, *arguments)
        pauses.pop()
        return Plan(readiness=dict.fromkeys(desired, Readiness(rolling_out="backing off")), recheck_after=0.05)

    licences.execute, licences.plan = refuse_at_first, back_off
    async with world.operator(controller):
        await world.create()
        await world.ready()
    assert [each.verb for each in world.writes("podtemplates") if not (refusals or pauses)] == ["apply"]


async def test_an_operator_that_sees_the_delete_needs_no_witness(world):
    controller, licences = licensed()
    world.proxy.inject(lambda r: r.resource == "podtemplates", Respond(403))
    async with world.operator(controller, workers=1):
        await world.create()
        await world.ready()
        # The only worker is busy until the garbage collector has removed its finalizer.
        held = world.proxy.inject(lambda r: r.subresource == "status", HoldRequest(), times=1)
        await world.edit(poke=1)
        await held.reached()
        await world.remove(propagation="Orphan")
        await world.exists(WIDGET, "w", lambda owner: owner["metadata"]["finalizers"] == ["reconciler.dev/teardown"])
        held.release()
        await world.removed()
    assert licences.held == {"one"}
