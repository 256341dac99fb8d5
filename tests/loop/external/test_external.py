"""`External` through ordinary days, on virtual time."""

import itertools
import json
import re
from typing import ClassVar

import aiohttp
import anyio
import pytest
from pydantic import SecretStr, field_serializer

from reconciler import Controller, External, Model, NotCreated, TerminalError, Waiting
from reconciler.loop.external.calls import made_nothing
from reconciler.loop.external.specs import Schema
from reconciler.loop.journal import ANNOTATION
from reconciler.testing import render
from tests.loop.external.service import (
    Bench,
    Findable,
    Idempotent,
    Probes,
    ProbeSpec,
    Widget,
    on_virtual_time,
    specs,
    two_components,
)
from tests.loop.simulation import SETTLE_WINDOW, server_error


def raises(error):
    def hook():
        raise error

    return hook


def question(bench):
    return re.search(r'"answers":\{"(\w+)":"ID"', bench.ready["message"])[1]


async def neighbour(adapter=Findable):
    """A bench whose service has p1, which the owner `other` holds, and whose own owner is yet to be created."""
    async with Bench(adapter).running() as bench:
        bench.store.create({"a": {"x": {}}})
        bench.store.edit({"metadata": {"name": "other"}})
        await anyio.sleep(5)
    bench.store.neighbours, bench.store.owner, bench.store.witness = [bench.store.owner], None, None
    return bench


@pytest.mark.parametrize(
    ("verb", "keys"), [("create", {"y": {}}), ("update", {"x": {"size": 2}}), ("delete", {"x": None})]
)
@on_virtual_time
async def test_no_write_starts_once_the_lease_has_lapsed_during_any_wait(verb, keys):
    async def calls_at_the_lapse_and_after(waits):
        async with Bench().running() as bench:
            # An id that is seen late is stored just before the next write to it.
            bench.lag = 2
            await bench.edit(1, a={"x": {}})
            bench.calls.clear()
            counter, at_lapse = itertools.count(), []

            async def wait():
                await anyio.sleep(0.01)
                if next(counter) == waits:
                    bench.process.has_lease = False
                    at_lapse.append(bench.calls[verb])

            bench.disturb = bench.store._disturb = wait
            await bench.edit(a=keys)
        return *at_lapse, bench.calls[verb]

    outcomes = [await calls_at_the_lapse_and_after(waits) for waits in range(30)]
    assert {each for each in outcomes if len(each) == 2} == {(0, 0), (1, 1)}


@on_virtual_time
async def test_without_find_an_unknown_outcome_stops_the_owner_until_a_person_answers():
    async with Bench(Probes).running() as bench:
        bench.hooks["after create"] = raises(TimeoutError())
        await bench.edit(SETTLE_WINDOW * 50, a={"x": {}, "y": {}})
        assert (bench.log, bench.ready["reason"]) == (["create"], "ReconciliationError")
        assert "kubectl patch widget.example.com/w -n ns --subresource=status" in bench.ready["message"]
        bench.answer(token := question(bench), "p9")
        await anyio.sleep(5)
        assert "there is no p9" in bench.ready["message"]
        bench.answer(token, "p1")
        await anyio.sleep(5)
        assert (bench.ready["status"], sorted(bench.probes)) == ("True", ["p1", "p2"])
        assert "answers" not in bench.store.owner["status"]["journal"]


@pytest.mark.parametrize("adapter", [Probes, Findable, Idempotent])
@on_virtual_time
async def test_a_refusal_needs_no_person_and_no_wait_even_if_the_owner_is_edited_meanwhile(adapter):
    async with Bench(adapter).running() as bench:
        await bench.edit(a={"x": {"size": -1, "password": "open-sesame"}, "y": {}})
        assert ("no such size for ***" in bench.ready["message"], len(bench.probes)) == (True, 1)

        def edit_and_fail():
            bench.store.edit({"spec": {"poke": 1}})
            raise ConnectionRefusedError

        bench.hooks["before create"] = edit_and_fail
        await bench.edit(a={"x": {"size": 1}})
        assert (bench.ready["status"], len(bench.probes)) == ("True", 2)


def test_a_failure_to_connect_counts_as_a_refusal_unless_something_got_through():
    def chained(*errors):
        for outer, inner in itertools.pairwise(errors):
            outer.__context__ = inner
        return errors[0]

    assert made_nothing(chained(RuntimeError(), OSError(), ExceptionGroup("", [ConnectionRefusedError()])))
    assert made_nothing(NotCreated("quota"))
    assert not made_nothing(chained(ConnectionRefusedError(), aiohttp.ServerDisconnectedError()))
    assert not any(map(made_nothing, (TimeoutError(), Waiting("slow"), KeyError("id"))))


