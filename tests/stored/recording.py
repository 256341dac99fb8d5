"""Records what a release writes for some owners, and writes the same again.

Each folder here is one recording. `given.yaml` has what a user made, and `edits.yaml` the merge patches that followed.
`written.yaml` has the user's objects as the release's CRDs stored them, and every write to Kubernetes and to EC2.

| Folder | Release | Operator |
|---|---|---|
| `v1` | 019f129 | The shipped one |
| `v2` | 213ce08 | The shipped one |
| `v2-library` | 213ce08 | `ledgers.py` |

If a replay fails, fix the code: clusters hold what the recording holds. When a release stores something new, keep the
folders that there are, add one whose objects are in the namespace `stored-FOLDER`, and record that release:

    python -m tests.stored.recording tests/stored/v3 /path/to/release/bin/python [tests/stored/PROGRAM.py]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import aiohttp
import anyio
import yaml

from adapters.aws.simulator import Account
from reconciler import Client, read_manifests
from reconciler.testing import FaultProxy, LocalCluster, Process, installed_services
from tests.controllers.nodepool.pools import CLUSTER
from tests.world import condition, eventually, free_port

_METHODS = {
    "apply": ("PATCH", "application/apply-patch+yaml"),
    "patch": ("PATCH", "application/merge-patch+json"),
    "create": ("POST", "application/json"),
    "delete": ("DELETE", "application/json"),
}
_HEADER = """\
# Recorded by tests/stored/recording.py. Never edit it, and never record it again.
# Every key and password here is a throwaway, made for a cluster on 127.0.0.1 that lived for a minute.
"""
_QUIET_SECONDS = 10
# A recorded certificate must be valid on whatever date it is replayed: from decades ago, for a thousand years.
_LAUNCHER = """
import datetime, runpy, sys
from reconciler.webhooks import certificates
certificates._CLOCK_SKEW = datetime.timedelta(days=30 * 365)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""
_LIFETIME = f"--webhook-certificate-lifetime={1000 * 365 * 24}h"


def namespace_of(folder):
    """Marks hold digests of the namespace and of the selector, so a replay must use the same ones."""
    return f"stored-{folder.name}"


def account_of(cluster, folder):
    """Journals hold the account's id, which the simulator derives from this name."""
    return Account(cluster.services[0].account().url, namespace_of(folder))


def recorded(folder):
    return yaml.safe_load((folder / "written.yaml").read_text())


def _kind(obj):
    return f"{obj['apiVersion']}/{obj['kind']}"


def _address(obj):
    return _kind(obj), obj["metadata"]["name"], obj["metadata"].get("namespace", "")


def _ids(given, account, webhook_url):
    """What differs from one run to the next, by a name that does not."""
    ids = {"<webhook url>": webhook_url}
    for each in given:
        ids[f"<uid of {each['kind']} {each['metadata']['name']}>"] = each["metadata"]["uid"]
    for kind, records in (("host", account.hosts()), ("instance", account.instances())):
        ids |= {f"<{kind} {number}>": each["id"] for number, each in enumerate(records)}
    return ids


def _replaced(tree, pairs):
    text = json.dumps(tree)
    for old, new in pairs:
        text = text.replace(old, new)
    return json.loads(text)


async def replay(folder, client, account, webhook_url=""):
    written = recorded(folder)
    given = [await client.apply(each) for each in written.get("given") or read_manifests(folder / "given.yaml")]

    def filled(tree):
        # v1 has one owner of each kind, and names no more than the kind.
        by_kind = {f"<uid of {each['kind']}>": each["metadata"]["uid"] for each in given}
        return _replaced(tree, (_ids(given, account, webhook_url) | by_kind).items())

    signature = {"Authorization": f"AWS4-HMAC-SHA256 Credential={account.name}/20300101/us-east-1/ec2/aws4_request"}
    async with aiohttp.ClientSession() as http:
        for fields in written.get("ec2", ()):
            form = filled(fields) | {"Version": "2016-11-15"}
            async with http.post(account.url, data=form, headers=signature) as reply:
                assert reply.ok, await reply.text()
    # Webhooks are configured last, since nothing answers for them during a replay.
    for each in sorted(filled(written["kubernetes"]), key=lambda each: "webhookconfigurations" in each["path"]):
        (method, content_type), path, body = _METHODS[each["verb"]], each["path"], json.dumps(each["body"]).encode()
        headers = {"Content-Type": content_type}
        await client.connection.request(f"replay {path}", method, path, each["query"], body, headers)


