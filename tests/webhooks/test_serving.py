"""Webhook configurations and certificates, through rotation, failover and installation."""

import base64
import ssl
from contextlib import suppress
from functools import partial

import anyio
import yaml
from anyio.streams.tls import TLSAttribute

from reconciler import (
    Conflict,
    Settings,
)
from reconciler.testing import FaultProxy
from reconciler.webhooks.configurations import MUTATING, VALIDATING
from tests.cli.invoking import invoke
from tests.fixtures.widgets import SECRET
from tests.webhooks.disks import DISK, disks, small
from tests.world import eventually, free_port, remove_owners


async def test_two_replicas_agree_and_rotate_under_a_stream_of_requests_with_none_refused(api, serving):
    """The API server keeps its connection, so each replica is also greeted anew, trusting only the published bundle."""
    ports, certificates = [free_port(), free_port()], set()

    async def replica(port, *, task_status):
        options = {"webhook_url": f"https://127.0.0.1:{ports[0]}", "webhook_bind_address": f"127.0.0.1:{port}"}
        options |= {"leader_elect": True, "leader_election_namespace": api.namespace}
        async with serving(disks(small), webhook_certificate_lifetime=9, **options):
            task_status.started()
            await anyio.sleep_forever()

    async def stream_until(count):
        while len(certificates) < count:
            await api.create("a", dry_run=True)
            [hook, _] = (await api.client.get(VALIDATING, "disks-webhooks"))["webhooks"]
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.load_verify_locations(cadata=base64.b64decode(hook["clientConfig"]["caBundle"]).decode())
            for port in ports:
                async with await anyio.connect_tcp(
                    "127.0.0.1", port, ssl_context=tls, tls_standard_compatible=False
                ) as to:
                    certificates.add(to.extra(TLSAttribute.peer_certificate_binary))
            await anyio.sleep(0.05)

    async with anyio.create_task_group() as replicas:
        async with anyio.create_task_group() as starting:
            for port in ports:
                starting.start_soon(replicas.start, replica, port)
        await api.is_guarded()
        with anyio.fail_after(40):
            await stream_until(2)
            await api.client.delete(SECRET, "disks-webhooks", api.namespace)
            await stream_until(3)
        replicas.cancel_scope.cancel()


async def test_what_another_party_adds_stays_and_the_certificate_rotates_even_if_that_party_fights(api, serving):
    added = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}

    async def edit(**fields):
        live = await api.client.get(VALIDATING, "disks-webhooks")
        patch = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}}
        with suppress(Conflict):
            return await api.client.patch(
                VALIDATING, "disks-webhooks", "", patch | {"webhooks": [each | fields for each in live["webhooks"]]}
            )

    async def certificate():
        return (await api.client.get(SECRET, "disks-webhooks", api.namespace))["data"]["tls.crt"]

    async def rotates(meanwhile):
        before = await certificate()

        async def has_changed():
            await meanwhile()
            return await certificate() != before

        await api.client.delete(SECRET, "disks-webhooks", api.namespace)
        await eventually(lambda: api.client.get(SECRET, "disks-webhooks", api.namespace))
        await eventually(has_changed, 20)

    async def entry():
        return (await api.client.get(VALIDATING, "disks-webhooks"))["webhooks"][0]

    async def is_repaired():
        return (await entry())["timeoutSeconds"] == 10

    async with serving(disks(small), webhook_certificate_lifetime=30, leader_election_namespace=api.namespace):
        await eventually(lambda: edit(namespaceSelector={"matchExpressions": [added]}))
        await rotates(anyio.lowlevel.checkpoint)
        assert (await entry())["namespaceSelector"] == {"matchExpressions": [added]}
        await rotates(partial(edit, timeoutSeconds=9))
        await eventually(is_repaired)


async def test_install_gives_webhooks_their_rights_and_removing_a_hook_removes_its_configuration(api, serving, cluster):
    async def command(operator, *arguments):
        flags = ("--namespace", api.namespace, "--kubeconfig", cluster.kubeconfig)
        ending = await anyio.to_thread.run_sync(invoke, operator, *arguments, *flags)
        assert ending.code == 0, ending.err

    async def configured():
        return [bool(await api.client.get(kind, "disks-webhooks")) for kind in (MUTATING, VALIDATING)]

    def rendered(operator):
        return [each["metadata"]["name"] for each in yaml.safe_load_all(invoke(operator, "install", "render").out)]

    both = disks(small, mutator=lambda disk: None)
    assert (rendered(both).count("disks-webhooks"), rendered(disks()).count("disks-webhooks")) == (5, 0)
    await command(both, "install")
    own = {
        "kubeconfig": cluster.service_account_kubeconfig(api.namespace, "disks"),
        "leader_election_namespace": api.namespace,
    }
    for operator, expected in ((both, [True, True]), (disks(small), [False, True]), (both, [True, True])):
        async with serving(operator, **own):
            assert await configured() == expected
    async with serving(disks(), **own):
        await api.is_guarded(False)

    for removal in ("install", "uninstall"):
        await command(both, "install")
        async with serving(both, **own):
            await remove_owners(api.client, [DISK])
        await command(disks() if removal == "install" else both, removal)
        assert await configured() == [False, False]
        assert await api.client.get(SECRET, "disks-webhooks", api.namespace) is None


async def test_a_standby_leaves_the_leaders_webhooks_alone_until_it_leads(api, serving, cluster):
    flags = ("--namespace", api.namespace, "--kubeconfig", cluster.kubeconfig)
    assert (await anyio.to_thread.run_sync(invoke, disks(small), "install", *flags)).code == 0
    urls, stop = [f"https://127.0.0.1:{free_port()}" for _ in range(2)], anyio.Event()

    async def is_called(url):
        return (await api.client.get(VALIDATING, "disks-webhooks"))["webhooks"][0]["clientConfig"]["url"].startswith(
            url
        )

    async with FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy, anyio.create_task_group() as tasks:
        await tasks.start(
            partial(disks(small).run, stop=stop), Settings(kubeconfig=cluster.kubeconfig, webhook_url=urls[0])
        )
        await eventually(lambda: api.client.get("coordination.k8s.io/v1/Lease", "disks", api.namespace))
        async with serving(disks(small), kubeconfig=proxy.kubeconfig, leader_elect=True, webhook_url=urls[1]):
            assert not proxy.writes
            assert await is_called(urls[0])
            assert await api.client.get(SECRET, "disks-webhooks", api.namespace)
            stop.set()
            await eventually(lambda: is_called(urls[1]))
            await api.is_guarded()
    await remove_owners(api.client, [DISK])
    assert (await anyio.to_thread.run_sync(invoke, disks(small), "uninstall", *flags)).code == 0
