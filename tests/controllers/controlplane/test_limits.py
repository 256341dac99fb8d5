import functools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.controlplane import limits
from controllers.controlplane.api import BlueprintSpec, ControlPlane
from controllers.controlplane.blueprint import CompiledBlueprint
from controllers.controlplane.expressions import expression, worker
from controllers.controlplane.expressions import pool as pools
from controllers.controlplane.expressions.expression import Compiler, Expression, ExpressionError, Variables
from controllers.controlplane.rendering import Rendering
from reconciler import ReconcileError, TerminalError
from tests.controllers.controlplane.planes import order, part, publish, running
from tests.fixtures.widgets import config_map
from tests.world import components, condition, eventually

SLOW = {"host": "ab" * 120_000, "pattern": "a[ab]{999}" * 8 + "c"}
LONG = {"hosts": ["h"] * 1000, "domain": "x" * 200_000}
MATCH = "values.host.matches(values.pattern)"


@pytest.fixture
def pool(monkeypatch):
    """One that has no worker yet, and that holds nothing against any namespace."""
    monkeypatch.setattr(expression, "_pool", made := pools.Pool())
    yield made
    for each in made._idle:
        each.close()


def rendering_of(values, *parts, namespace="a"):
    plane = {"metadata": {"name": "w", "namespace": namespace}, "spec": {"blueprint": "b", "values": values}}
    plane = ControlPlane.model_validate({"apiVersion": "reconciler.dev/v1alpha1", "kind": "ControlPlane", **plane})
    blueprint = CompiledBlueprint(BlueprintSpec.model_validate({"components": parts, "allowClusterScope": True}))
    return Rendering(blueprint, plane)


def renders(values, *parts, namespace="a"):
    return [functools.partial(each, None) for each in rendering_of(values, *parts, namespace=namespace).components()]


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


def test_a_slow_expression_is_interrupted_and_nothing_is_evaluated_after_it(pool):
    slow = config_map("a", before="${{ 1 }}", slow=f"${{{{ {MATCH} }}}}", after="${{ 2 }}")
    *failing, plain = renders(SLOW, part("a", slow), part("b", config_map("${{ 'b' }}")), part("c", config_map("c")))
    for render in failing:
        with pytest.raises(TerminalError, match=r"\[0\]\.manifest\.data\.slow: .* took over 2 s of CPU"):
            render()
    assert plain() == [config_map("c")]
    assert not pool._idle
    assert text_of("1 + 1", {}) == 2


def test_expressions_stop_once_their_time_is_spent(pool):
    quick = Expression("size(lists.range(item))", "here", frozenset({"item"}))
    variables = Variables({}, {}, seconds=0.05).extended({"item": 10_000})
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
    text = "".join(f"${{{{ values.domain + '{n}' == '' }}}}" for n in range(450))
    [render] = renders(LONG, part("a", config_map("a", text=text)))
    assert render()[0]["data"]["text"] == "false" * 450


def test_a_repeated_expression_counts_as_output_each_time():
    [render] = renders(LONG, part("a", config_map("a", **{f"k{n}": "${{ values.domain }}" for n in range(50)})))
    with pytest.raises(TerminalError, match=r"data\.k41: .* may give at most 8 MiB"):
        render()


@pytest.fixture
def requests(monkeypatch):
    """Those to evaluate, as the workers get them."""
    sent, send = [], pools._Worker.send

    def noted(self, request):
        sent.extend([request] if isinstance(request, worker.Request) else [])
        send(self, request)

    monkeypatch.setattr(pools._Worker, "send", noted)
    return sent


async def test_components_that_look_nothing_up_take_two_requests_between_them_and_fail_alone(requests):
    def page(name, text, **options):
        return part(name, config_map("${{ metadata.name }}", text=f"${{{{ {text} }}}}"), **options)

    pages = [page(f"p{n}", f"values.text + '{n % 2}'", when="values.on") for n in range(6)]
    rendering = rendering_of({"on": True, "text": "x"}, *pages, page("off", "values.absent", when="!values.on"))
    rendering.evaluate_ahead()
    *enabled, off = rendering.components()
    assert [await each(None) for each in enabled] == [[config_map("w", text=f"x{n % 2}")] for n in range(6)]
    assert await off.when.function(None) is False
    assert [len(each.programs) for each in requests] == [2, 3]

    rendering = rendering_of({}, page("bad", "values.absent"), page("unsure", "1", when="values.on"), page("good", "2"))
    rendering.evaluate_ahead()
    bad, unsure, good = rendering.components()
    assert await good(None) == [config_map("w", text=2)]
    for function, key in ((bad, "absent"), (unsure.when.function, "on")):
        with pytest.raises(TerminalError, match=f"no such key: .?{key}"):
            await function(None)


def test_the_request_for_an_item_does_not_grow_with_its_list(requests):
    resource = {"forEach": "values.names", "manifest": config_map("${{ values.prefix + item }}")}
    [render] = renders({"prefix": "p", "names": [f"n{n}" for n in range(300)]}, part("a", resource))
    assert render()[-1] == config_map("pn299")
    assert max(len(each.variables) for each in requests[1:]) < len(requests[0].variables) / 3


def test_a_blueprint_without_expressions_starts_no_worker(pool):
    assert renders({}, part("a", config_map("a")))[0]() == [config_map("a")]
    assert not pool._idle


def test_a_worker_ends_with_its_input_and_is_replaced(pool):
    assert text_of("1", {}) == 1
    [first] = pool._idle
    first.process.stdin.close()
    assert first.process.wait(30) == 0
    assert text_of("2", {}) == 2


