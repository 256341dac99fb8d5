"""A controller with no framework, and a choice of flaws: `python polling.py FUNCTION`."""

import json
import os
import secrets
import ssl
import sys
import time
import urllib.error
import urllib.request
from base64 import b64decode
from pathlib import Path

import yaml

SITE = "/apis/example.com/v1/namespaces/default/sites/blog"
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
PODS = "/api/v1/namespaces/default/pods"

config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
tls = ssl.create_default_context(cadata=b64decode(cluster["certificate-authority-data"]).decode())
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))


def api(method, path, body=None):
    """The answer, or None for a 404 or a 409."""
    content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {user['token']}", "Content-Type": content_type}
    request = urllib.request.Request(
        cluster["server"] + path, body and json.dumps(body).encode(), headers, method=method
    )
    try:
        return json.load(opener.open(request))
    except urllib.error.HTTPError as error:
        if error.code not in (404, 409):
            raise
        return None


def create_cache():
    # The random value and the generated name are for the explorer to see through.
    metadata = {"generateName": "cache-", "labels": {"site": "blog"}}
    print("creating the cache", flush=True)
    return api("POST", CONFIG_MAPS, {"metadata": metadata, "data": {"password": secrets.token_hex()}})


def caches():
    return api("GET", f"{CONFIG_MAPS}?labelSelector=site%3Dblog")["items"]


def correct(site, memory):
    found, wanted = caches(), int(site["spec"]["cache"])
    if len(found) < wanted:
        create_cache()
    for extra in found[wanted:]:
        api("DELETE", f"{CONFIG_MAPS}/{extra['metadata']['name']}")


def remembers(site, memory):
    """Deletes only if this process has applied."""
    if site["spec"]["cache"]:
        memory["applied"] = True
    if site["spec"]["cache"] or memory.get("applied"):
        correct(site, memory)


def guarding(site, memory):
    """Puts a finalizer on each Pod, and takes it off those that are being deleted."""
    for metadata in (pod["metadata"] for pod in api("GET", PODS)["items"]):
        name, deleted = metadata["name"], "deletionTimestamp" in metadata
        if not deleted and not metadata.get("finalizers"):
            memory[name] = api("PATCH", f"{PODS}/{name}", {"metadata": {"finalizers": ["example.com/guard"]}})
        elif deleted and metadata.get("finalizers") and (name in memory or "FORGETFUL" not in os.environ):
            api("PATCH", f"{PODS}/{name}", {"metadata": {"finalizers": None}})


def ec2(memory):
    import botocore.session

    if "ec2" not in memory:
        memory["ec2"] = botocore.session.Session().create_client("ec2")
    return memory["ec2"]


def allocate(client, **more):
    return client.allocate_hosts(AvailabilityZone="us-east-1a", InstanceType="m5.large", Quantity=1, **more)["HostIds"][
        0
    ]


def tokenless(site, memory):
    """Allocates a host with no token, and records its id afterwards."""
    if "host" not in site.get("status", {}):
        api("PATCH", SITE, {"status": {"host": allocate(ec2(memory))}})


def trusting(site, memory):
    """Takes a 200 from ReleaseHosts for success. Undisturbed, its wait after terminating hides that."""
    client, metadata = ec2(memory), site["metadata"]
    if "deletionTimestamp" in metadata:
        reservations = client.describe_instances(Filters=[{"Name": "instance-state-name", "Values": ["running"]}])
        for reservation in reservations["Reservations"]:
            client.terminate_instances(InstanceIds=[reservation["Instances"][0]["InstanceId"]])
            time.sleep(float(os.environ["TERMINATION_TAKES"]))
        print(client.release_hosts(HostIds=[site["status"]["host"]])["Unsuccessful"], flush=True)
        api("PATCH", SITE, {"metadata": {"finalizers": None}})
    elif "status" not in site:
        host = allocate(client, ClientToken=metadata["uid"])
        launch = {
            "ImageId": "ami-0123456789abcdef0",
            "SubnetId": "subnet-0123456789abcdef0",
            "InstanceType": "m5.large",
        }
        placement = {"Tenancy": "host", "HostId": host}
        client.run_instances(**launch, MinCount=1, MaxCount=1, Placement=placement, ClientToken=metadata["uid"])
        api("PATCH", SITE, {"metadata": {"finalizers": ["example.com/host"]}, "status": {"host": host}})


if __name__ == "__main__":
    memory = {}
    while True:
        if site := api("GET", SITE):
            globals()[sys.argv[1]](site, memory)
        time.sleep(0.1)
