"""The explorer cannot reset a service that the runs share, so each run must get as far as the controller's clean-up."""

import pytest

from tests.testing.crash.running import APPLY, ON_AND_OFF

pytestmark = pytest.mark.slow

DELETE = {"delete": "site/blog"}


@pytest.fixture
def rent(explore, tmp_path):
    """Gives the explorer's output, and how many runs left their file behind."""

    def run(function, steps, *flags):
        command, env = ["python", "renting.py", function], {"RENTED": "rented-{run}"}
        _, output = explore(*flags, command=command, env=env, steps=[*steps, DELETE])
        return output, len(list(tmp_path.glob("rented-*")))

    return run


def test_the_run_that_times_a_start_leaves_nothing(rent):
    output, left = rent("labelling", [APPLY], "--sample=1")
    assert ("1 passed, 0 diverged" in output, left) == (True, 0), output


def test_a_trial_that_is_not_reached_leaves_nothing(rent):
    output, left = rent("only_when_recorded", [APPLY], "--only=1.patch-sites-default-blog.1.after")
    assert ("0 passed, 0 diverged, 1 not reached" in output, left) == (True, 0), output


def test_a_trial_that_diverges_stops_there_but_the_run_that_confirms_it_leaves_nothing(rent):
    output, left = rent("remembers", ON_AND_OFF, "--only=2.create-configmaps-default-cache.1.after+next")
    assert ("0 passed, 1 diverged" in output, left) == (True, 1), output
