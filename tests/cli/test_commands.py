import socket
import subprocess
import sys

import pytest

from tests.controllers.invoking import invoke_shipped
from tests.world import ROOT, free_port, grant

RECONCILER = ("-m", "controllers.main")
UNINSTALLED = """
from reconciler import Controller, CustomResource, Operator
class Absent(CustomResource, group="cli.reconciler.dev", version="v1"): pass
Operator("absent", Controller(Absent)).main()
"""


def run(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=90, cwd=ROOT)


def error_of(*arguments):
    result = run(*arguments)
    assert result.returncode in (1, 2)
    assert not result.stdout
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "no cluster is configured"),
        ("run --controllers nope", "there is no controller 'nope'; choose from controlplane"),
        ("run --namespace a/b", "'a/b' is not a namespace"),
        ("run --workers 0", "--workers"),
        ("run --settle-window 1.2.3", "'1.2.3' is not a duration"),
        ("run --nope", "--nope"),
        ("create blueprint absent", "absent"),
        ("install --install-scope=", "'' is not one of 'all', 'crds', 'resources'"),
        ("install render --outputs CRDs", "'CRDs' is not one of 'all', 'crds', 'resources'"),
        ("install --image x render", "--image comes before `render`"),
        ("install render --crds absent.yaml", "absent.yaml: No such file"),
    ],
)
def test_a_mistake_on_the_command_line_gets_one_line(arguments, message):
    ending = invoke_shipped(*arguments.split())
    assert ending.code in (1, 2)
    assert message in ending.error


def test_help_is_shown_when_asked_for_and_when_there_is_no_command():
    asked, bare = invoke_shipped("--help"), invoke_shipped()
    assert (asked.code, bare.code) == (0, 2)
    assert asked.out.split() == bare.out.split()
    assert "install" in asked.out


def test_missing_crds_get_one_line_that_says_how_to_install_them(cluster):
    line = error_of("-c", UNINSTALLED, "run", "--kubeconfig", cluster.kubeconfig)
    assert "does not serve cli.reconciler.dev/v1/Absent; run `install --install-scope crds`" in line


def test_an_unreachable_server_gets_one_line(cluster, tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    (tmp_path / "config").write_text(cluster.kubeconfig.read_text().replace(cluster.url, server))
    assert f"no answer from {server}" in error_of(*RECONCILER, "run", "--kubeconfig", tmp_path / "config")


def test_a_port_that_is_taken_gets_one_line(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = ("--kubeconfig", cluster.kubeconfig, "--metrics-bind-address", address)
        assert f"cannot listen on {address}" in error_of(*RECONCILER, "run", *flags)


def test_installing_without_the_right_changes_nothing_and_says_why(cluster, namespace):
    result = run(*RECONCILER, "install", "--install-scope=crds", "--kubeconfig", grant(cluster, namespace, []))
    assert result.returncode == 1
    assert result.stderr.startswith("error: nothing was changed")
    assert "forbidden" in result.stderr
