"""Fixtures for every test, and an environment in which none can reach a real cluster or AWS account."""

import gc
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from unittest.mock import patch

import anyio
import pytest
from hypothesis import settings

from reconciler import Client, Operator, Rule
from reconciler.install.crds import gather_crds, install_crds
from reconciler.testing import FaultProxy
from tests.fixtures import widgets
from tests.world import World, grant, remove_owners

_OWN_AWS = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}

# At import, so that it also covers collection and every process that a test starts.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    KUBECONFIG=os.devnull,
    # The suite is bound by CPU, and this trades memory for it in the control plane's programs.
    GOGC="400",
)
for variable in (
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL_EC2",
    "AWS_ENDPOINT_URL_STS",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
):
    os.environ.pop(variable, None)

# Left to `make test-node`, which names it.
collect_ignore = ["node"]

settings.register_profile("repeatable", derandomize=True, deadline=None)
settings.load_profile("repeatable")


def pytest_collection_modifyitems(items):
    # What has been imported by now never becomes garbage, and every full collection would walk it.
    gc.freeze()
    gc.set_threshold(20_000)
    for item in items:
        if {"local_cluster", "shared_cluster"} & {*item.fixturenames}:
            item.add_marker("cluster")


@pytest.fixture(scope="session")
def own_aws_environment(pytestconfig):
    """Puts the user's AWS variables back for a `with` block. Only for a confirmed run of tests/aws."""

    @contextmanager
    def restored():
        assert "--aws-i-accept-the-cost=yes" in pytestconfig.invocation_params.args
        others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        with patch.dict(os.environ, others | _OWN_AWS, clear=True):
            yield

    return restored


@pytest.fixture(scope="session")
def cluster(local_cluster):
    return local_cluster


@pytest.fixture
def namespace(cluster):
    """As the plugin's `fresh_namespace`, without a start of kubectl for every test."""
    name = f"test-{uuid.uuid4().hex[:10]}"
    assert cluster._request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})[0] == 201
    return name


@pytest.fixture(scope="session")
def install(cluster):
    """Installs an operator's CRDs, and returns a kubeconfig that holds just the permissions it asks for."""

    collected = set()

    def install_operator(operator, *extra_rules):
        async def apply():
            async with Client.connect(cluster.kubeconfig) as client:
                await install_crds(client, gather_crds(operator))

        with ThreadPoolExecutor() as thread:
            thread.submit(anyio.run, apply).result()
        if not (kinds := {controller.owner for controller in operator.controllers}) <= collected:
            collected.update(kinds)
            cluster.refresh_garbage_collector()
        rules = [rule for controller in operator.controllers for rule in controller.rules()]
        return grant(cluster, f"{operator.name}-{uuid.uuid4().hex[:6]}", [*rules, *extra_rules])

    return install_operator


@pytest.fixture
def make_world(cluster, namespace, tmp_path):
    @asynccontextmanager
    async def make(owner_kind, kubeconfig):
        async with (
            Client.connect(cluster.kubeconfig, field_manager="test") as client,
            FaultProxy.for_kubeconfig(kubeconfig) as proxy,
        ):
            shipped = [
                f"reconciler.dev/v1alpha1/{kind}"
                for kind in ("ControlPlane", "NodePool", "AWSAccount", "Blueprint", "BlueprintRevision")
            ]
            await remove_owners(client, shipped if owner_kind in shipped else [owner_kind])
            with closing(World(cluster, namespace, client, proxy, owner_kind, tmp_path)) as world:
                yield world

    return make


@pytest.fixture(scope="session")
def widget_role(install):
    gadgets = Rule("*", "gadgets", ["get", "list", "watch", "create", "patch", "delete"])
    return install(Operator("widgets", widgets.spelled_out()), gadgets)


@pytest.fixture
async def world(make_world, widget_role):
    """A `World` whose owners are Widgets."""
    async with make_world(widgets.WIDGET, widget_role) as made:
        yield made
