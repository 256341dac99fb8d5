"""Controllers with one planted bug each, and their fixed twins: `python planted.py NAME [fixed]`."""

import base64
import os
import secrets
import sys
import time
import urllib.error
from datetime import UTC, datetime

from polling import CONFIG_MAPS, SITE, api

CLAIMS, SECRETS = (f"/api/v1/namespaces/default/{plural}" for plural in ("persistentvolumeclaims", "secrets"))
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
FIXED = sys.argv[2:] == ["fixed"]


def ensure_claim():
    if not api("GET", f"{CLAIMS}/data"):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        api("POST", CLAIMS, {"metadata": {"name": "data"}, "spec": spec})


def create_secret(name, password=None):
    password = password or base64.b64encode(secrets.token_bytes()).decode()
    api("POST", SECRETS, {"metadata": {"name": name}, "data": {"password": password}})
    return password


def recreates(site, first):
    """Starts from a clean slate."""
    if first and not FIXED and api("GET", f"{CLAIMS}/data"):
        api("DELETE", f"{CLAIMS}/data")
    ensure_claim()


def overwrites(site, first):
    """Generates the password once for each process."""
    if not api("GET", f"{SECRETS}/db"):
        create_secret("db")
    elif first and not FIXED:
        api("PATCH", f"{SECRETS}/db", {"stringData": {"password": secrets.token_hex()}})


def rolls(site, first):
    """Stamps the Pod template with the time."""
    metadata = {"labels": {"app": "web"}, "annotations": {"configured": datetime.now(UTC).isoformat()}}
    template = {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "example.com/web"}]}}
    if not api("GET", f"{DEPLOYMENTS}/web"):
        spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
        api("POST", DEPLOYMENTS, {"metadata": {"name": "web"}, "spec": spec})
    elif first and not FIXED:
        api("PATCH", f"{DEPLOYMENTS}/web", {"spec": {"template": template}})


def splits(site, first):
    """Two Secrets must hold one password, and the second gets it from memory."""
    found = api("GET", f"{SECRETS}/db")
    password = None if found else create_secret("db")
    if not api("GET", f"{SECRETS}/app"):
        create_secret("app", api("GET", f"{SECRETS}/db")["data"]["password"] if FIXED else password)


def believes(site, first):
    """Deletes the claim on the word of a list that may be of any age."""
    [listed] = api("GET", SITE.replace("/blog", "?resourceVersion=0"))["items"] or [None]
    if listed and listed["spec"]["cache"]:
        ensure_claim()
    elif (claim := api("GET", f"{CLAIMS}/data")) and not (FIXED and api("GET", SITE)["spec"]["cache"]):
        api("DELETE", f"{CLAIMS}/data", {"preconditions": {"uid": claim["metadata"]["uid"]}})


def retries(site, first):
    """Sends a create with a generated name again, without looking."""
    if not api("GET", f"{CONFIG_MAPS}?labelSelector=backup")["items"]:
        name = {"name": "backup"} if FIXED else {"generateName": "backup-"}
        for _ in range(3):
            try:
                return api("POST", CONFIG_MAPS, {"metadata": {**name, "labels": {"backup": "blog"}}})
            except OSError:
                time.sleep(0.5)
    return None


def wedges(site, first):
    """Cleans up after an interrupted install, under a phase that nothing resumes."""

    def enter(phase):
        version = api("GET", SITE)["metadata"]["resourceVersion"]
        api("PATCH", SITE, {"metadata": {"resourceVersion": version}, "status": {"phase": phase}})

    phase = site.get("status", {}).get("phase")
    if phase == "Installing" or (FIXED and phase == "Recovering"):
        enter("Recovering")
        enter("New")
    elif phase in (None, "New"):
        enter("Installing")
        api("POST", CONFIG_MAPS, {"metadata": {"name": "installed"}})
        enter("Ready")


if __name__ == "__main__":
    first = True
    api("GET", CONFIG_MAPS)
    time.sleep(float(os.environ.get("WARM_UP", 0)))
    while True:
        try:
            if site := api("GET", SITE):
                globals()[sys.argv[1]](site, first)
                first = False
        except (urllib.error.URLError, ConnectionError) as error:
            print(error, flush=True)
        time.sleep(0.1)
