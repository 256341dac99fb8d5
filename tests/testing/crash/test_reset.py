"""A run leaves nothing for the next one to find."""

from reconciler.testing.cluster.binaries import find_binaries
from reconciler.testing.crash.cluster import TrialCluster
from reconciler.testing.crash.forkserver import ForkServers
from reconciler.testing.crash.scenario import load_scenario
from reconciler.testing.crash.state import Key
from tests.world import eventually

ACCOUNT = "v1/ServiceAccount"


async def test_a_change_to_the_default_service_account_is_undone(scenario, shared_cluster, tmp_path):
    loaded, key = (
        load_scenario(scenario("none"), lambda: find_binaries() / "kubectl"),
        Key("ServiceAccount", "default", "default"),
    )
    async with TrialCluster.open(loaded, tmp_path, tmp_path, [], find_binaries(), ForkServers([])) as cluster:
        await cluster.client.patch(ACCOUNT, key.name, key.namespace, {"imagePullSecrets": [{"name": "left"}]})
        await eventually(lambda: "imagePullSecrets" in cluster.watched.objects[key])
        await cluster.reset()
        assert "imagePullSecrets" not in await cluster.client.get(ACCOUNT, key.name, key.namespace)
