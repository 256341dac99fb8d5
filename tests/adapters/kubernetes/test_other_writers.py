"""Admission and autoscalers, which write to the objects that we apply."""

import base64
import json
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme
from aiohttp import web

from tests.fixtures.widgets import DEPLOYMENT, KEEP, SECRET, part, secret, spelled_out, workload
from tests.world import components, eventually, free_port


@asynccontextmanager
async def admission(world, probe, patch_for):
    """Mutates this namespace's objects of the probe's kind with the JSON patch that `patch_for` gives."""

    async def mutate(request):
        review = (await request.json())["request"]
        reviewed.append(review["name"])
        encoded = base64.b64encode(json.dumps(patch_for(review["object"])).encode()).decode()
        response = {"uid": review["uid"], "allowed": True, "patchType": "JSONPatch", "patch": encoded}
        return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})

    authority, tls, port, reviewed = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), free_port(), []
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    runner = web.ServerRunner(web.Server(mutate), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    resources = [f"{probe['kind'].lower()}s"]
    hook = {
        "name": "mutate.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/",
            "caBundle": base64.b64encode(authority.cert_pem.bytes()).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
        "rules": [
            {"apiGroups": ["*"], "apiVersions": ["v1"], "resources": resources, "operations": ["CREATE", "UPDATE"]}
        ],
    }
    group, kind = "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"
    await world.client.apply(
        {"apiVersion": group, "kind": kind, "metadata": {"name": world.namespace}, "webhooks": [hook]}
    )

    async def in_force():
        await world.client.create(probe | {"metadata": {"name": "probe", "namespace": world.namespace}}, dry_run=True)
        return "probe" in reviewed

    try:
        await eventually(in_force)
        yield
    finally:
        await world.client.delete(f"{group}/{kind}", world.namespace)
        await runner.cleanup()


@pytest.fixture
async def webhook(world):
    """Appends to the arguments and to the containers of this namespace's Deployments, once."""

    def inject(deployment):
        containers = deployment["spec"]["template"]["spec"]["containers"]
        at, patch = "/spec/template/spec/containers", []
        if "--injected" not in containers[0]["args"]:
            patch.append({"op": "add", "path": f"{at}/0/args/-", "value": "--injected"})
        if len(containers) == 1:
            patch.append({"op": "add", "path": f"{at}/-", "value": {"name": "sidecar", "image": "example.com/s:1"}})
        return patch

    async with admission(world, workload("probe", container={"args": ["--ours"]}), inject):
        yield


def replacing(field):
    return lambda obj: [{"op": "add", "path": f"/metadata/{field}", "value": {"reviewed": "yes"}}]


async def test_admission_that_replaces_annotations_does_not_make_us_disown_an_object(world):
    async with admission(world, secret("probe"), replacing("annotations")):
        await world.create(components=[part("a", secret("a"), secret("kept", KEEP))])
        for _ in range(2):
            async with world.operator(spelled_out()):
                await world.settle()
                assert len(components(await world.ready())["a"]["resources"]) == 2
        assert len(world.writes("secrets")) == 2
        async with world.operator(spelled_out()):
            await world.edit(components=[part("a", secret("a", key="changed"))])
            await world.exists(SECRET, "a", lambda obj: obj["data"]["key"] == base64.b64encode(b"changed").decode())
            await world.edit(components=[])
            await world.ready()
    assert list(await world.uids(SECRET)) == ["kept"]


async def test_admission_that_replaces_labels_is_reported_and_leaves_no_object_that_cannot_be_found(world):
    async with admission(world, secret("probe"), replacing("labels")), world.operator(spelled_out()):
        await world.create(components=[part("a", secret("a"))])
        await world.reports("ReconciliationError", "admission removes its label")
        await world.settle()
    assert [each.verb for each in world.writes("secrets")] == ["apply", "delete"]


async def test_admission_that_appends_to_our_lists_starts_no_loop(world, webhook):
    await world.create(components=[part("main", workload("a", container={"args": ["--ours"]}))])
    for _ in range(2):
        async with world.operator(spelled_out()):
            await world.ready()
            await world.settle()
    main, sidecar = (await world.get(DEPLOYMENT, "a"))["spec"]["template"]["spec"]["containers"]
    assert (main["args"], sidecar["name"]) == (["--ours", "--injected"], "sidecar")
    assert len(world.writes("deployments")) == 1


@pytest.mark.parametrize("ours", [2, 7], ids=["the autoscaler took the field", "it is still ours alone"])
async def test_replicas_never_dip_when_the_manifest_leaves_them_to_an_autoscaler(world, ours):
    async def replicas():
        return (await world.get(DEPLOYMENT, "a"))["spec"]["replicas"]

    async with world.operator(spelled_out()):
        await world.create(components=[part("main", workload("a", replicas=ours))])
        await world.ready()
    await world.patch(DEPLOYMENT, "a", {"spec": {"replicas": 7}}, "scale")
    await world.edit(components=[part("main", workload("a", container={"image": "example.com/app:2"}))])
    async with world.operator(spelled_out()):
        await world.ready()
        assert await replicas() == 7
        await world.patch(DEPLOYMENT, "a", {"spec": {"replicas": 3}}, "scale")
        await world.settle()
        assert await replicas() == 3
    assert [request.status for request in world.writes("deployments") if request.status != 409] == [201, 200]
