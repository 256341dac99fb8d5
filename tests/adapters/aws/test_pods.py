from datetime import UTC, datetime

import pytest

from adapters.aws.pool import pods
from adapters.aws.state import DO_NOT_DISRUPT

NOW = datetime(2030, 1, 1, 1, tzinfo=UTC)


def pod(**metadata):
    status = {"phase": "Running", "startTime": "2030-01-01T00:00:00Z"}
    return {"metadata": {"namespace": "a", "name": "b", "uid": "c", **metadata}, "spec": {}, "status": status}


@pytest.mark.parametrize(
    ("value", "holds"), [("true", True), ("1h30m", True), ("59m", False), ("false", False), ("", False), ("-2h", False)]
)
def test_do_not_disrupt_is_true_or_a_duration_from_the_pods_start(value, holds):
    assert bool(pods.parse(pod(annotations={DO_NOT_DISRUPT: value}), NOW).held_by) is holds


def test_a_pod_that_is_stuck_a_minute_past_its_grace_period_is_not_waited_for():
    assert pods.must_leave(pod(deletionTimestamp="2030-01-01T00:59:30Z"), NOW)
    assert not pods.must_leave(pod(deletionTimestamp="2030-01-01T00:58:30Z"), NOW)
