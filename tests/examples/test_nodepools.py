import pytest

from controllers.main import operator
from reconciler import read_manifests
from tests.cli.invoking import invoke
from tests.world import ROOT


@pytest.mark.parametrize("name", ["eks-al2023", "kubeadm"])
def test_a_pool_that_joins_a_cluster_renders_and_registers_with_its_taints(name):
    path = ROOT / f"examples/nodepools/{name}.yaml"
    ending = invoke(operator, "render", "-f", path)
    assert ending.code == 0, ending.err
    secret, pool = read_manifests(path)
    reference, [taint] = pool["spec"]["userDataSecretRef"], pool["spec"]["taints"]
    assert reference["name"] == secret["metadata"]["name"]
    assert all(part in secret["stringData"][reference["key"]] for part in taint.values())
