"""Manifests that kubectl and Helm accept, and a plain server-side apply would refuse or change."""

from tests.fixtures.widgets import DEPLOYMENT, FREE_FORM, bare, crd, manifest, part, spelled_out, typed, workload


async def test_a_null_is_a_value_only_where_the_schema_lets_it_be_one(world):
    group, controller = f"{world.namespace}.example.com", bare()
    fields = typed(channel="string", limit={"type": "integer", "nullable": True}, overrides=FREE_FORM)
    await world.apply(crd(group, schema=typed(spec=fields)))
    spec = {"limit": None, "overrides": {"sidecar": None, "deep": [{"key": None}]}}
    controller.component(name="a")(lambda _: manifest(f"{group}/v1/Gadget", "g", spec=spec | {"channel": None}))
    await world.create()
    for _ in range(2):
        async with world.operator(controller):
            await world.ready()
            await world.settle()
    assert (await world.get(f"{group}/v1/Gadget", "g"))["spec"] == spec
    assert len(world.writes("gadgets")) == 1


async def test_repeats_in_a_pod_spec_are_applied_and_the_last_variable_wins(world):
    def parts(level):
        env = [{"name": name, "value": value} for name, value in (("LEVEL", "info"), ("MODE", "a"), ("LEVEL", level))]
        ports = [{"containerPort": 80}, {"containerPort": 80, "protocol": "TCP", "name": "http"}]
        aliases = [{"ip": "127.0.0.2", "hostnames": [name]} for name in "ab"]
        pod = {"imagePullSecrets": [{"name": "pull"}] * 2, "hostAliases": aliases}
        return [part("a", workload("a", container={"env": env, "ports": ports}, pod=pod))]

    async with world.operator(spelled_out()):
        await world.create(components=parts("debug"))
        await world.ready()
        await world.edit(components=parts("warn"))
        await world.ready()
    pod = (await world.get(DEPLOYMENT, "a"))["spec"]["template"]["spec"]
    assert pod["containers"][0]["env"] == [{"name": "MODE", "value": "a"}, {"name": "LEVEL", "value": "warn"}]
    assert [port["name"] for port in pod["containers"][0]["ports"]] == ["http"]
    assert pod["hostAliases"] == [{"ip": "127.0.0.2", "hostnames": ["a", "b"]}]