def until(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def evaluations(pool, monkeypatch):
    """Evaluations that hold their worker until they are let go. `started` has their names, in order."""
    started, gates, send = [], {}, pools._Worker.send
    name_of = Expression("values.name", "here")

    def held(self, request):
        if isinstance(request, worker.Request) and (name := json.loads(bytes(request.variables))["values"].get("name")):
            started.append(name)
            gates[name].wait(30)
        send(self, request)

    def submit(name):
        """Its first letter is its namespace. Returns once it has started or is waiting."""
        gates[name], before = threading.Event(), len(started) + sum(map(len, [*pool._waiting.values()]))
        future = threads.submit(name_of.evaluate, Variables({"name": name}, {"namespace": name[0]}))
        until(lambda: future.done() or len(started) + sum(map(len, [*pool._waiting.values()])) > before)
        return future

    monkeypatch.setattr(pools._Worker, "send", held)
    with ThreadPoolExecutor(10) as threads:
        yield SimpleNamespace(submit=submit, started=started, release=lambda name: gates[name].set())
        for gate in gates.values():
            gate.set()


def test_a_namespace_has_one_worker_and_namespaces_are_served_in_rotation(evaluations):
    futures = {name: evaluations.submit(name) for name in ("a1", "a2", "a3", "b1", "b2", "c1")}
    until(lambda: evaluations.started == ["a1", "b1"])
    for finished, successor in (("a1", "c1"), ("b1", "a2"), ("c1", "b2"), ("a2", "a3")):
        evaluations.release(finished)
        assert futures[finished].result() == finished
        until(lambda successor=successor: evaluations.started[-1] == successor)


def test_costly_namespaces_wait_for_one_worker_between_them_and_others_are_served(evaluations):
    for namespace in "ab":
        with pytest.raises(TerminalError):
            text_of("values.hosts.map(h, h + values.domain)", LONG, namespace)
    futures = {name: evaluations.submit(name) for name in ("a1", "a2", "b1")}
    assert text_of("3", {}, namespace="c") == 3
    assert evaluations.started == ["a1"]
    for name in futures:
        evaluations.release(name)
    assert [each.result() for each in futures.values()] == [*futures]


def test_an_expression_that_is_costly_to_compile_fails_only_its_component():
    # The type of the result doubles with each link.
    [error] = errors_of(part("a", when="[1]" + ".map(x, {x: x})" * 16 + " == []"), part("b", when="true"))
    assert error.startswith("spec.components[0].when: compiling this takes over")


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (
            {"properties": {f"p{n}": {"pattern": rf"\p{{L}}{{200}}{n}"} for n in range(100)}},
            "compiling this takes over",
        ),
        (
            {
                "$ref": "#/$defs/d0",
                "$defs": {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
                | {"d40": {"type": "string"}},
            },
            "its references would check values against the same part over 256 times",
        ),
    ],
    ids=["patterns", "references"],
)
def test_a_schema_that_is_costly_to_compile_is_refused(schema, cause):
    [error] = errors_of(schema=schema)
    assert error.startswith(f"spec.schema: {cause}")


LOOPS = "[" + ",".join(["values.map(x, x)"] * 200) + "]"
DEEP = functools.reduce(lambda tree, _: {"k" * 300: tree}, range(90), "${{ 1 }}" * 5000)


@pytest.mark.parametrize(
    "parts",
    [
        [part("a", config_map("a") | {"deep": DEEP})],
        [part(f"c{n}", dependsOn=[f"c{n - 1}"] if n else []) for n in range(3000)],
        [part("a", *[config_map("a", text="${{ " + "+".join(f"live.x{n}" for n in range(30)) + " }}")] * 2500)],
    ],
    ids=["long paths", "a long chain of dependencies", "many faults"],
)
def test_a_blueprint_that_would_bloat_the_operator_is_refused(parts):
    [error] = errors_of(*parts)
    assert "compiling this takes over 24 MiB" in error


def test_compiling_stops_once_its_time_is_spent():
    parts = [part(f"c{n}", when=f"size({LOOPS}) > {n}") for n in range(200)]
    blueprint = CompiledBlueprint(BlueprintSpec.model_validate({"components": parts}), compiler=Compiler(seconds=0.2))
    assert blueprint.fatal == [
        "spec: compiling this takes over 0.2 s of CPU; use fewer or simpler expressions, resources or patterns"
    ]


def test_the_end_of_an_expression_is_not_searched_for_without_end():
    [error] = errors_of(part("a", config_map("a", text="${{" + "'\\" * 300_000 + "}}")))
    assert "at most 4,096 characters" in error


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


async def test_a_restart_writes_nothing_even_beside_a_costly_neighbour(planes, pool):
    page = config_map("${{ metadata.name }}", text="${{ values.hosts.map(h, h + values.domain).join(',') }}")
    await publish(planes, part("main", page), defaults={"hosts": ["a"], "domain": "b"})
    await order(planes, "a-greedy", values=LONG)
    for name in (cheap := [f"cheap{n}" for n in range(32)]):
        await order(planes, name)
    async with running(planes):
        await planes.reports("ReconciliationError", "72 MiB", "a-greedy")
        for name in cheap:
            await planes.ready(name)
    before = len(planes.writes())
    async with running(planes):
        await planes.measures(32, "reconciler_owners", controller="controlplane", state="ready")
    assert [each for each in planes.writes()[before:] if each.name in cheap] == []
