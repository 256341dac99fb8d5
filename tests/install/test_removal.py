"""However the operator's manifests are deleted, the owners stay."""

import anyio
import pytest
import yaml

from reconciler import Forbidden, read_manifests
from tests.cli.invoking import invoke
from tests.install.bench import delete_crd
from tests.install.sites import CLUSTER_ROLE, CRD, DEPLOYMENT, crd, site, sites
from tests.world import ROOT, eventually

POLICY = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"


@pytest.mark.parametrize("path", ["base/reconciler.yaml", "helm/reconciler/crds"])
def test_helm_argo_cd_and_flux_are_told_to_leave_whatever_holds_owners(path):
    holders = [
        each for each in read_manifests(ROOT / "deploy" / path) if each["kind"] in ("Namespace", CRD.split("/")[2])
    ]
    # Were a CRD to leave the base, a tool that prunes would delete it at the upgrade.
    assert {
        f"{each}.reconciler.dev"
        for each in ("awsaccounts", "blueprints", "blueprintrevisions", "controlplanes", "nodepools")
    } <= {each["metadata"]["name"] for each in holders}
    for annotations in (each["metadata"]["annotations"] for each in holders):
        assert annotations["helm.sh/resource-policy"] == "keep"
        assert set(annotations["argocd.argoproj.io/sync-options"].split(",")) == {"Prune=false", "Delete=false"}
        assert annotations["kustomize.toolkit.fluxcd.io/prune"] == "disabled"


async def test_kubectl_removes_the_operator_and_no_owner_however_often_it_is_tried(cluster, bench, namespace, tmp_path):
    rendered = (await anyio.to_thread.run_sync(invoke, sites(bench.name), "install", "render")).out
    (tmp_path / "operator.yaml").write_text(rendered)
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"resources": ["operator.yaml"]}))
    kind, own = f"{bench.name}.example.com/v1/Site", f"sites.{bench.name}.example.com"

    def is_guarded():
        return not cluster.kubectl("delete", "crd", own, "--dry-run=server", check=False)

    cluster.kubectl("apply", "--kustomize", tmp_path)
    cluster.kubectl("wait", "--for=condition=Established", "crd", own)
    for home in (namespace, bench.namespace):
        await bench.admin.apply(site(bench.name, home))
    await eventually(is_guarded)

    for source in (("--kustomize", tmp_path), ("--filename", tmp_path / "operator.yaml")):
        cluster.kubectl("delete", *source, "--timeout=20s", check=False)
        assert not await bench.admin.get(DEPLOYMENT, bench.name, bench.namespace)
        assert not await bench.admin.get(CLUSTER_ROLE, bench.name)
        # The server takes up changed policies together, so it has seen the deletions once it enforces a later one.
        await enforces_a_later_policy(cluster, bench, source[0].strip("-"))
    for holder, name in ((CRD, own), ("v1/Namespace", bench.namespace)):
        with pytest.raises(Forbidden, match=r"annotate it with reconciler\.dev/allow-deletion=true"):
            await bench.admin.delete(holder, name)
    assert len(await bench.admin.list(kind)) == 2

    await bench.install()
    assert "deletionTimestamp" not in (await bench.admin.get(POLICY, f"{bench.name}-guard"))["metadata"]
    cluster.kubectl("annotate", "namespace", bench.namespace, "reconciler.dev/allow-deletion=true")
    assert cluster.kubectl("delete", "namespace", bench.namespace, "--dry-run=server")


async def test_crds_are_guarded_as_soon_as_they_are_installed_and_whatever_a_later_install_is_given(cluster, bench):
    names = [f"{plural}.{bench.name}.example.com" for plural in ("sites", "plans")]
    assert (await bench.command("install", "--install-scope=crds", "--crds", bench.file(crd(names[1]))))[0] == 0

    async def are_guarded():
        for name in names:
            with pytest.raises(Forbidden, match="it is kept"):
                await bench.admin.delete(CRD, name)

    await are_guarded()
    await bench.install(image="other:2")
    await enforces_a_later_policy(cluster, bench, "later")
    await are_guarded()
    await delete_crd(bench.admin, names[1])


async def enforces_a_later_policy(cluster, bench, name):
    name = f"{bench.name}-{name}"
    metadata = {"name": name, "labels": {"app.kubernetes.io/name": bench.name}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}
    specs = {
        "": {
            "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
            "validations": [{"expression": "false"}],
        },
        "Binding": {"policyName": name, "validationActions": ["Deny"]},
    }
    for end, spec in specs.items():
        version, _, kind = f"{POLICY}{end}".rpartition("/")
        await bench.admin.apply({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
    await eventually(lambda: not cluster.kubectl("create", "configmap", name, "--dry-run=server", check=False))
