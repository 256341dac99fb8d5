"""Fails unless every Secret in the default namespace holds one and the same password."""

import json
import subprocess

# This runs in every trial, and importing a Kubernetes client would take several times as long as kubectl does.
listed = json.loads(subprocess.check_output(["kubectl", "get", "secrets", "--namespace=default", "--output=json"]))
if len(found := {each["data"]["password"] for each in listed["items"]}) != 1:
    raise SystemExit(f"there are {len(found)} different passwords")
