from contextlib import closing

import pytest

from adapters.aws.simulator import Ec2Simulator
from tests.adapters.aws.simulator.sdk import connect, session_with_nested_virtualization


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    with Ec2Simulator().running(tmp_path_factory.mktemp("ec2")) as running:
        yield running


@pytest.fixture(scope="session")
def sdk_session(tmp_path_factory):
    return session_with_nested_virtualization(tmp_path_factory.mktemp("overlay"))


@pytest.fixture
def account(simulator):
    """A new account in which states change only when the test advances the clock."""
    return simulator.tenant({"pending_seconds": 100, "shutting_down_seconds": 100})


@pytest.fixture(scope="session")
def shared_client(sdk_session, simulator):
    """Making a client takes longer than most tests do. This one signs with the session's credentials."""
    sdk_session.set_credentials("default", "simulated")
    environment = simulator.environment() | {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
    with closing(connect(sdk_session, environment)) as client:
        yield client


@pytest.fixture
def ec2(sdk_session, shared_client, account):
    sdk_session.get_credentials().access_key = account.name
    return shared_client
