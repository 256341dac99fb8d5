import re

from hypothesis import given
from hypothesis import strategies as st

from adapters.kubernetes.objects.manifest import normalize
from tests.fixtures.widgets import workload

VALUES = st.lists(st.sampled_from(["x", "$(A)", "$(B)", "$$(A)", "$$"]), max_size=3).map("".join)


def as_the_kubelet_reads(variables):
    environment = {}
    for each in variables:
        environment[each["name"]] = re.sub(
            r"\$\$|\$\((\w+)\)", lambda match: environment.get(match[1], match[0]) if match[1] else "$", each["value"]
        )
    return environment


@given(st.lists(st.fixed_dictionaries({"name": st.sampled_from("ABC"), "value": VALUES}), min_size=1, max_size=7))
def test_merging_repeated_variables_changes_none_that_the_container_sees(variables):
    [merged] = normalize(workload("a", container={"env": variables}))
    kept = merged["spec"]["template"]["spec"]["containers"][0]["env"]
    assert len({each["name"] for each in kept}) == len(kept)
    assert as_the_kubelet_reads(kept).items() >= as_the_kubelet_reads(variables).items()
