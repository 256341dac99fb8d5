import anyio
import pytest

from reconciler import InstallOptions, KubeError, Settings
from reconciler.install.carry_over import flag_value
from reconciler.install.options import Carry
from reconciler.install.rbac import allows
from reconciler.install.session import InstallError, Session
from reconciler.loop.journal import ANNOTATION
from reconciler.testing import HoldReply, Respond
from tests.cli.invoking import invoke
from tests.fixtures.widgets import config_map
from tests.install.sites import CLUSTER_ROLE, CRD, DEPLOYMENT, crd, site, sites
from tests.world import condition, eventually, grant

OBJECTS = 15
"""One CRD, and fourteen resources."""


def versions(objects):
    return {name: each["metadata"]["resourceVersion"] for name, each in objects.items()}


async def extend(bench, resource):
    """Grant the operator more, as an administrator would, and wait until that has been aggregated."""
    metadata = {"name": f"{bench.name}-more", "labels": {f"reconciler.dev/aggregate-to-{bench.name}": "true"}}
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["list"]}]
    await bench.admin.apply(
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules}
    )

    async def aggregated():
        return (await bench.admin.get(CLUSTER_ROLE, f"{bench.name}-extensions"))["rules"] == rules

    await eventually(aggregated)


async def test_crds_then_a_custom_resource_then_resources(bench, namespace):
    await bench.install("crds")
    assert [*await bench.installed()] == [
        f"CRD sites.{bench.name}.example.com",
        *(
            f"ValidatingAdmissionPolicy{end} {bench.name}-{name}"
            for name in ("guard", "kept")
            for end in ("", "Binding")
        ),
    ]
    await bench.admin.apply(site(bench.name, namespace))
    bench.proxy.requests.clear()
    await bench.install("resources", wait=True)
    assert len(await bench.installed()) == OBJECTS
    assert "customresourcedefinitions" not in {each.resource for each in bench.proxy.writes}
    assert (await bench.admin.get(DEPLOYMENT, bench.name, bench.namespace))["status"]["availableReplicas"] == 2


async def test_resources_names_the_crds_that_are_missing(bench):
    await bench.install("crds")
    bench.proxy.requests.clear()
    with pytest.raises(
        InstallError, match=r"missing: as\.example\.com, bs\.example\.com; run `install --install-scope"
    ):
        await bench.install("resources", further=[crd("as.example.com"), crd("bs.example.com")])
    assert not bench.proxy.writes


async def test_a_second_install_changes_nothing(bench):
    await bench.install(wait=True)
    await extend(bench, "limitranges")

    async def at_rest():
        budget = await bench.admin.get("policy/v1/PodDisruptionBudget", bench.name, bench.namespace)
        policies = [each for each in (await bench.installed()).values() if each["kind"] == "ValidatingAdmissionPolicy"]
        return (
            all(each["status"] for each in policies)
            and budget["status"]["currentHealthy"] == budget["status"]["expectedPods"] == 2
        )

    await eventually(at_rest)
    before = versions(await bench.installed())
    bench.said.clear()
    await bench.install()
    assert versions(await bench.installed()) == before
    assert len([line for line in bench.said if line.endswith(" unchanged")]) == OBJECTS


async def test_a_dry_run_says_what_would_change_and_changes_nothing(bench):
    await bench.install(dry_run=True, wait=True)
    assert not bench.proxy.writes
    assert len([line for line in bench.said if " created (dry run" in line]) == OBJECTS
    await bench.install(wait=True)
    bench.said.clear()
    bench.proxy.requests.clear()
    await bench.install(dry_run=True, image="other:2")
    assert not bench.proxy.writes
    changed = [line for line in bench.said if "unchanged" not in line]
    assert changed == [f"Deployment {bench.namespace}/{bench.name} configured (dry run)"]


WRITES = range(1, OBJECTS + 2)
"""The hand-over, and then one for each object."""


@pytest.mark.parametrize(
    "count", [each if each == 6 else pytest.param(each, marks=pytest.mark.slow) for each in WRITES]
)
async def test_an_install_killed_after_any_write_finishes_on_rerun(bench, capi, count):
    held = bench.proxy.inject(lambda request: request.is_write and len(bench.proxy.writes) == count, HoldReply(), 1)
    async with capi.running():
        with bench.start("install", "--unmanaged-crd-suffix=example.com") as process, anyio.fail_after(60):
            await held.reached()
            assert process.kill() == -9
        held.release()
        assert len(await bench.installed()) == count - 1
        await bench.install(suffixes=["example.com"], wait=True)
    assert len(await bench.installed()) == OBJECTS
    assert await capi.names() == [f"sites.{bench.name}.example.com"]


