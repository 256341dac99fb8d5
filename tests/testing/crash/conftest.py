import shutil
from pathlib import Path

import pytest

from reconciler import to_yaml
from tests.testing.crash.running import ON_AND_OFF, in_this_process
from tests.testing.crash.sharing import module_cluster, shared_cluster  # noqa: F401


@pytest.fixture
def scenario(tmp_path):
    """Writes a scenario beside the subjects, and returns its path."""
    shutil.copytree(Path(__file__).with_name("subjects"), tmp_path, dirs_exist_ok=True)

    def write(flaw=None, **fields):
        settle = {"quiet": 0.6, "patience": 1.5} | fields.pop("settle", {})
        defaults = {"command": ["python", "polling.py", flaw], "setup": ["crd.yaml"], "steps": ON_AND_OFF}
        (tmp_path / "scenario.yaml").write_text(to_yaml([defaults | fields | {"settle": settle}]))
        return tmp_path / "scenario.yaml"

    return write


@pytest.fixture
def explore(scenario, shared_cluster):  # noqa: F811
    """Runs the command in this process, on a scenario with these fields."""
    yield lambda *flags, **fields: in_this_process(scenario(**fields), *flags)
    # A run that ends with no verdict does not reset the cluster.
    shared_cluster.kubectl("delete", "sites", "--all", check=False)
