"""The node, and the images on it. `make test-node` collects this folder, and a plain `pytest` does not."""

import os
import uuid

import pytest

from tests.node import images, kind
from tests.node.node import TIMEOUT, eventually
from tests.node.operators import SYSTEM, operator_pods
from tests.node.sealed import sandbox
from tests.node.sealed.node import sealed_node

NODES = {"sealed": (sandbox.obstacle, sealed_node), "kind": (kind.obstacle, kind.kind_node)}
NODE = os.environ.get("RECONCILER_TEST_NODE") or "sealed"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" and report.failed and "node" in item.funcargs:
        report.sections.append(("the cluster", item.funcargs["node"].describe()))
    return report


@pytest.fixture(scope="session", autouse=True)
def _possible():
    if NODE not in NODES:
        pytest.exit(f"NODE is {NODE!r}; give sealed or kind", 2)
    if reason := NODES[NODE][0]():
        pytest.exit(f"the {NODE} node cannot run here: {reason}" + ("; try NODE=kind" if NODE == "sealed" else ""), 2)


@pytest.fixture
def only_sealed():
    if NODE != "sealed":
        pytest.skip("about the sealed node itself")


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    with NODES[NODE][1](tmp_path_factory.mktemp("node")) as running:
        yield running


@pytest.fixture(scope="session")
def image(node, tmp_path_factory):
    """The shipped operator's image. It also has a shell and Python, so it serves for any other Pod."""
    return node.load(images.current(tmp_path_factory.mktemp("current")))


@pytest.fixture
def namespace(node):
    """A tenant's namespace, at the restricted Pod Security level."""
    return node.restricted_namespace(f"tenant-{uuid.uuid4().hex[:8]}")


@pytest.fixture(scope="module")
def system(node):
    """The shipped operator's namespace, at the restricted level. What a file's tests install is removed after them."""
    yield node.restricted_namespace(SYSTEM)
    served = node.run("kubectl", "api-resources", "--api-group=reconciler.dev", "--output=name").split()
    for kind_ in ("controlplanes", "nodepools", "awsaccounts", "blueprints", "blueprintrevisions"):
        if f"{kind_}.reconciler.dev" in served:
            node.run("kubectl", "delete", kind_, "--all", "--all-namespaces", TIMEOUT)
    node.run("reconciler", "uninstall")
    eventually(lambda: not operator_pods(node))
