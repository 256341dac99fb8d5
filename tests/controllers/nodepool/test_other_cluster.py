"""A pool whose Nodes are in another cluster, as those of a hosted control plane are."""

import json
import sys

import anyio.to_thread
import pytest

from adapters.aws.simulator import Ec2Simulator
from reconciler import Client, ConfigurationError
from reconciler.testing import FaultProxy, LocalCluster, Respond
from tests.controllers.nodepool.commands import enforce, ids
from tests.controllers.nodepool.pools import aws, spec
from tests.fixtures.widgets import manifest
from tests.world import eventually

NODE, POD = "v1/Node", "v1/Pod"
ELSEWHERE = {"nodeRegistration": {"timeout": "2s", "kubeconfigSecretRef": {"name": "guest"}}}


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """The cluster that this module's simulated instances join."""
    with LocalCluster(tmp_path_factory.mktemp("guest"), services=[Ec2Simulator()]) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def simulator(guest):
    return guest.services[0]


@pytest.fixture(autouse=True)
def _prepared(cloud):
    cloud.configure(register_nodes=True)
    enforce(cloud)


async def store(world, guest, kubeconfig=None):
    view = ("config", "view", "--flatten", "--raw", *(["--kubeconfig", str(kubeconfig)] if kubeconfig else []))
    text = await anyio.to_thread.run_sync(guest.kubectl, *view)
    await world.apply(manifest("v1/Secret", "guest", stringData={"value": text}))


async def test_a_pool_rolls_and_drains_there(world, cloud, guest):
    await store(world, guest)
    registration = {"kubeconfigSecretRef": {"name": "guest"}}
    async with cloud.operator(), Client.connect(guest.kubeconfig) as there:
        await world.create(**spec(1), nodeRegistration=registration, nodeLabels={"tier": "gold"})
        await world.ready()
        old = cloud.instances()[0]["node_name"]
        assert (await there.get(NODE, old))["metadata"]["labels"]["tier"] == "gold"
        assert await world.get(NODE, old) is None

        metadata = {"name": "tenant", "namespace": "default", "labels": {"app": "tenant"}}
        pod = {"nodeName": old, "containers": [{"name": "main", "image": "example.com/app"}]}
        budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "tenant"}}}
        await there.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod})
        await there.apply(
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget}
        )

        async def protected():
            found = await there.get("policy/v1/PodDisruptionBudget", "tenant", "default")
            return found["status"].get("currentHealthy") == 1

        await eventually(protected)
        await world.edit(**aws(instanceType="m5.large"))
        await world.reports("WaitingForRolloutComplete", "disruption budget")
        assert (await there.get(NODE, old))["spec"]["unschedulable"]
        await there.delete("policy/v1/PodDisruptionBudget", "tenant", "default")
        await world.ready()
        assert (await there.get(NODE, old), await there.get(POD, "tenant", "default")) == (None, None)
        [new] = cloud.live_instances()
        await world.remove()
        await world.removed()
        assert (await there.get(NODE, new["node_name"]), cloud.counts()) == (None, (0, 0))


async def test_an_outage_there_replaces_nothing_and_holds_a_deletion_only_for_the_drain_timeout(world, cloud, guest):
    async with FaultProxy.for_kubeconfig(guest.kubeconfig) as proxy, cloud.operator():
        await store(world, guest, proxy.kubeconfig)
        await world.create(**spec(2), nodeDrainTimeout="2s", **ELSEWHERE | {"management": {"autoRepair": True}})
        await world.ready()
        before = ids(cloud.live_instances())
        outage = proxy.inject(lambda request: True, Respond(503, "hunter2", "hunter2"))
        owner = await world.reports("ReconciliationError", "the Nodes cannot be read: the server answered 503")
        assert "hunter2" not in json.dumps([owner, await world.events()])
        await world.edit(replicas=1, **aws(instanceType="m5.large"))
        await world.settle()
        assert ids(cloud.live_instances()) == before
        await world.edit(**spec(2))
        outage.remove()
        await world.ready()
        assert ids(cloud.live_instances()) == before

        # A short timeout could end before the operator has noticed the outage and reported it.
        await world.edit(nodeDrainTimeout="1h")
        await world.ready()
        proxy.inject(lambda request: True, Respond(503))
        await world.remove()
        await world.reports("Deleting", "without a drain after nodeDrainTimeout")
        await world.settle()
        assert ids(cloud.live_instances()) == before
        await world.edit(nodeDrainTimeout="2s")
        await world.removed()
    assert cloud.counts() == (0, 0)


