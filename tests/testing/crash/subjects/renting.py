"""As `polling.py`, but while the Site exists it also holds the file $RENTED, which no reset of the cluster reaches."""

import os
import sys
import time
from pathlib import Path

import polling

rented, runs, memory = Path(os.environ["RENTED"]), Path("runs"), {}
runs.write_text(runs.read_text() + "." if runs.exists() else ".")


def labelling(site, memory):
    """It has a write to make in the first step."""
    if "labels" not in site["metadata"]:
        polling.api("PATCH", polling.SITE, {"metadata": {"labels": {"seen": "true"}}})


def only_when_recorded(site, memory):
    """The first two starts are the recordings, so no trial reaches this write."""
    if len(runs.read_text()) <= 2 and not memory:
        memory["site"] = polling.api("PATCH", polling.SITE, {"spec": {"cache": False}})


reconcile = globals().get(sys.argv[1]) or getattr(polling, sys.argv[1])
while True:
    if site := polling.api("GET", polling.SITE):
        rented.touch()
        reconcile(site, memory)
    else:
        rented.unlink(missing_ok=True)
    time.sleep(0.1)
