"""What the shipped admission policy lets a NodePool's editor use."""

import pytest

from controllers.main import operator
from reconciler import Client, Forbidden, read_manifests
from reconciler.install.options import Installation
from reconciler.install.resources import resources_for
from tests.install.bench import remove_policies
from tests.tenants import NODE_POOL_EDITOR, VIEW, bind, tenant
from tests.world import ROOT, eventually

POOL = "reconciler.dev/v1alpha1/NodePool"
RESTRICTED, CONTROL_PLANE = "node-restriction.kubernetes.io/pci", "node-role.kubernetes.io/control-plane"
OTHER_AMI = "ami-0123456789abcdef1"


def aws(**fields):
    return {"platform": {"aws": fields}}


def labels(*keys):
    return {"nodeLabels": dict.fromkeys(keys, "")}


def user_data(name, **more):
    return {"userDataSecretRef": {"name": name, **more}}


def kubeconfig(name):
    return {"nodeRegistration": {"kubeconfigSecretRef": name and {"name": name}}}


def pool(namespace, name, spec):
    (manifest,) = read_manifests(ROOT / "examples/nodepools/shared-tenancy.yaml")
    platform = aws(**manifest["spec"]["platform"]["aws"] | spec.get("platform", {}).get("aws", {}))
    return manifest | {"metadata": {"name": name, "namespace": namespace}, "spec": {"replicas": 0} | spec | platform}


async def refusal(request):
    try:
        await request
    except Forbidden as error:
        return str(error).partition("denied request: ")[2] or str(error)
    return ""


@pytest.fixture
async def editor(cluster, install, admin, namespace):
    """A tenant, under the policy as the installer prints it."""
    install(operator)
    whole = Installation(operator=operator, crds=[], namespace="default", image="i", replicas=1)
    for each in resources_for(whole):
        if each["metadata"]["name"] == "reconciler-nodepool-rights":
            await admin.apply(each)
    async with tenant(cluster, namespace, VIEW, NODE_POOL_EDITOR) as client:
        await eventually(lambda: refusal(client.create(pool(namespace, "a", user_data("a")), dry_run=True)), 15)
        yield client
    await remove_policies(admin, "reconciler")
    for each in await admin.list(POOL, namespace):
        await admin.delete(POOL, each["metadata"]["name"], namespace)


async def test_an_editor_uses_only_what_was_granted_by_name(editor, admin, namespace, install):
    async def creating(spec, client=editor):
        return await refusal(client.create(pool(namespace, "new", spec), dry_run=True))

    arn, many = "arn:aws:iam::123456789012:instance-profile/", [f"a.k8s.io/{n}" for n in range(100)]
    granted = [
        aws(instanceProfile="workers"),
        aws(instanceProfile=f"{arn}path/workers"),
        user_data("join") | kubeconfig("join"),
        labels(RESTRICTED, *many[:7], "tier") | aws(instanceProfile="workers") | user_data("join") | kubeconfig("join"),
    ]
    never = {
        "under admin,": aws(instanceProfile=f"{arn}workers/admin"),
        "userDataSecretRef: to put the Secret other ": user_data("other"),
        "kubeconfigSecretRef: to put the Secret other ": kubeconfig("other"),
        f"to put {CONTROL_PLANE} on": labels(RESTRICTED, *many[:6], CONTROL_PLANE),
        "to put node-role.kubernetes.io/master on": labels("node-role.kubernetes.io/master"),
        "to put kubernetes.io/role on": labels("kubernetes.io/role"),
        "to put a.node-restriction.kubernetes.io/b on": labels("a.node-restriction.kubernetes.io/b"),
        "over 8 reserved labels": labels(*many),
    }
    assert not await creating(labels("tier", "node-role.kubernetes.io/worker", "node.kubernetes.io/a", "myk8s.io/a"))
    for spec in granted:
        assert "you need the verb" in await creating(spec)

    rules = [
        {"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": [verb]}
        for group, resource, names, verb in (
            ("reconciler.dev", "instanceprofiles", ["workers"], "use"),
            ("reconciler.dev", "nodelabels", [RESTRICTED, *many[:7]], "use"),
            ("", "secrets", ["join"], "get"),
        )
    ]
    metadata = {"name": "grants", "namespace": namespace}
    await admin.apply(
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata, "rules": rules}
    )
    (account,) = (
        each["metadata"]["name"]
        for each in await admin.list("v1/ServiceAccount", namespace)
        if each["metadata"]["name"] != "default"
    )
    await bind(admin, namespace, account, "grants", "Role")
    for spec in granted:
        assert await creating(spec) == ""
    # The operator, under its own role, makes whatever pool a Blueprint describes.
    async with Client.connect(install(operator)) as the_operator:
        for text, spec in never.items():
            assert text in await creating(spec)
            assert await creating(spec, the_operator) == await creating(spec, admin) == ""


async def test_a_stored_pool_can_be_scaled_edited_and_deleted_but_not_put_to_a_new_use(editor, admin, namespace):
    stored = {
        "profile": aws(instanceProfile="admin"),
        "secret": user_data("join"),
        "labelled": labels(RESTRICTED) | kubeconfig("guest"),
    }

    async def editing(name, spec):
        return await refusal(editor.patch(POOL, name, namespace, {"spec": spec}, dry_run=True))

    for name, spec in stored.items():
        await admin.create(pool(namespace, name, spec))
        await editor.patch(POOL, name, namespace, {"spec": {"replicas": 1}}, subresource="scale")
        assert await editing(name, {"replicas": 2} | labels("tier") | aws(instanceType="m5.xlarge")) == ""
        assert "you need the verb" in await editing(name, aws(ami=OTHER_AMI))
        assert "you need the verb" in await editing(name, aws(metadataOptions={"hopLimit": 2}))
        assert "you need the verb" in await editing(name, aws(ami=None, amiParameter="/mine"))
    await admin.create(pool(namespace, "pinned", aws(ami=None, amiParameter="/images/a", instanceProfile="admin")))
    for change in (aws(amiParameter="/mine"), aws(amiRevision=1), aws(followAmiParameter=True)):
        assert "under admin," in await editing("pinned", change)
    assert await editing("pinned", aws(amiRevision=0, followAmiParameter=False, tenancy="dedicated")) == ""
    # An AWSAccount lists its own profiles, which give no right to those of the same name in the operator's account.
    await editor.create(pool(namespace, "away", aws(account="customer", instanceProfile="admin")))
    assert "under admin," in await editing("away", aws(account=None))
    assert "Secret join " in await editing("secret", aws(account="customer"))
    assert "under admin," in await editing("profile", user_data("mine"))
    assert "Secret join " in await editing("secret", user_data("join", key="other"))
    assert RESTRICTED in await editing("labelled", kubeconfig(None))
    assert RESTRICTED in await editing("labelled", {"nodeLabels": {RESTRICTED: "other"}})
    assert await editing("profile", aws(instanceProfile=None, ami=OTHER_AMI)) == ""
    assert await editing("labelled", {"nodeLabels": None} | kubeconfig(None)) == ""
    for name in stored:
        assert await editor.delete(POOL, name, namespace)
