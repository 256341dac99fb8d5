"""Tenants who hold nothing but the roles that the installer ships, and only in their own namespace."""

import uuid
from contextlib import asynccontextmanager

from controllers.main import operator
from reconciler import Client
from reconciler.install.rbac import user_roles
from tests.world import eventually

VIEW = "view"
CONTROL_PLANE_EDITOR = "reconciler-controlplane-editor"
NODE_POOL_EDITOR = "reconciler-nodepool-editor"

_RBAC = "rbac.authorization.k8s.io"
_TO_VIEW = f"{_RBAC}/aggregate-to-view"


@asynccontextmanager
async def tenant(cluster, namespace, *roles):
    """A Client, as in `async with tenant(cluster, namespace, VIEW, NODE_POOL_EDITOR) as client`."""
    async with Client.connect(await tenant_kubeconfig(cluster, namespace, *roles), field_manager="tenant") as client:
        yield client


async def tenant_kubeconfig(cluster, namespace, *roles):
    """The kubeconfig of a new service account, once these ClusterRoles are in force for it in the namespace."""
    account, shipped = f"tenant-{uuid.uuid4().hex[:6]}", user_roles(operator)
    async with Client.connect(cluster.kubeconfig, field_manager="reconciler-installer") as admin:
        for role in shipped:
            await admin.apply(role)
        to_view = [
            rule for role in shipped if role["metadata"]["labels"].get(_TO_VIEW) == "true" for rule in role["rules"]
        ]

        async def aggregated():
            rules = (await admin.get(f"{_RBAC}/v1/ClusterRole", VIEW))["rules"] or ()
            return all(rule in rules for rule in to_view)

        if VIEW in roles:
            await eventually(aggregated)
        metadata = {"name": account, "namespace": namespace}
        await admin.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        for role in roles:
            await bind(admin, namespace, account, role)
    return cluster.service_account_kubeconfig(namespace, account)


async def bind(admin, namespace, account, role, kind="ClusterRole"):
    """Give a service account a role in its namespace, and wait until the authorizer knows."""
    live = await admin.get(f"{_RBAC}/v1/{kind}", role, namespace if kind == "Role" else "")
    assert live, f"there is no {kind} {role}"
    await admin.create(
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "RoleBinding",
            "metadata": {"name": f"{account}-{role}", "namespace": namespace},
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        }
    )
    rule = live["rules"][-1]
    resource, _, subresource = rule["resources"][0].partition("/")
    attributes = {
        "namespace": namespace,
        "group": rule["apiGroups"][0],
        "resource": resource,
        "subresource": subresource,
        "name": rule.get("resourceNames", [""])[0],
        "verb": rule["verbs"][0],
    }
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "metadata": {"name": ""},
        "spec": {"user": f"system:serviceaccount:{namespace}:{account}", "resourceAttributes": attributes},
    }

    async def allowed():
        return (await admin.create(review))["status"]["allowed"]

    await eventually(allowed)