def _kubernetes_write(request):
    body = json.loads(request.body)
    # Preconditions, which are not stored.
    body.pop("preconditions", None)
    for field in ("resourceVersion", "uid"):
        body.get("metadata", {}).pop(field, None)
    return {"verb": request.verb, "path": request.path, "query": dict(request.query), "body": body}


async def _in_each_version(client, manifest):
    """The object as the server gives it, less what the operator has written since. The stored version comes first."""
    group, (_, name, namespace) = manifest["apiVersion"].partition("/")[0], _address(manifest)
    crds = await client.list("apiextensions.k8s.io/v1/CustomResourceDefinition")
    crd = next((each["spec"] for each in crds if each["spec"]["names"]["kind"] == manifest["kind"]), None)
    views = []
    for version in sorted(crd["versions"], key=lambda each: not each["storage"]) if crd else ():
        live = await client.get(f"{group}/{version['name']}/{manifest['kind']}", name, namespace)
        kept = {key: text for key, text in live["metadata"].get("annotations", {}).items() if "/conversion" in key}
        metadata = manifest["metadata"] | ({"annotations": kept} if kept else {})
        views.append(manifest | {"apiVersion": live["apiVersion"], "metadata": metadata, "spec": live["spec"]})
    return views or [manifest]


async def record(cluster, folder, python, program=None):
    account, webhook_url = account_of(cluster, folder), f"https://127.0.0.1:{free_port()}"
    command, flags = [python.with_name("reconciler")], [f"--cluster-id={CLUSTER}"]
    if program:
        # -P, or the working directory's packages would stand in for the release's.
        command = [python, "-P", "-c", _LAUNCHER, program]
        flags = [f"--webhook-url={webhook_url}", _LIFETIME, f"--leader-election-namespace={namespace_of(folder)}"]
    await anyio.run_process([*command, "install", "--install-scope=crds", f"--kubeconfig={cluster.kubeconfig}"])
    cluster.kubectl("create", "namespace", namespace_of(folder))
    inherited = {name: value for name, value in os.environ.items() if name not in cluster.unset_variables()}
    async with (
        Client.connect(cluster.kubeconfig, field_manager="test") as client,
        FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy,
        Client.connect(proxy.kubeconfig, field_manager="test") as recorded_client,
        account.behind_proxy() as (ec2, environment),
    ):

        async def quiet():
            seen = None
            while seen != (seen := len(proxy.writes) + len(ec2.writes)):
                await anyio.sleep(_QUIET_SECONDS)

        argv = [*command, "run", "--no-leader-elect", f"--kubeconfig={proxy.kubeconfig}", *flags]
        with Process(argv, log=cluster.kubeconfig.with_name("operator.log"), env=inherited | environment):
            await eventually(lambda: any(each.verb == "watch" for each in proxy.requests), 120)
            await quiet()
            manifests = read_manifests(folder / "given.yaml")
            given = [await client.apply(each) for each in manifests]
            stored = [(await _in_each_version(client, each))[0] for each in manifests]
            await quiet()
            for edit in read_manifests(folder / "edits.yaml"):
                await recorded_client.patch(*_address(edit), {"spec": edit["spec"]})
                await quiet()
            converted = [view for each in manifests for view in (await _in_each_version(client, each))[1:]]
            for each in manifests:
                print(*_address(each), condition(await client.get(*_address(each))))
    accepted = [each for each in proxy.writes if each.status in (200, 201) and each.resource != "events"]
    written = {
        "given": stored,
        "ec2": [{"Action": each.verb, **each.query} for each in ec2.writes if each.status == 200],
        "kubernetes": [_kubernetes_write(each) for each in accepted],
        "converted": converted,
    }
    written = _replaced(written, [(value, name) for name, value in _ids(given, account, webhook_url).items()])
    # One request to a line: this is a record, and not for reading.
    lines = [[f"{name}:\n", *(f"- {json.dumps(each)}\n" for each in items)] for name, items in written.items() if items]
    (folder / "written.yaml").write_text(_HEADER + "".join(map("".join, lines)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path, LocalCluster(Path(path), services=installed_services()) as running:
        anyio.run(record, running, *map(Path, sys.argv[1:]))