@pytest.mark.parametrize("scopes", [["all"], pytest.param(["crds", "resources"], marks=pytest.mark.slow)], ids="+".join)
async def test_the_printed_role_is_enough_to_install_and_to_upgrade(cluster, bench, capi, namespace, scopes):
    for scope in scopes:
        account = f"{bench.name}-{scope}"
        kubeconfig = grant(cluster, account, [])
        role = await anyio.run_process(bench.argv("install", "render", "--installer-rbac", f"--outputs={scope}"))
        cluster.kubectl("apply", "--server-side", "--filename=-", stdin=role.stdout.decode())
        binding = (f"--clusterrole={bench.name}-installer", f"--serviceaccount=default:{account}")
        cluster.kubectl("create", "clusterrolebinding", f"{account}-installer", *binding)
        flags = (f"--install-scope={scope}", "--unmanaged-crd-suffix=example.com", "--wait-until-available")
        async with capi.running():
            first = await bench.command("install", *flags, kubeconfig=kubeconfig)
            await bench.admin.apply(site(bench.name, namespace))
            second = await bench.command("install", *flags, "--replicas=3", kubeconfig=kubeconfig)
        assert (first[0], second[0]) == (0, 0), (first, second)
    assert await capi.names()
    assert (await bench.admin.get(DEPLOYMENT, bench.name, bench.namespace))["status"]["availableReplicas"] == 3


async def test_the_pods_are_admitted_at_the_restricted_level_and_a_wait_says_why_others_are_not(bench):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    await bench.admin.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": bench.namespace, "labels": labels}}
    )
    await bench.install(wait=True)

    root = {"spec": {"template": {"spec": {"securityContext": {"runAsUser": 0}}}}}
    await bench.admin.patch(DEPLOYMENT, bench.name, bench.namespace, root)

    async def refused():
        return condition(await bench.admin.get(DEPLOYMENT, bench.name, bench.namespace), "ReplicaFailure")

    await eventually(refused)
    with pytest.raises(InstallError, match=r"is not available after .*0 up to date, 2 available.*violates PodSecurity"):
        await bench.install(wait=True, timeout=0.1)


async def test_a_crd_whose_names_clash_is_reported_and_no_resource_is_applied(bench):
    clash = crd(f"others.{bench.name}.example.com", kind="Site")
    await bench.install("crds")
    before = {*await bench.installed()}
    with pytest.raises(InstallError, match=r"CRD others\..* is not established after 1s: .*is already in use"):
        await bench.install(further=[clash], timeout=1)
    assert {*await bench.installed()} == before
    await bench.admin.delete(CRD, clash["metadata"]["name"])


@pytest.mark.parametrize("selector", ["", "!absent"])
async def test_a_kind_that_left_the_code_can_be_pruned_until_it_leaves_the_journals(
    cluster, bench, namespace, selector
):
    async def run_until(kinds, probe):
        kubeconfig = cluster.service_account_kubeconfig(bench.namespace, bench.name)
        async with anyio.create_task_group() as tasks:
            settings = Settings(kubeconfig=kubeconfig, selector=selector, leader_elect=False)
            await tasks.start(sites(bench.name, kinds).run, settings)
            await eventually(probe)
            tasks.cancel_scope.cancel()

    async def has_secret():
        return bool(await bench.admin.get("v1/Secret", "page", namespace))

    async def has_no_secret():
        return not await has_secret()

    async def is_gone():
        return not await bench.admin.get(f"{bench.name}.example.com/v1/Site", "a", namespace)

    async def verbs(resource):
        rules = (await bench.admin.get(CLUSTER_ROLE, bench.name))["rules"]
        return {
            verb for verb in ("get", "list", "watch", "create", "patch", "delete") if allows(rules, "", resource, verb)
        }

    await bench.install(kinds=["v1/ConfigMap", "v1/Secret", "v1/Service"])
    await bench.admin.apply(site(bench.name, namespace))
    await run_until(["v1/ConfigMap", "v1/Secret"], has_secret)
    for _ in range(2):
        await bench.install(kinds=["v1/ConfigMap"])
        assert (await verbs("secrets"), await verbs("services")) == ({"get", "list", "watch", "patch", "delete"}, set())
    await run_until(["v1/ConfigMap"], has_no_secret)

    await bench.admin.delete(f"{bench.name}.example.com/v1/Site", "a", namespace)
    await run_until(["v1/ConfigMap"], is_gone)
    await bench.install(kinds=["v1/ConfigMap"])
    assert await verbs("secrets") == set()


