from controllers.controlplane.controller import control_planes
from controllers.main import operator
from reconciler import read_manifests
from tests.cli.invoking import Commands, steps
from tests.controllers.controlplane.planes import BLUEPRINT, order, part, publish
from tests.fixtures.widgets import SECRET, config_map, manifest, secret
from tests.world import ROOT


async def test_the_example_runs_and_a_change_to_its_blueprint_is_planned_for_each_control_plane(planes, tmp_path):
    handbook, wiki = read_manifests(ROOT / "examples/blueprint")
    wiki["metadata"]["name"] = name = planes.namespace
    await planes.client.apply(wiki)
    await planes.create("handbook", **handbook["spec"] | {"blueprint": name})
    await planes.create("pinned", blueprint=name, values={"version": "1.0"})
    await planes.create("plain", blueprint=name)
    await planes.create("unrelated", blueprint="absent")
    async with planes.operator(control_planes, name="reconciler"):
        for each in ("handbook", "pinned", "plain"):
            await planes.ready(each)
    assert await planes.get("v1/Service", "handbook-metrics")

    commands = Commands(operator, planes, tmp_path, kubeconfig=planes.cluster.kubeconfig)
    assert (await commands.plan(wiki)).code == 0
    wiki["spec"]["defaults"]["version"] = "2.0"
    ending = await commands.plan(wiki)
    assert ending.code == 1
    assert {owner["name"]: list(steps(ending, i)) for i, owner in enumerate(ending.json["owners"])} == {
        name: [],
        "handbook": ["update Deployment handbook"],
        "pinned": [],
        "plain": ["update Deployment plain"],
    }

    wiki["spec"]["components"][2]["when"] = "values.absent"
    assert (await commands.plan(wiki)).code == 2
    assert (await planes.client.get("reconciler.dev/v1alpha1/Blueprint", name))["metadata"]["generation"] == 1


async def test_a_secret_is_not_shown_once_it_is_unused_rotated_or_gone(planes, tmp_path):
    def stack(greeting, token):
        text = f"host = db\ngreeting = {greeting}\nurl = db://app:{token}@db\n"
        header = f"${{{{ base64.encode(bytes('app:' + {token[4:-3]})) }}}}" if token.startswith("$") else "none"
        return part(
            "app", config_map("app", greeting=greeting, file=text, header=header), config_map("copy", token=token)
        )

    async def plan(*parts):
        blueprint = manifest(BLUEPRINT, planes.namespace, spec={"components": list(parts)})
        text, ending = await commands.plan(blueprint, output="text"), await commands.plan(blueprint)
        for form in ("first-7f3a", "7f3a", "second-91bc", "YXBwOmZpcnN0LTdmM2E", "YXBwOnNlY29uZC05MWJj"):
            assert form not in text.out + text.err + ending.out + ending.err
        [owner] = (each for each in ending.json["owners"] if each["name"] == "w")
        return {
            each["path"]: (each["before"], each["after"]) for step in owner["steps"] for each in step.get("fields", ())
        }

    commands = Commands(operator, planes, tmp_path, "--field-manager=test", kubeconfig=planes.cluster.kubeconfig)
    used = "${{ secret('api', 'token') }}"
    await planes.apply(secret("api", token="first-7f3a"))
    await publish(planes, stack("hello", used))
    await order(planes)
    async with planes.operator(control_planes, name="reconciler"):
        await planes.ready()

    unused = await plan(stack("welcome", "none"))
    assert unused["data.greeting"] == ("hello", "welcome")
    assert unused["data.file"][0] == "host = db\ngreeting = hello\nurl = db://app:***@db\n"
    assert unused["data.token"] == unused["data.header"] == ("***", "none")

    await planes.apply(secret("api", token="second-91bc"))
    await planes.edit(pausedUntil="true")
    assert await plan(stack("welcome", "none")) == unused
    assert (await plan(stack("hello", used)))["data.token"] == ("***", "***")

    await planes.delete(SECRET, "api")
    gone = await plan(stack("hello", "none"))
    assert gone["data.file"][0] == "host = db\ngreeting = hello\nurl = db://app:***@db\n"
    assert await plan() == {}
