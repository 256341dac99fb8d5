"""One bug of each kind that an end state alone does not show, and a fixed twin for each."""

import pytest

from tests.testing.crash.running import APPLY, cache, diverged

BUGS = {
    "recreates": ("kill", "deleted: PersistentVolumeClaim default/data is wanted, and was deleted once, and never"),
    "overwrites": ("kill", "overwritten: the value of data.password in Secret default/db was replaced once"),
    "rolls": ("kill", "Pods rolled: the template of Deployment default/web changed once, and never undisturbed"),
    "splits": ("kill", "the passwords differ"),
    "believes": ("stale", "Its first reads of sites were stale, and showed them as"),
    "retries": ("error", "created again: ConfigMap default/backup-* was created twice, and once undisturbed"),
    "wedges": ("twice", 'status.phase is "Recovering", and "Ready" undisturbed'),
}
FIELDS = {
    "overwrites": {"env": {"WARM_UP": 1.2}},
    "splits": {"check": [["python", "same_password.py"]]},
    "believes": {"steps": [APPLY, cache(True)]},
}
ONE_TRIAL = {
    "believes": "--only=2.stale.back-to-1.all",
    "splits": "--only=1.create-secrets-default-db.1.after",
}


def fields(bug, *more):
    return {"command": ["python", "planted.py", bug, *more], "steps": [APPLY]} | FIELDS.get(bug, {})


SLOW = ("overwrites", "rolls", "splits", "wedges")


@pytest.mark.parametrize("bug", [pytest.param(bug, marks=[pytest.mark.slow] * (bug in SLOW)) for bug in BUGS])
def test_it_is_caught_and_told_in_words(explore, bug):
    fault, words = BUGS[bug]
    code, output = explore(f"--faults={fault}", ONE_TRIAL.get(bug, "--sample=1"), **fields(bug))
    assert (code, words in output) == (1, True), output
    if bug == "wedges":
        assert all(".then." in each for each in diverged(output))
        assert "Killed again as it recovered" in output


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
def test_its_mended_twin_passes_every_fault(explore, bug):
    code, output = explore("--faults=all", **fields(bug, "fixed"))
    assert (code, diverged(output)) == (0, []), output
