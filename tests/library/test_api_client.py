"""`context.api` through the real API server, with a stand-in for the kubelet."""

import ssl

import pytest
import trustme
from aiohttp import web
from kubernetes_asyncio.client import AppsV1Api, CoreV1Api

from reconciler import Client, Result
from tests.fixtures.widgets import DEPLOYMENT, bare, manifest, workload
from tests.world import eventually, free_port


async def run_command(request):
    socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
    await socket.prepare(request)
    await socket.send_bytes(b"\x01ran " + " ".join(request.query.getall("command")).encode())
    await socket.close()
    return socket


async def show_logs(request):
    return web.Response(text=f"logs of {request.match_info['pod']}")


@pytest.fixture
async def kubelet(world):
    app, tls, port = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), free_port()
    app.router.add_route("*", "/exec/{namespace}/{pod}/{container}", run_command)
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", show_logs)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
    status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": port}}
    await world.client.create(manifest("v1/Node", world.namespace, status=status))
    yield world.namespace
    await world.client.delete("v1/Node", world.namespace)
    await runner.cleanup()


async def test_logs_exec_and_scale(world, kubelet):
    await eventually(lambda: world.get("v1/ServiceAccount", "default"))
    await world.apply(manifest("v1/Pod", "db", spec={"nodeName": kubelet, "containers": [{"name": "a", "image": "a"}]}))
    await world.apply(workload("web"))
    controller = bare()

    @controller.reconcile
    async def operate(widget, context):
        async with context.api as api:
            pods, here = CoreV1Api(api), widget.metadata.namespace
            logs = await pods.read_namespaced_pod_log("db", here)
        output = await pods.connect_get_namespaced_pod_exec("db", here, command=["psql", "-l"], stdout=True)
        await AppsV1Api(context.api).patch_namespaced_deployment_scale("web", here, {"spec": {"replicas": 3}})
        return Result(status={"page_url": f"{logs}; {output}"})

    # The fault proxy cannot carry an upgraded connection.
    async with world.operator(controller, kubeconfig=world.cluster.kubeconfig):
        await world.create()
        assert (await world.ready())["status"]["pageUrl"] == "logs of db; ran psql -l"
    assert (await world.get(DEPLOYMENT, "web"))["spec"]["replicas"] == 3


async def test_a_process_that_does_not_lead_may_read_but_neither_write_nor_exec(world):
    def refuse():
        raise PermissionError("not the leader")

    async with Client.connect(world.proxy.kubeconfig) as client:
        core = CoreV1Api(client.connection.api_client(refuse))
        assert (await core.list_namespaced_secret(world.namespace)).items == []
        with pytest.raises(PermissionError):
            await core.delete_namespaced_secret("a", world.namespace)
        with pytest.raises(PermissionError):
            await core.connect_get_namespaced_pod_exec("a", world.namespace, command=["ls"])
    assert [each.verb for each in world.proxy.requests] == ["list"]