async def test_an_address_that_is_not_allowed_is_never_called_and_costs_a_running_pool_no_machine(world, cloud, guest):
    async with FaultProxy.for_kubeconfig(guest.kubeconfig) as proxy:
        await store(world, guest, proxy.kubeconfig)
        async with cloud.operator():
            await world.create(**spec(1), **ELSEWHERE | {"management": {"autoRepair": True}})
            await world.ready()
            # What the server says to a single request must stay out of status too.
            proxy.inject(lambda request: request.verb == "patch", Respond(403, "hunter2", "hunter2"))
            await world.edit(nodeLabels={"tier": "gold"})
            owner = await world.reports("ReconciliationError", "the server answered 403")
            assert "hunter2" not in json.dumps([owner, await world.events()])
        before = len(proxy.requests)
        async with cloud.operator({"allowed_addresses": ()}):
            await world.edit(replicas=0)
            await world.reports("ValidationFailed", "--allow-kubeconfig-address", type="ValidationSucceeded")
        assert len(proxy.requests) == before
        proxy.inject(lambda request: True, Respond(500))
        async with cloud.operator():
            await world.reports("NotChecked", "the server answered 500", type="ValidationSucceeded")
        before = len(proxy.requests)
        async with cloud.operator({"allowed_addresses": ()}):
            await world.remove()
            await world.reports("Deleting", "without a drain after nodeDrainTimeout")
            await world.settle()
        assert (len(proxy.requests), cloud.counts()) == (before, (1, 0))


async def test_without_its_secret_a_pool_launches_nothing_and_can_still_be_deleted(world, cloud, guest):
    async with cloud.operator():
        await world.create(**spec(1), nodeRegistration={"kubeconfigSecretRef": {"name": "guest"}})
        await world.reports("ValidationFailed", "there is no Secret guest", type="ValidationSucceeded")
        assert cloud.instances() == []
        await store(world, guest)
        await world.ready()
        await world.delete("v1/Secret", "guest")
        await world.remove()
        await world.removed()
    assert cloud.counts() == (0, 0)


@pytest.mark.parametrize(
    ("section", "field"),
    [("user", "exec"), ("user", "auth-provider"), ("user", "tokenFile"), ("cluster", "certificate-authority")],
)
async def test_a_kubeconfig_that_names_a_program_or_a_file_is_refused(world, cloud, guest, tmp_path, section, field):
    sign = tmp_path / "ran"
    program = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    values = {"exec": program | {"args": ["-c", f"open({str(sign)!r}, 'w')"]}, "auth-provider": {"name": "oidc"}}
    entries = {"cluster": {"server": guest.url}, "user": {}, "context": {"cluster": "a", "user": "a"}}
    entries[section][field] = values.get(field, str(guest.kubeconfig))
    kubeconfig = {"current-context": "a", **{f"{name}s": [{"name": "a", name: each}] for name, each in entries.items()}}
    await world.apply(manifest("v1/Secret", "guest", stringData={"value": json.dumps(kubeconfig)}))
    async with cloud.operator():
        await world.create(**spec(1), **ELSEWHERE)
        await world.reports("ValidationFailed", f"it has {field}, and only", type="ValidationSucceeded")
    assert (sign.exists(), cloud.instances()) == (False, [])


@pytest.mark.parametrize(
    "contents", [b"", b"\xff\x00", b"[" * 100_000, b"clusters: 3", b"token: hunter2\n- x"], ids=range(5)
)
async def test_what_is_no_kubeconfig_is_refused_without_being_quoted(contents):
    with pytest.raises(ConfigurationError, match=r"^cannot use the kubeconfig: it is not the YAML or JSON of one$"):
        async with Client.connect(contents):
            pass


async def test_a_user_that_could_not_finish_a_drain_is_named_and_new_rights_are_noticed(world, cloud, guest):
    guest.kubectl("create", "serviceaccount", "pools")
    await store(world, guest, guest.service_account_kubeconfig("default", "pools"))
    async with cloud.operator():
        await world.create(**spec(1), nodeRegistration={"kubeconfigSecretRef": {"name": "guest"}})
        await world.reports("ReconciliationError", "create pods/eviction, get persistentvolumeclaims")
        assert cloud.instances() == []
        guest.kubectl(
            "create", "clusterrolebinding", "a", "--clusterrole=cluster-admin", "--serviceaccount=default:pools"
        )
        await world.ready()
