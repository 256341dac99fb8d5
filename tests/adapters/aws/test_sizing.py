from dataclasses import replace

import pytest

from adapters.aws import tags
from adapters.aws.planning.sizing import with_size
from adapters.aws.state import ObservedPool
from tests.adapters.aws.model import converged, pool


@pytest.mark.parametrize(
    ("source", "last", "draining", "replaced", "size"),
    [
        pytest.param("status", 6, 0, 0, 6, id="launches are failing"),
        pytest.param("status", 1, 3, 0, 1, id="a scale-down is draining"),
        pytest.param("status", 3, 0, 1, 3, id="a roll has surged"),
        pytest.param("status", 2, 0, 0, 4, id="status is out of date"),
        pytest.param("default", 1, 0, 2, 4, id="there is no status"),
    ],
)
def test_the_size_of_a_pool_with_four_instances_and_no_replicas(source, last, draining, replaced, size):
    model = converged(pool(4))
    instances = [replace(each, tags={tags.LAUNCH: str(n < replaced)}) for n, each in enumerate(model.alive())]
    nodes = {id: replace(node, drain_started=model.now) for id, node in [*model.nodes.items()][:draining]}
    observed = ObservedPool(place="ec2", instances=instances, nodes=nodes)
    assert with_size(pool(last, replicas_from=source), observed).replicas == size
