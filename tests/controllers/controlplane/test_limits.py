import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.controlplane import limits
from controllers.controlplane.api import BlueprintSpec, ControlPlane
from controllers.controlplane.blueprint import CompiledBlueprint
from controllers.controlplane.expressions import expression, worker
from controllers.controlplane.expressions import pool as pools
from controllers.controlplane.expressions.expression import Expression, ExpressionError, Variables
from controllers.controlplane.rendering import Rendering
from reconciler import ReconcileError, TerminalError
from tests.controllers.controlplane.planes import order, part, publish, running
from tests.fixtures.widgets import config_map
from tests.world import components, condition, eventually

SLOW = {"host": "ab" * 120_000, "pattern": "a[ab]{999}" * 3 + "c"}
LONG = {"hosts": ["h"] * 1000, "domain": "x" * 200_000}
MATCH = "values.host.matches(values.pattern)"


@pytest.fixture
def pool(monkeypatch):
    """One that has no worker yet, and that holds nothing against any namespace."""
    monkeypatch.setattr(expression, "_pool", made := pools.Pool())
    yield made
    for each in made._idle:
        each.close()


def renders(values, *parts, namespace="a"):
    plane = {"metadata": {"name": "w", "namespace": namespace}, "spec": {"blueprint": "b", "values": values}}
    plane = ControlPlane.model_validate({"apiVersion": "reconciler.dev/v1alpha1", "kind": "ControlPlane", **plane})
    blueprint = CompiledBlueprint(BlueprintSpec.model_validate({"components": parts, "allowClusterScope": True}))
    return [lambda each=each: each(plane) for each in Rendering(blueprint, plane).components()]


def text_of(source, values, namespace="a"):
    [render] = renders(values, part("a", config_map("a", text=f"${{{{ {source} }}}}")), namespace=namespace)
    return render()[0]["data"]["text"]


def nested(levels):
    tree = "leaf"
    for _ in range(levels):
        tree = {"a": tree}
    return tree


def errors_of(*parts, **spec):
    return CompiledBlueprint(BlueprintSpec.model_validate({"components": parts, **spec})).errors


@pytest.mark.parametrize(
    ("parts", "spec", "message"),
    [
        ([part("a", config_map("a", text="x" * limits.MIB))], {}, "the limit is 1,024 KiB"),
        ([part("a", config_map("a") | {"deep": nested(5000)})], {}, "nested over 100 levels"),
        ([part("a", config_map("a", text="${{ 1 }}" * 5001))], {}, "there are 5,001 expressions"),
        ([part("a", when=" || ".join(["true"] * 600))], {}, "at most 4,096 characters"),
        ([], {"defaults": nested(101)}, "spec.defaults: this is nested over 100 levels"),
    ],
)
def test_a_blueprint_past_a_limit_says_which(parts, spec, message):
    [error] = errors_of(*parts, **spec)
    assert message in error


def test_a_blueprint_at_the_limits_is_accepted():
    manifest = config_map("a", text="${{ 1 }}" * 100) | {"deep": nested(99)}
    assert errors_of(part("a", manifest), defaults=nested(100)) == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("values.text.replace('x', values.text)", "replace and join give at most"),
        ("values.text.split('').join(values.text)", "replace and join give at most"),
        ("lists.range(1000).map(n, values.text)", "may give at most 8 MiB"),
        ("lists.range(200000)", "may give at most 8 MiB"),
        ("values.text.split('').distinct()", "take at most 1000 items"),
        (r"'a\000b'.replace('a', 'c')", "NUL"),
    ],
)
def test_an_expression_that_would_blow_up_is_stopped(source, message):
    with pytest.raises(ExpressionError, match=message):
        Expression(source, "here").evaluate(Variables({"text": "x" * 50_000}, {}))


def test_a_slow_expression_is_interrupted_and_nothing_is_evaluated_after_it(pool, monkeypatch):
    monkeypatch.setattr(limits, "EVALUATION_SECONDS", 0.1)
    slow = config_map("a", before="${{ 1 }}", slow=f"${{{{ {MATCH} }}}}", after="${{ 2 }}")
    *failing, plain = renders(SLOW, part("a", slow), part("b", config_map("${{ 'b' }}")), part("c", config_map("c")))
    for render in failing:
        with pytest.raises(TerminalError, match=r"\[0\]\.manifest\.data\.slow: .* took over 0.1 s of CPU"):
            render()
    assert plain() == [config_map("c")]
    assert not pool._idle
    assert text_of("1 + 1", {}) == 2


def test_expressions_stop_once_their_time_is_spent(pool, monkeypatch):
    monkeypatch.setattr(limits, "EVALUATION_SECONDS", 0.05)
    quick, variables = Expression("size(lists.range(10000))", "here"), Variables({}, {})
    assert quick.evaluate(variables) == 10_000
    with pytest.raises(ReconcileError, match="expressions took over"):
        list(map(quick.evaluate, [variables] * 10_000))


@pytest.mark.parametrize(
    "source", ["values.hosts.map(h, h + values.domain).join(',')", "values.hosts.map(h, values.hosts.map(g, g))"]
)
def test_an_expression_that_takes_too_much_memory_is_refused(pool, source):
    with pytest.raises(TerminalError, match=r"data\.text: an expression may use at most 72 MiB"):
        text_of(source, LONG)


