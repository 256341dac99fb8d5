import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler.testing import LocalClusterError
from reconciler.testing.cluster import binaries
from reconciler.testing.cluster.binaries import find_binaries

PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"]


def fill(folder, programs=PROGRAMS):
    folder.mkdir(parents=True)
    for name in programs:
        (folder / name).touch(mode=0o755)
    return folder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("RECONCILER_BINARIES", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_given_folder_comes_before_the_variable_and_the_variable_before_the_cache(tmp_path, monkeypatch, cache):
    monkeypatch.setenv("RECONCILER_BINARIES", str(fill(tmp_path / "variable")))
    assert find_binaries(fill(tmp_path / "given")) == tmp_path / "given"
    assert find_binaries() == tmp_path / "variable"
    assert not cache.exists()


def test_missing_programs_are_named(tmp_path):
    folder = fill(tmp_path / "given", ["etcd", "kube-apiserver"])
    (folder / "kubectl").touch(mode=0o644)
    with pytest.raises(LocalClusterError, match="no executable kube-controller-manager, kubectl"):
        find_binaries(folder)


def test_simultaneous_and_later_callers_share_one_fetch(monkeypatch, cache):
    fetches = []

    def fetch(staging, version):
        fetches.append(staging)
        return fill(staging / "bin", [*PROGRAMS, "kubeadm"])

    monkeypatch.setattr(binaries, "_fetch", fetch)
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(find_binaries, [None] * 8))
    assert found == {find_binaries()}
    assert len(fetches) == 1
    assert sorted(path.name for path in cache.rglob("*") if path.is_file()) == [*PROGRAMS, "lock"]


def test_a_fetch_that_was_killed_is_started_afresh(monkeypatch):
    script = """
import os
from reconciler.testing.cluster import binaries
def fetch(staging, version):
    (staging / "bin").mkdir(parents=True)
    (staging / "bin" / "etcd").write_text("half")
    os._exit(9)
binaries._fetch = fetch
binaries.find_binaries()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    monkeypatch.setattr(binaries, "_fetch", lambda staging, version: fill(staging / "bin"))
    assert (find_binaries() / "etcd").read_text() == ""


def test_a_failed_fetch_says_what_else_to_do(monkeypatch):
    async def offline(*args, **kwargs):
        raise RuntimeError("no route")

    monkeypatch.setattr("rattler.solve", offline)
    with pytest.raises(LocalClusterError, match=r"no route\n.*RECONCILER_BINARIES"):
        find_binaries()


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(LocalClusterError, match=r"kube-reconciler\[local\]"):
        find_binaries()


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, reconciler.testing; print(*{'rattler', 'trustme', 'aiohttp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
