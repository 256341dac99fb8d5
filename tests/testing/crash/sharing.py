"""One cluster for all the crash tests of a module, since starting one costs more than a few trials do."""

import pytest

from reconciler.testing import LocalCluster, installed_services
from reconciler.testing.crash import cluster as trial_cluster


class StaysUp(LocalCluster):
    """A `with` block neither starts nor stops it."""

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        pass


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    cluster = StaysUp(tmp_path_factory.mktemp("crash"), services=installed_services())
    LocalCluster.__enter__(cluster)
    yield cluster
    LocalCluster.__exit__(cluster, None, None, None)


@pytest.fixture
def shared_cluster(module_cluster, monkeypatch):
    """The explorer, when run in this process with one job, uses this cluster, and resets it after every trial."""
    monkeypatch.setattr(trial_cluster, "LocalCluster", lambda *arguments, **options: module_cluster)
    return module_cluster
