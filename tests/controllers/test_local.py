import signal
import subprocess
import sys

import pytest

from reconciler import Client
from reconciler.testing import Process
from tests.world import eventually

RECONCILER = (sys.executable, "-m", "controllers.main")


def processes_in(directory):
    listing = subprocess.run(["ps", "-A", "-ww", "-o", "args="], capture_output=True, text=True, check=True).stdout
    return [line for line in listing.splitlines() if str(directory) in line]


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)], ids=["SIGINT", "SIGTERM"]
)
@pytest.mark.cluster
async def test_local_up_writes_env_once_it_is_ready_and_a_signal_leaves_nothing_running(tmp_path, number):
    directory = tmp_path / "cluster"
    with Process([*RECONCILER, "local", "up", "--dir", directory], log=tmp_path / "log") as up:
        await eventually(lambda: (directory / "env").exists() or up.returncode is not None, 300)
        assert f"KUBECONFIG={directory / 'kubeconfig'}" in (directory / "env").read_text()
        async with Client.connect(directory / "kubeconfig") as client:
            assert await client.get("v1/Namespace", "default")
        assert any("kube-apiserver" in line for line in processes_in(directory))
        up.send_signal(number)
        assert up.wait(60) == 0, up.output()
        assert not processes_in(directory)
        assert not (directory / "env").exists()


@pytest.mark.cluster
def test_the_demo_passes_its_own_checks_and_leaves_nothing_behind(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with Process([*RECONCILER, "demo"], log=tmp_path / "log") as demo:
        assert demo.wait(600) == 0, demo.output()
        assert "Every check held." in demo.output()
        assert not processes_in(scratch)
        assert not list(scratch.glob("reconciler-demo-*"))
