"""A seeded sample of the shipped crash scenarios. `make crashtest` runs every trial."""

import pytest

from tests.world import ROOT

# The tests of rules 1 and 6 kill a real operator at the writes of the others too.
LONG = (
    "accounts",
    "predicate",
    "component-removed",
    "dependency-chain",
    "dynamic-hosts",
    "node-roll",
    "password-and-claim",
    "rollout",
    "generated",
)
SCENARIOS = ["cluster-scoped-child", *(pytest.param(name, marks=pytest.mark.slow) for name in LONG)]


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_sample_of_trials_ends_as_the_undisturbed_run_does(crashtest, shared_cluster, name):
    report = crashtest(ROOT / f"examples/crashtests/{name}.yaml", sample=3, seed=1)
    assert (len(report.results), report.diverged) == (3, [])


@pytest.mark.slow
def test_a_sample_of_a_charts_trials(crashtest, shared_cluster):
    report = crashtest(ROOT / "examples/chart/crashtest.yaml", sample=6, seed=1, faults="all")
    assert len(report.results) >= 6
    assert report.diverged == []


@pytest.mark.slow
def test_a_sample_of_the_trials_of_patches(crashtest, shared_cluster):
    report = crashtest(ROOT / "examples/patches/crashtest.yaml", sample=6, seed=1, faults="all")
    assert len(report.results) >= 6
    assert report.diverged == []
