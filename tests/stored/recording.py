"""Records what a release writes for some owners, and writes the same again. See `test_takeover.py`."""

import json
import os
import sys
import tempfile
from pathlib import Path

import aiohttp
import anyio
import yaml

from reconciler import Client, read_manifests
from reconciler.testing import FaultProxy, LocalCluster, Process, installed_services
from tests.controllers.nodepool.pools import CLUSTER
from tests.world import condition, eventually

_CONTENT_TYPES = {"apply": "application/apply-patch+yaml", "patch": "application/merge-patch+json"}


def namespace_of(folder):
    """Marks hold digests of the namespace and of the selector, so a replay must use the same ones."""
    return f"stored-{folder.name}"


async def create_given(client, folder):
    """The objects that the user made, by kind."""
    return {each["kind"]: await client.apply(each) for each in read_manifests(folder / "given.yaml")}


def _ids(given, account):
    """What differs from one run to the next, by a name that does not."""
    ids = {f"<uid of {kind}>": each["metadata"]["uid"] for kind, each in given.items()}
    for kind, records in (("host", account.hosts()), ("instance", account.instances())):
        ids |= {f"<{kind} {number}>": each["id"] for number, each in enumerate(records)}
    return ids


def _replaced(tree, pairs):
    text = json.dumps(tree)
    for old, new in pairs:
        text = text.replace(old, new)
    return json.loads(text)


async def replay(folder, given, client, account):
    written = yaml.safe_load((folder / "written.yaml").read_text())
    signature = {"Authorization": f"AWS4-HMAC-SHA256 Credential={account.name}/20300101/us-east-1/ec2/aws4_request"}
    async with aiohttp.ClientSession() as http:
        for fields in written["ec2"]:
            form = _replaced(fields, _ids(given, account).items()) | {"Version": "2016-11-15"}
            async with http.post(account.url, data=form, headers=signature) as reply:
                assert reply.ok, await reply.text()
    for each in _replaced(written["kubernetes"], _ids(given, account).items()):
        body, headers = json.dumps(each["body"]).encode(), {"Content-Type": _CONTENT_TYPES[each["verb"]]}
        await client.connection.request(f"replay {each['path']}", "PATCH", each["path"], each["query"], body, headers)


def _kubernetes_write(request):
    body = json.loads(request.body)
    # A precondition, which is not stored.
    body.get("metadata", {}).pop("resourceVersion", None)
    return {"verb": request.verb, "path": request.path, "query": dict(request.query), "body": body}


async def record(cluster, command, folder):
    namespace, account = namespace_of(folder), cluster.services[0].account()
    await anyio.run_process([command, "install", "--install-scope=crds", f"--kubeconfig={cluster.kubeconfig}"])
    cluster.kubectl("create", "namespace", namespace)
    async with (
        Client.connect(cluster.kubeconfig, field_manager="test") as client,
        FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy,
        account.behind_proxy() as (ec2, environment),
    ):
        given = await create_given(client, folder)

        async def ready():
            for kind, each in given.items():
                live = await client.get(f"{each['apiVersion']}/{kind}", each["metadata"]["name"], namespace)
                assert condition(live).get("status") == "True", live.get("status")
            return True

        flags = [f"--kubeconfig={proxy.kubeconfig}", f"--selector=test={namespace}", f"--cluster-id={CLUSTER}"]
        inherited = {name: value for name, value in os.environ.items() if name not in cluster.unset_variables()}
        argv, log = [command, "run", "--no-leader-elect", *flags], cluster.kubeconfig.with_name("operator.log")
        with Process(argv, log=log, env=inherited | environment):
            await eventually(ready, 120)
    accepted = [each for each in proxy.writes if each.status in (200, 201) and each.resource != "events"]
    written = {
        "ec2": [{"Action": each.verb, **each.query} for each in ec2.writes if each.status == 200],
        "kubernetes": [_kubernetes_write(each) for each in accepted],
    }
    written = _replaced(written, [(value, name) for name, value in _ids(given, account).items()])
    # One request to a line: this is a record, and not for reading.
    lines = ["# Recorded by tests/stored/recording.py. Never edit it, and never record it again."]
    for service, requests in written.items():
        lines += [f"{service}:", *(f"- {json.dumps(each)}" for each in requests)]
    (folder / "written.yaml").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path, LocalCluster(Path(path), services=installed_services()) as running:
        anyio.run(record, running, sys.argv[1], Path(sys.argv[2]))
