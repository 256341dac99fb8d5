import json
from datetime import UTC, datetime

import pytest

from reconciler import Component, Resource
from reconciler.loop.component import in_order
from reconciler.loop.schedule import ComponentState
from reconciler.loop.status import component_statuses


def test_too_many_components_or_dependencies_are_refused():
    def many(count, needs):
        return [
            Component(f"c{n}", lambda owner: [], depends_on=[f"c{m}" for m in range(min(n, needs))])
            for n in range(count)
        ]

    assert len(in_order(many(200, 5))) == 200
    with pytest.raises(ValueError, match="201 components, and the limit is 200"):
        in_order(many(201, 0))
    with pytest.raises(ValueError, match="dependencies in all, and the limit is 1,000"):
        in_order(many(200, 6))


@pytest.mark.parametrize("count", [1, 20, 200])
def test_the_largest_status_is_a_third_of_what_an_object_may_be(count):
    def component(number):
        name = f"{number:063}"
        resources = [
            Resource(name, "K" * 40, f"{n:0253}", namespace="n" * 63, api_version="g" * 60)
            for n in range(2000 // count)
        ]
        return ComponentState(name, True, "x" * 100_000, resources=resources)

    entries, ready = component_statuses(list(map(component, range(count))), [], 1, datetime.now(UTC), str, paused=False)
    assert len(json.dumps(entries)) < 1.5 * 1024 * 1024 / 3
    assert sum(len(each["resources"]) + each["omittedResources"] for each in entries) == 2000
    assert not ready.holds
