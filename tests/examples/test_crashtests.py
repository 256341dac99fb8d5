"""A seeded sample of the shipped crash scenarios. `make crashtest` runs every trial."""

import pytest

from tests.world import ROOT

SCENARIOS = ["predicate", "component-removed", "dependency-chain", "cluster-scoped-child", "dynamic-hosts"]


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_sample_of_trials_ends_as_the_undisturbed_run_does(crashtest, shared_cluster, name):
    report = crashtest(ROOT / f"examples/crashtests/{name}.yaml", sample=3, seed=1)
    assert (len(report.results), report.diverged) == (3, [])