def test_the_documented_limits_can_be_used_to_the_full():
    values = {"env": {f"k{n}": "v" for n in range(1000)}, "text": "x" * 200_000}
    assert len(text_of("values.env.filter(k, true).map(k, {'name': k, 'value': values.env[k]})", values)) == 1000
    assert len(text_of("lists.range(41).map(n, values.text)", values)) == 41
    [render] = renders(values, part("a", config_map("a", text="".join(f"${{{{ {n} }}}}," for n in range(5000)))))
    assert render()[0]["data"]["text"].endswith(",4999,")


def test_the_memory_of_earlier_expressions_does_not_count_against_a_later_one():
    [render] = renders(LONG, part("a", config_map("a", text="${{ values.domain + 'y' == '' }}" * 450)))
    assert render()[0]["data"]["text"] == "false" * 450


def test_a_blueprint_without_expressions_starts_no_worker(pool):
    assert renders({}, part("a", config_map("a")))[0]() == [config_map("a")]
    assert not pool._idle


def test_a_worker_ends_with_its_input_and_is_replaced(pool):
    assert text_of("1", {}) == 1
    [first] = pool._idle
    first.process.stdin.close()
    assert first.process.wait(30) == 0
    assert text_of("2", {}) == 2


@pytest.mark.parametrize("overran", [True, False], ids=["after an overrun", "during a first long evaluation"])
def test_a_costly_namespace_gets_one_evaluation_at_a_time_and_others_are_served(pool, monkeypatch, overran):
    if overran:
        with pytest.raises(TerminalError):
            text_of("values.hosts.map(h, h + values.domain)", LONG)
    monkeypatch.setattr(pools, "_PATIENCE_SECONDS", 600 if overran else 0.01)
    held, release, ask = threading.Event(), threading.Event(), pools._Worker.ask

    def hold(self, request, answers):
        if b"hold" in bytes(request.variables):
            held.set()
            release.wait(30)
        ask(self, request, answers)

    monkeypatch.setattr(pools._Worker, "ask", hold)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(text_of, "1", {"hold": True})
        assert held.wait(30)
        with pytest.raises(ReconcileError, match="one at a time") as refusal:
            text_of("2", {})
        assert text_of("3", {}, namespace="b") == 3
        release.set()
    assert not isinstance(refusal.value, TerminalError)
    assert (first.result(), text_of("2", {})) == (1, 2)


@given(*[st.text("ab€.", max_size=length) for length in (8, 2, 2)], st.integers(-1, 3))
def test_the_bounded_calls_give_what_cel_gives(text, old, new, most):
    values, cel = {"s": text, "a": old, "b": new, "n": most}, worker.environment()
    for source in (
        "values.s.replace(values.a, values.b)",
        "values.s . replace (values.a, values.b, values.n).replace('.join(', 'x')",
        "values.s.split('a').join(values.b) + [values.a, values.b].join()",
    ):
        assert (
            Expression(source, "here").evaluate(Variables(values, {}))
            == cel.compile(source).eval(cel.Activation({"values": values})).value()
        )


async def test_an_owner_past_a_limit_gets_a_condition_and_the_others_carry_on(planes, pool):
    page = config_map("${{ metadata.name }}", text="${{ values.text.replace('x', values.text) }}")
    page["data"]["hosts"] = "${{ values.hosts.map(h, h + values.domain).join(',') }}"
    await publish(planes, part("main", page), defaults={"text": "x", "hosts": []})
    excesses = {
        "large": ({"text": "y" * 300_000}, "the limit is 256 KiB"),
        "deep": (nested(101), "nested over 100 levels"),
        "wide": ({"list": [0] * 10_000}, "the limit is 10,000"),
        "costly": ({"text": "x" * 100_000}, "replace and join give at most"),
        "greedy": (LONG, "data.hosts: an expression may use at most 72 MiB"),
    }
    for name, (values, _) in excesses.items():
        await order(planes, name, values=values)
    await order(planes, "modest")
    async with running(planes):
        await planes.ready("modest")
        for name, (_, message) in excesses.items():
            await planes.reports("ReconciliationError", message, name)
    assert [each.name for each in planes.writes("configmaps")] == ["modest"]


async def test_an_owner_nested_deeper_than_the_stack_stops_nobody(planes):
    async def refused(name):
        return "nested" in condition(await planes.owner(name)).get("message", "")

    abyss = msgspec.Raw(b'{"a":' * 2000 + b'"]}"' + b"}" * 2000)
    await publish(planes, part("main", config_map("${{ metadata.name }}")))
    await order(planes, "listed", values=abyss)
    async with running(planes):
        await order(planes, "watched", values=abyss)
        await order(planes, "modest")
        await planes.ready("modest")
        for name in ("listed", "watched"):
            await eventually(lambda name=name: refused(name))


async def test_too_many_objects_change_nothing(planes):
    await publish(planes, part("first", config_map("kept")))
    await order(planes)
    async with running(planes):
        await planes.ready()
        await publish(planes, *(part(name, *(config_map(f"{name}{n}") for n in range(1001))) for name in "ab"))
        owner = await planes.reports("ReconciliationError", "2,002 objects were rendered")
    assert "first" in components(owner)
    assert [each.name for each in planes.writes("configmaps")] == ["kept"]