@on_virtual_time
async def test_an_id_outlasts_failed_writes_of_status():
    async with Bench(Probes).running() as bench:
        patch, failures = bench.store.patch, []

        async def failing(*arguments):
            if failures:
                raise failures.pop()
            return await patch(*arguments)

        bench.store.patch = failing
        bench.hooks["after create"] = lambda: failures.extend(server_error() for _ in range(4))
        await bench.edit(a={"x": {}})
        assert (bench.ready["status"], bench.log, failures) == ("True", ["create"], [])


@on_virtual_time
async def test_a_witness_whose_reply_is_lost_is_not_deleted_and_made_again():
    async with Bench().running() as bench:
        apply, applied = bench.store.apply, []

        async def losing_the_reply(manifest):
            applied.append(await apply(manifest))
            if len(applied) == 1:
                raise server_error()
            return applied[-1]

        bench.store.apply = losing_the_reply
        await bench.edit(a={"x": {}})
        assert (bench.ready["status"], len(applied)) == ("True", 1)


@on_virtual_time
async def test_a_read_that_lags_or_goes_back_leaves_one_resource():
    async with Bench(Probes).running() as bench:
        bench.lag = 8
        await bench.edit(a={"x": {}})
        assert "was created as p1, and cannot be read yet" in bench.ready["message"]
        await anyio.sleep(8)
        assert (bench.ready["status"], bench.log) == ("True", ["create"])
        bench.lag, bench.born["p1"] = 0, anyio.current_time() + 2
        await bench.edit(70, poke=1)
        assert len(bench.probes) == 1


@on_virtual_time
async def test_polls_keep_to_the_interval_and_undo_drift_and_a_secret_is_sent_only_when_it_changes():
    async with Bench().running() as bench:
        await bench.edit(a={"x": {"password": "first"}})
        reads = bench.calls["read"]
        for number in range(20):
            bench.store.edit({"metadata": {"labels": {"poke": str(number)}}})
            await anyio.sleep(1)
        assert bench.calls["read"] == reads
        await anyio.sleep(600)
        assert (10 <= bench.calls["read"] - reads <= 12, bench.log) == (True, ["create"])

        bench.probes["p1"] = bench.probes["p1"].model_copy(update={"size": 5})
        await anyio.sleep(61)
        assert bench.probes["p1"].size == 1
        await bench.edit(200, a={"x": {"password": "second"}})
        assert (bench.probes["p1"].password.get_secret_value(), bench.log) == ("second", ["create", "update", "update"])
        del bench.probes["p1"]
        await anyio.sleep(61)
        assert ([*bench.probes], bench.ready["status"]) == (["p2"], "True")


@on_virtual_time
async def test_many_keys_are_polled_at_a_pace_after_a_restart_and_too_many_are_refused():
    async with Bench(Probes).running() as bench:
        await bench.edit(60, a={f"k{number}": {} for number in range(60)})
        bench.calls.clear()
        bench.kill()
        await anyio.sleep(1.5)
        assert 0 < bench.calls["read"] <= 41
        await bench.edit(b={f"l{number}": {} for number in range(141)})
        assert ("201 of probes, and the limit is 200" in bench.ready["message"], len(bench.probes)) == (True, 60)


@on_virtual_time
async def test_a_service_that_rewrites_values_gets_no_storm_of_updates_and_no_replacement():
    class Rewriting(Probes):
        async def read(self, id, context):
            return (await super().read(id, context)).model_copy(update={"region": "EU", "name": "X"})

    async with Bench(Rewriting).running() as bench:
        await bench.edit(50, a={"x": {}})
        assert bench.log == ["create", "update"]
        assert "differs in region, which cannot be updated" in bench.ready["message"]


