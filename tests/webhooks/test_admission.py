"""What a webhook admits, changes and refuses."""

import ssl
import threading
from functools import partial

import aiohttp
import anyio
import pytest
import yaml

from reconciler import (
    ApiError,
    Controller,
    ExistingResource,
    Invalid,
    Model,
    Operator,
    Rule,
)
from reconciler.webhooks import server
from reconciler.webhooks.configurations import VALIDATING
from tests.fixtures.widgets import DEPLOYMENT, secret, workload
from tests.webhooks.disks import DISK, disks, never_shrinks, small
from tests.world import condition, eventually, grant


async def test_the_server_enforces_immutable_fields_and_cel_rules_with_no_webhook(api):
    await api.refuses("needs a unit for each replica", api.create("a", size=1, replicas=2))
    await api.create("zoned", zone="a")
    await api.create("plain")
    for name, zone in (("zoned", "b"), ("zoned", None), ("plain", "a")):
        await api.refuses(r"spec\.zone: .*cannot be changed", api.edit(name, zone=zone))
    assert await api.edit("zoned", size=6)


async def test_bad_writes_are_refused_and_an_earlier_object_can_be_edited_but_not_made_worse(api, serving, cluster):
    await api.create("earlier", size=20)
    await api.create("loud", note="LOUD")
    async with serving(disks(small, never_shrinks)):
        await api.is_guarded()
        await api.refuses("spec.size: is over 10; spec.replicas: is over 3", api.create("a", size=11, replicas=4))
        await api.create("a")
        await api.refuses("spec.size: cannot shrink", api.edit("a", size=4))
        await api.refuses("spec.replicas: is over 3", api.edit("a", "scale", replicas=4))
        shrink = (
            "patch",
            "disks.admission.example.com/a",
            "-n",
            api.namespace,
            "--type=merge",
            '-p={"spec": {"size": 1}}',
        )
        with pytest.raises(Exception, match=r"Warning: \S+ tried to shrink it"):
            await anyio.to_thread.run_sync(partial(cluster.kubectl, *shrink))

        assert await api.edit("earlier", note="fine")
        assert await api.edit("loud", size=6)
        await api.refuses("spec.size: is over 10", api.edit("earlier", size=21))
        await api.refuses("spec.replicas: is over 3", api.edit("earlier", replicas=4))
        await api.refuses("spec.note: must not shout", api.edit("loud", note="LOUDER"))

        async def is_ready():
            return condition(await api.client.get(DISK, "earlier", api.namespace)).get("status") == "True"

        await eventually(is_ready)

    # With no replica up, edits fail closed, and nothing is wedged.
    await api.refuses("failed calling webhook", api.edit("a", size=6))
    await api.client.patch(
        DISK, "earlier", api.namespace, {"metadata": {"annotations": {"reconciler.dev/journal": None}}}
    )
    await api.client.delete(DISK, "earlier", api.namespace)
    await api.client.patch(DISK, "earlier", api.namespace, {"metadata": {"finalizers": None, "labels": {"a": "b"}}})
    assert await api.client.get(DISK, "earlier", api.namespace) is None


class Container(Model):
    name: str
    image_pull_policy: str | None = None


class PodSpec(Model):
    containers: list[Container]


class Pod(ExistingResource, api_version="v1"):
    spec: PodSpec


class Secret(ExistingResource, api_version="v1"):
    data: dict[str, str] | None = None


async def test_someone_elses_kind_is_mutated_with_its_unknown_fields_kept_and_system_namespaces_skipped(
    admin, namespace, serving
):
    pods = Controller(Pod, selector="inject")

    @pods.mutate
    def inject(pod):
        pod.spec.containers[1].image_pull_policy = "Never"
        pod.spec.containers.insert(0, {"name": "sidecar", "image": "proxy"})
        pod.metadata.annotations["injected"] = "yes"

    async def admitted(where, **labels):
        containers = [{"name": name, "image": name, "args": [name]} for name in ("a", "b")]
        metadata = {"generateName": "p-", "namespace": where, "labels": labels}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers}}
        await eventually(lambda: admin.get("v1/ServiceAccount", "default", where))
        return await admin.create(pod, dry_run=True)

    async with serving(Operator("injector", pods), leader_election_namespace="kube-public"):

        async def probe():
            return "annotations" in (pod := await admitted(namespace, inject=""))["metadata"] and pod

        containers = (await eventually(probe))["spec"]["containers"]
        seen = [(each["image"], each.get("args"), each["imagePullPolicy"]) for each in containers]
        assert seen == [("proxy", None, "Always"), ("a", ["a"], "Always"), ("b", ["b"], "Never")]
        for pod in (
            await admitted(namespace),
            *[await admitted(ns, inject="") for ns in ("kube-system", "kube-public")],
        ):
            assert len(pod["spec"]["containers"]) == 2


