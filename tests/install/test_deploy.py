"""The files in deploy/, as far as they can be checked without a container engine."""

import os
import re
import runpy
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from reconciler.testing import LocalCluster, Process
from reconciler.testing.cluster.binaries import find_binaries
from tests.testing.waiting import until
from tests.world import ROOT, eventually, free_port

RECONCILER = (sys.executable, "-m", "controllers.main")


def test_the_kustomize_base_is_what_install_renders(cluster):
    def by_name(text):
        return {(each["kind"], each["metadata"]["name"]): each for each in yaml.load_all(text, yaml.CSafeLoader)}

    rendered = subprocess.run([*RECONCILER, "install", "render"], capture_output=True, text=True, check=True).stdout
    built = cluster.kubectl("kustomize", ROOT / "deploy/base")
    assert by_name(built) == by_name(rendered), "run: make manifests"


def test_an_overlay_that_moves_the_operator_leaves_nothing_of_it_pointing_at_the_old_namespace(cluster, tmp_path):
    base = os.path.relpath(ROOT / "deploy/base", tmp_path)
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"namespace": "ops", "resources": [base]}))
    built = yaml.load_all(cluster.kubectl("kustomize", tmp_path), yaml.CSafeLoader)
    # The guard also goes by an annotation, which moves with the Namespace.
    assert [each["metadata"]["name"] for each in built if "reconciler-system" in str(each)] == ["reconciler-guard"]


def test_the_generated_files_are_up_to_date():
    for path, text in runpy.run_path(ROOT / "deploy/generate.py")["files"]().items():
        assert (ROOT / "deploy" / path).read_text() == text, "run: make manifests"


@pytest.mark.slow
def test_a_server_that_is_too_old_is_told_in_one_line(tmp_path):
    line = "this cluster runs Kubernetes 1.25, and 1.30 is the oldest supported"
    with LocalCluster(tmp_path, kubernetes_version="1.25") as cluster:
        env = os.environ | cluster.environment()
        refused = subprocess.run([*RECONCILER, "install"], capture_output=True, text=True, env=env)
        assert (refused.returncode, refused.stdout, refused.stderr) == (1, "", f"error: {line}\n")
        assert not cluster.kubectl("get", "crds")
        with Process([*RECONCILER, "run"], log=tmp_path / "run.log", env=env) as running:
            until(lambda: line in running.output())


@pytest.mark.slow
async def test_the_kind_script_brings_the_examples_up_twice_with_stand_ins_for_docker_kind_and_the_kubelet(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name, body in {
        "docker": "",
        "kind": 'test "$1" != get || grep -q create "$0.calls" && echo reconciler',
    }.items():
        (programs / name).write_text(f'#!/bin/sh\necho "$@" >> "$0.calls"\n{body}\nexit 0\n')
        (programs / name).chmod(0o755)
    with LocalCluster(tmp_path / "cluster") as cluster, ExitStack() as stack:
        for namespace in ("default", "reconciler-system"):
            cluster.kubectl("create", "namespace", namespace, check=False)
            cluster.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
        path = os.pathsep.join([str(programs), str(find_binaries()), os.environ["PATH"]])
        env = os.environ | {"PATH": path, "KIND_KUBECONFIG": str(cluster.kubeconfig), "HOME": str(tmp_path)}
        up = stack.enter_context(Process([ROOT / "deploy/kind/up.sh"], log=tmp_path / "up.log", env=env))

        def pods():
            assert up.returncode is None, up.output()
            return yaml.safe_load(cluster.kubectl("get", "pods", "--namespace=reconciler-system", "--output=json"))[
                "items"
            ]

        (pod,) = await eventually(pods, 120)
        token = cluster.service_account_kubeconfig("reconciler-system", pod["spec"]["serviceAccountName"])
        port = str(free_port())
        for container in pod["spec"]["containers"]:
            argv = [
                each.replace("4566", port)
                for each in (*container.get("command", ["reconciler"]), *container.get("args", ()))
            ]
            argv = [re.sub(r"(-bind-address)=.*", r"\1=0", each) for each in argv]
            argv[0] = Path(sys.executable).with_name(argv[0])
            variables = {each["name"]: each["value"].replace("4566", port) for each in container.get("env", ())}
            log = tmp_path / f"{container['name']}.log"
            stack.enter_context(Process(argv, log=log, env=os.environ | variables | {"KUBECONFIG": str(token)}))
        assert up.wait(400) == 0, up.output()
        again = stack.enter_context(Process([ROOT / "deploy/kind/up.sh"], log=tmp_path / "up.log", env=env))
        assert again.wait(400) == 0, again.output()
        assert "restarted" in again.output()
    calls = [line.split()[0] for line in (programs / "kind.calls").read_text().splitlines()]
    assert calls == ["get", "create", "load", "get", "export", "load"]
    assert f"--tag {pod['spec']['containers'][0]['image']} " in (programs / "docker.calls").read_text()