@pytest.mark.parametrize("first", [False, True])
@on_virtual_time
async def test_a_replacement_keeps_its_order_and_dependents_move_before_the_old_one_goes(first):
    class Ordered(Findable):
        delete_first = first

    def operator(adapter):
        controller = Controller(Widget, adapter=adapter)

        async def is_ready(widget):
            return not widget.spec.get("starting")

        @controller.component(ready=is_ready)
        async def a(widget):
            return specs(widget, "a")

        @controller.component(depends_on=[a])
        async def alias(widget, context):
            [item] = context.observed(a)
            return ProbeSpec(name=f"{item.key} {item.id} {item.value.address}")

        return controller

    async with Bench(Ordered, operator).running() as bench:
        await bench.edit(a={"x": {}})
        bench.log.clear()
        await bench.edit(a={"x": {"region": "us"}}, starting=True)
        assert bench.log == ["delete"] * first + ["create"]
        await bench.edit(starting=False)
        assert bench.log == (["delete", "create", "update"] if first else ["create", "update", "delete"])
        assert bench.probes["p2"].name == "x p3 p3.example.com"
        bench.hooks["after delete"] = lambda: bench.log.append([*bench.probes])
        await bench.delete()
        assert (bench.log[3:], bench.store.owner) == (["delete", ["p3"], "delete"], None)


@on_virtual_time
async def test_moving_a_key_or_renaming_a_component_recreates_nothing():
    def single(name):
        def operator(adapter):
            controller = two_components(adapter)

            async def one(widget):
                return ProbeSpec(name="one")

            controller.component(name=name)(one)
            return controller

        return operator

    async with Bench(Probes, single("old")).running() as bench:
        await bench.edit(a={"x y/z": {}, "same": {}}, b={"same": {}})
        # While its old component fails to render, the key may be either's.
        await bench.edit(a={"x y/z": None, "bad": {"size": "?"}}, b={"x y/z": {}})
        await bench.edit(a={"bad": None})
        bench.operator = single("new")
        bench.kill()
        await anyio.sleep(5)
        listed = {each["name"]: len(each["resources"]) for each in bench.store.owner["status"]["components"]}
        assert (bench.log, bench.ready["status"], listed) == (["create"] * 4, "True", {"a": 1, "b": 2, "new": 1})


@on_virtual_time
async def test_a_key_that_moves_back_in_mid_replacement_takes_the_new_resource_along():
    async with Bench(Probes).running() as bench:
        await bench.edit(a={"x": {}})
        bench.lag, bench.born["p1"] = 3, -3
        await bench.edit(1, a={"x": None}, b={"x": {"region": "us"}})
        await bench.edit(10, a={"x": {"region": "us"}}, b={"x": None})
        assert (bench.log, [*bench.probes], bench.ready["status"]) == (["create", "create", "delete"], ["p2"], "True")


@on_virtual_time
async def test_what_is_there_already_is_a_conflict_and_is_never_touched():
    async with (await neighbour()).running() as bench:
        bench.probes["theirs"] = ProbeSpec(name="y", size=7)
        await bench.edit(a={"x": {"size": 2}, "y": {}})
        assert "as p1, and belongs to another owner" in bench.ready["message"]
        assert "as theirs, and is not this owner's; to take it over, run" in bench.ready["message"]
        del bench.probes["theirs"]
        await anyio.sleep(61)
        await bench.delete()
        assert (bench.log[1:], bench.probes["p1"].size, bench.store.owner) == (["create", "delete"], 1, None)


@on_virtual_time
async def test_an_open_create_does_not_take_what_another_owner_has_made_meanwhile():
    bench = await neighbour()
    hidden = bench.probes.pop("p1")
    async with bench.running():
        bench.hooks["before create"] = lambda: (bench.probes.update(p1=hidden), bench.kill())
        await bench.edit(a={"x": {"size": 2}})
        await bench.delete(SETTLE_WINDOW * 2)
        assert "p1 belongs to another owner" in bench.ready["message"]
        bench.answer(question(bench), "none")
        await anyio.sleep(1)
        assert (bench.probes, bench.store.owner) == ({"p1": hidden}, None)


@on_virtual_time
async def test_a_copy_or_an_edited_journal_gets_nothing_of_anothers():
    async with (await neighbour(Probes)).running() as bench:
        bench.probes["unowned"] = ProbeSpec(name="payroll")
        theirs = bench.store.neighbours[0]["metadata"]["annotations"][ANNOTATION]
        forged = theirs.replace("ns/other;", "ns/w;")
        assert forged != theirs
        escaped = forged.replace("ns/w;", "ns/\\u0077;").replace(' p1"', ' unowned"')
        unbound = theirs.replace("bound-to=", "").replace(' p1"', ' unowned"')
        for annotation in (theirs, forged, escaped, unbound):
            bench.store.create({"a": {"x": {"size": 2}}})
            bench.store.edit({"metadata": {"annotations": {ANNOTATION: annotation}}})
            await anyio.sleep(5)
            assert (bench.ready["status"], len(bench.probes)) == ("True", 3)
            bench.store.edit({"metadata": {"annotations": {ANNOTATION: forged.replace(' p1"', ' unowned"')}}})
            await bench.delete()
            assert {id: each.size for id, each in bench.probes.items()} == {"p1": 1, "unowned": 1}