async def test_a_journal_that_a_tenant_edited_gains_no_permission_and_stops_no_install(bench, namespace):
    await bench.install()
    narrow = (await bench.admin.get(CLUSTER_ROLE, bench.name))["rules"]
    await bench.install(kinds=["v1/ConfigMap", "v1/Service"])
    journals = [
        '{"version":1,"kinds":{"kubernetes":["v1/Secret@*","down.example.com/v1/A","?"]}}',
        "{",
        '{"version":9}',
    ]
    for number, journal in enumerate(journals):
        await bench.admin.apply(site(bench.name, namespace, f"a{number}", annotations={ANNOTATION: journal}))
    bench.proxy.inject(lambda request: "down.example.com" in request.path, Respond(503))
    await bench.install()
    assert (await bench.admin.get(CLUSTER_ROLE, bench.name))["rules"] == narrow


async def test_someone_elses_object_of_the_same_name_is_neither_overwritten_nor_removed(cluster, bench):
    cluster.kubectl("create", "clusterrole", bench.name, "--verb=get", "--resource=pods")
    before = versions(await bench.installed())
    with pytest.raises(InstallError, match=f"ClusterRole {bench.name} is someone else's"):
        await bench.install()
    await bench.uninstall()
    assert versions(await bench.installed()) == before


async def test_a_second_copy_in_another_namespace_is_refused(bench, namespace):
    await bench.install()
    bench.proxy.requests.clear()
    with pytest.raises(InstallError, match=f"is installed in the namespace {bench.namespace}; pass --namespace"):
        await bench.install(namespace=namespace)
    assert not bench.proxy.writes


async def test_a_sticky_flag_can_change_only_while_there_is_no_owner(bench, namespace):
    def options(*args):
        return InstallOptions(args=args, sticky_flags=["--zone"])

    await bench.install(options=options("--zone=a"))
    await bench.install(options=options("--zone=b", "--other=1"))
    await bench.admin.apply(site(bench.name, namespace))
    await bench.install(options=options())
    for change in ({"options": options(), "carry": Carry(drop=["zone"])}, {"options": options("--zone=c")}):
        with pytest.raises(InstallError, match="runs with --zone=b"):
            await bench.install(**change)
    with pytest.raises(InstallError, match="runs without --late, and running with --late=1 would strand 1 "):
        await bench.install(options=InstallOptions(args=["--late=1"], sticky_flags=["--late"]))


async def test_a_sticky_flag_can_be_dropped_if_its_default_is_what_the_owners_have(bench, namespace):
    async def default(client):
        return "a"

    def check(owner, running, wanted):
        return "" if wanted == "a" else "is in zone a"

    sticky = InstallOptions(sticky_checks={"--zone": check}, sticky_defaults={"--zone": default})
    await bench.install(options=sticky | InstallOptions(args=["--zone=b"]))
    await bench.admin.apply(site(bench.name, namespace))
    await bench.install(options=sticky, carry=Carry(drop=["zone"]))
    assert not flag_value(await bench.admin.get(DEPLOYMENT, bench.name, bench.namespace), "--zone")


async def test_an_operator_that_was_stopped_stays_stopped_until_replicas_are_given(bench):
    async def replicas():
        return (await bench.admin.get(DEPLOYMENT, bench.name, bench.namespace))["spec"]["replicas"]

    await bench.install()
    await bench.admin.patch(DEPLOYMENT, bench.name, bench.namespace, {"spec": {"replicas": 0}}, subresource="scale")
    await bench.install(image="other:2", carry=Carry(unset=["replicas"]))
    assert await replicas() == 0
    assert any("is scaled to 0, and stays so" in line for line in bench.said)
    await bench.install()
    assert await replicas() == 2