async def test_a_function_that_fails_or_hangs_refuses_that_request_alone_and_tells_no_secret(admin, namespace, serving):
    secrets, release = Controller(Secret, selector="checked"), threading.Event()

    @secrets.validate
    def check(secret):
        match secret.metadata.name:
            case "hangs":
                release.wait(60)
            case "crashes":
                raise KeyError("the operator's own password")
            case "quotes":
                raise Invalid("data.key", f"{secret.data['key']} is weak")
            case "returns":
                return False
        return None

    async def outcome(name):
        body = secret(name, key="hunter22")
        body["metadata"] |= {"namespace": namespace, "labels": {"checked": ""}}
        try:
            await admin.create(body, dry_run=True)
        except ApiError as error:
            return str(error).partition("denied the request: ")[2]
        return ""

    async with serving(Operator("checker", secrets)):
        assert await eventually(lambda: outcome("quotes")) == "data.key: *** is weak"
        assert await outcome("crashes") == "the function check failed with KeyError; see the operator's log"
        assert "must raise or yield Invalid" in await outcome("returns")
        assert await outcome("hangs") == "the function check took over 8s"
        assert await outcome("fine") == ""
        release.set()

        [hook] = (await admin.get(VALIDATING, "checker-webhooks"))["webhooks"]
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        malformed = (b"", b"[" * 100_000, b'{"request": {"uid": "1", "object": {"metadata": 1}}}', b"\xff")
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:
            for body in (*malformed, aiohttp.BytesPayload(b" " * (server.MOST_BYTES + 1))):
                async with session.post(hook["clientConfig"]["url"], data=body) as response:
                    assert response.status == 400


async def test_scaling_someone_elses_workload_is_judged_as_an_edit(admin, namespace, serving):
    class Replicas(Model):
        replicas: int = 1

    class Deployment(ExistingResource, api_version="apps/v1"):
        spec: Replicas

    deployments = Controller(Deployment)

    @deployments.validate
    def few(deployment):
        if deployment.spec.replicas > 2:
            raise Invalid("spec.replicas", "is over 2")

    async def is_refused():
        for replicas in (1, 3):
            try:
                await admin.patch(DEPLOYMENT, "a", namespace, {"spec": {"replicas": replicas}}, subresource="scale")
            except ApiError as error:
                return replicas == 3 and "is over 2" in str(error)
        return False

    body = workload("a")
    await admin.create(body | {"metadata": body["metadata"] | {"namespace": namespace}})
    async with serving(Operator("capper", deployments), leader_election_namespace="kube-public"):
        await eventually(is_refused)


async def test_a_hook_on_a_cluster_scoped_kind_fails_closed_but_for_those_who_bring_the_operator_back(
    admin, cluster, namespace, serving
):
    class Node(ExistingResource, api_version="v1"):
        pass

    nodes = Controller(Node, selector=f"test={namespace}")

    @nodes.validate
    def named(node):
        if node.metadata.name == "bad":
            raise Invalid("metadata.name", "is bad")

    def may_create(name, user="admin", *groups):
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"test": namespace}}}
        who = (f"--as={user}", *(f"--as-group={each}" for each in ("system:masters", *groups)))
        return bool(cluster.kubectl("create", "--dry-run=server", "-f-", *who, stdin=yaml.dump(node), check=False))

    async def asking(*arguments):
        return await anyio.to_thread.run_sync(may_create, *arguments)

    async def refuses_bad():
        return not await asking("bad")

    kubelet, account = ("system:node:a", "system:nodes"), f"nodes-{namespace}"
    kubeconfig = grant(cluster, account, [Rule("*", "*", ["*"])])
    async with serving(Operator("nodes", nodes), kubeconfig=kubeconfig, leader_election_namespace=namespace):
        await eventually(refuses_bad)
        assert await asking("good")
        assert not await asking("bad", *kubelet)
    assert not may_create("good")
    assert not may_create("good", "system:serviceaccount:default:other", "system:serviceaccounts:default")
    assert may_create("good", *kubelet)
    assert may_create("good", "system:kube-controller-manager")
    assert may_create("good", "system:serviceaccount:kube-system:node-controller", "system:serviceaccounts:kube-system")
    assert may_create("good", f"system:serviceaccount:default:{account}")