@pytest.mark.parametrize("how", ["prune", "orphan"])
@on_virtual_time
async def test_a_kept_owner_goes_with_no_call_even_with_an_open_create(how):
    async with Bench(Probes).running() as bench:
        await bench.edit(a={"x": {}, "y": {}})
        if how == "prune":
            bench.store.edit({"metadata": {"annotations": {"reconciler.dev/prune": "disabled"}}})
            await bench.edit(a={"y": None})
            assert (bench.ready["status"], any("p2" in each for each in bench.store.events)) == ("True", True)
        bench.hooks["after create"] = bench.kill
        await bench.edit(a={"z": {}})
        if how == "orphan":
            bench.store.witness["metadata"].pop("ownerReferences")
        bench.calls.clear()
        await bench.delete()
        assert (bench.store.owner, len(bench.probes), bench.calls) == (None, 3, {})


@on_virtual_time
async def test_an_earlier_operators_id_is_adopted_and_is_not_replaced_for_that():
    class Inheriting(Probes):
        async def existing_id(self, spec, context):
            return {"x": 17, "y": "gone"}[context.key]

    async with Bench(Inheriting).running() as bench:
        bench.probes["17"] = ProbeSpec(name="x", region="us", size=3)
        await bench.edit(a={"x": {}, "y": {}})
        assert (sorted(bench.log), bench.probes["17"].size) == (["create", "update"], 1)
        assert "Probe 17 differs in region" in bench.ready["message"]
        await bench.edit(a={"x": {"region": "us"}})
        assert (bench.ready["status"], sorted(bench.probes)) == ("True", ["17", "p1"])


def test_secrets_are_left_out_at_any_depth_whatever_the_model_serializes():
    class Login(Model):
        user_name: str
        key: SecretStr

        @field_serializer("key")
        def reveal(self, key):
            return key.get_secret_value()

    class Spec(Model):
        logins: list[Login]
        headers: dict[str, SecretStr]

    def spec(secret):
        return Spec(logins=[Login(user_name="ann", key=secret)], headers={"auth": secret})

    schema = Schema(Spec)
    stored = schema.stored(spec("hunter2"))
    assert "hunter2" not in stored + json.dumps(schema.shown(spec("hunter2")))
    assert schema.restored(stored, spec("next")) == spec("next")
    assert len(schema.restored(stored).logins[0].key) > 20
    assert schema.differing(spec("one"), spec("").model_copy(update={"headers": {}})) == []
    assert schema.digests(spec("one"), "").secrets != schema.digests(spec("two"), "").secrets


def test_a_render_is_shown_masked_and_a_wrong_one_is_named():
    controller, returned = Controller(Widget, adapter=Findable(None)), [{"x": ProbeSpec(name="n", password="hunter2")}]
    controller.component(name="a")(lambda widget: returned[0])
    owner = {"metadata": {"name": "w"}, "spec": {}}
    shown = {"name": "n", "region": "eu", "size": 1, "password": "***"}
    assert render(controller, owner) == {"a": [{"kind": "Probe", "key": "x", "spec": shown}]}
    for returned[0], message in (
        ([ProbeSpec(name="n")], "returned list; return a ProbeSpec, or a dict"),
        ({"name": "n"}, "has str under 'name'"),
        ({1: ProbeSpec(name="n")}, "the key 1 is not text"),
        (ProbeSpec(name="n" * 9000), "the limit is 8,192"),
    ):
        with pytest.raises(TerminalError, match=message):
            render(controller, owner)


def test_a_misdeclared_adapter_is_refused_at_once():
    methods = {name: vars(Probes)[name] for name in ("create", "read", "update", "delete")}

    class Named(External[ProbeSpec]):
        name: ClassVar = "n"

    for base, members, message in (
        (External, {"name": "n"}, "must name the pydantic model"),
        (Named, {"name": ""}, "needs a name"),
        (Named, {"replace_on": "region"}, "must be a set"),
        (Named, {"replace_on": {"zone"}}, "'zone', which is no field of ProbeSpec"),
        (Named, {"interval": 0}, "above 0"),
        (Named, {"read": lambda self, id: None}, r"read must take \(self, id, context\)"),
    ):
        with pytest.raises(TypeError, match=message):
            type("Wrong", (base,), methods | members)()