async def test_an_install_keeps_earlier_flags_and_drops_one_only_on_request(cluster, bench, namespace):
    async def install(*flags, zone="a", fixed="1"):
        operator = sites(bench.name)

        @operator.install_options
        def own(zone: str = zone, most: int | None = None, role: str = "", quiet: bool = True):
            return InstallOptions(
                args=[*([f"--most={most}"] if most is not None else ()), *(["--quiet"] if quiet else ())],
                env={"ZONE": zone, "FIXED": fixed},
                service_account_annotations={"role": role} if role else {},
            )

        arguments = ("install", *flags, "--kubeconfig", cluster.kubeconfig)
        ending = await anyio.to_thread.run_sync(invoke, operator, *arguments)
        return ending.out + ending.err

    async def running():
        account = await bench.admin.get("v1/ServiceAccount", bench.name, namespace)
        spec = (await bench.admin.get(DEPLOYMENT, bench.name, namespace))["spec"]
        (container,) = spec["template"]["spec"]["containers"]
        return [
            container["image"],
            spec["replicas"],
            *container["args"][4:],
            *(f"{each['name']}={each['value']}" for each in container["env"]),
            *(each["secretRef"]["name"] for each in container.get("envFrom", ())),
            *account["metadata"].get("annotations", ()),
        ]

    flags = ("--image=i:1", "--replicas=1", "--most=0", "--role=r", "--zone=$b", "--no-quiet", "--env-from-secret=keys")
    await install(f"--namespace={namespace}", *flags)
    await bench.admin.patch("v1/ServiceAccount", bench.name, namespace, {"metadata": {"annotations": {"x": "y"}}})
    said = await install()
    assert f"Deployment {namespace}/{bench.name} unchanged" in said
    assert "keeps --most, the variable ZONE, the Secret keys, the annotation role, --image=i:1, --replicas=1" in said
    assert await running() == ["i:1", 1, "--most=0", "ZONE=$$b", "FIXED=1", "keys", "role", "x"]

    # A default follows the code, and a value that was chosen does not.
    await install("--image=i:2", "--env-from-secret=more", zone="z", fixed="2")
    assert await running() == ["i:2", 1, "--most=0", "ZONE=$$b", "FIXED=2", "keys", "more", "role", "x"]

    assert "cannot remove the annotation x" in await install("--drop=x")
    said = await install("--drop=most", "--drop=role", "--drop=keys", "--drop=ZONE", "--drop=quiet", "--drop=typo")
    assert "warning: there is no typo to drop" in said
    assert await running() == ["i:2", 1, "--quiet", "ZONE=a", "FIXED=1", "more", "x"]
    await install("--zone=c")
    await install("--zone=a")
    assert "ZONE=a" in await running()
    await install("--shards=8")
    assert "keeps --shards" in await install()
    assert "--shards=8" in await running()
    await install("--shards=1")
    assert "--shards=8" not in await running()
    await bench.admin.delete(DEPLOYMENT, bench.name, namespace)


async def test_an_operators_own_manifests_come_and_go_with_it(cluster, bench):
    operator = sites(bench.name)
    operator.install_manifests(lambda namespace: [config_map("shipped", namespace=namespace)])

    async def command(name):
        return await anyio.to_thread.run_sync(invoke, operator, name, "--kubeconfig", cluster.kubeconfig)

    for name, exists in (("install", True), ("uninstall", False)):
        assert (await command(name)).code == 0
        assert bool(await bench.admin.get("v1/ConfigMap", "shipped", bench.namespace)) == exists
    operator.install_manifests(lambda namespace: [config_map("homeless")])
    assert "ConfigMap homeless: it needs a namespace" in (await command("install")).err


async def test_uninstall_keeps_a_kind_that_is_not_reconciled_while_people_have_objects_of_it(bench, namespace):
    plans = crd(f"plans.{bench.name}.example.com", kind="Plan")
    await bench.install("crds", further=[plans])
    await bench.admin.apply(site(bench.name, namespace) | {"kind": "Plan"})
    with pytest.raises(InstallError, match=f"Plan {namespace}/a"):
        await bench.uninstall(further=[plans])
    await bench.admin.delete(CRD, plans["metadata"]["name"])


async def test_uninstall_refuses_while_owners_exist_and_then_leaves_only_the_namespace(bench, namespace):
    await bench.install(namespace=namespace)
    for name in "ab":
        await bench.admin.apply(site(bench.name, namespace, name))
    code, output = await bench.command("uninstall")
    assert code == 1
    assert output.splitlines()[1:] == [f"  Site {namespace}/a", f"  Site {namespace}/b"]
    assert len(await bench.installed(namespace=namespace)) == OBJECTS

    for name in "ab":
        await bench.admin.delete(f"{bench.name}.example.com/v1/Site", name, namespace)
    bench.proxy.requests.clear()
    failing = bench.proxy.inject(lambda request: request.resource == "serviceaccounts", Respond(403), times=1)
    with pytest.raises(KubeError, match="ServiceAccount"):
        await bench.uninstall()
    await bench.uninstall()
    assert failing.hits == 1
    assert [each.resource for each in bench.proxy.writes][:3] == [*["customresourcedefinitions"] * 2, "deployments"]
    assert [*await bench.installed(namespace=namespace)] == [f"Namespace {namespace}"]
    assert not await Session(bench.admin).refusal_to_delete((await bench.installed(namespace=namespace)).popitem()[1])


async def test_uninstall_removes_nothing_when_it_cannot_list_the_owners(bench):
    await bench.install()
    bench.proxy.inject(lambda request: request.resource == "sites", Respond(403))
    with pytest.raises(KubeError, match="cannot list sites"):
        await bench.uninstall()
    assert len(await bench.installed()) == OBJECTS
