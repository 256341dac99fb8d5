from contextlib import suppress
from typing import Any

import pytest
from pydantic import SecretStr

from controllers.main import operator
from reconciler import Controller, CustomResource, Forbidden, Model, Operator
from reconciler.install.rbac import allows, user_roles
from tests.install.sites import CLUSTER_ROLE
from tests.tenants import NODE_POOL_EDITOR, VIEW, tenant
from tests.world import eventually

TO_VIEW = "rbac.authorization.k8s.io/aggregate-to-view"
POOL, PLANE = (f"reconciler.dev/v1alpha1/{kind}" for kind in ("NodePool", "ControlPlane"))


async def test_an_editor_has_one_kind_in_one_namespace(cluster, install, namespace):
    install(operator)
    async with tenant(cluster, namespace, NODE_POOL_EDITOR) as client:
        assert await client.list(POOL, namespace) == []
        for kind, where in ((POOL, "default"), (PLANE, namespace), ("v1/Secret", namespace)):
            with pytest.raises(Forbidden):
                await client.list(kind, where)
    async with tenant(cluster, namespace, VIEW) as client:
        assert await client.list(POOL, namespace) == []


async def test_an_upgrade_takes_control_planes_away_from_view_whoever_granted_them(cluster, install, admin, namespace):
    install(operator)
    (viewer,) = (each for each in user_roles(operator) if each["metadata"]["name"] == "reconciler-controlplane-viewer")
    await admin.apply(viewer | {"metadata": viewer["metadata"] | {"labels": {TO_VIEW: "true"}}})

    async def reads(role):
        return allows((await admin.get(CLUSTER_ROLE, role))["rules"], "reconciler.dev", "controlplanes", "get")

    await eventually(lambda: reads(VIEW))
    async with tenant(cluster, namespace, VIEW) as client:

        async def is_refused():
            with suppress(Forbidden):
                await client.list(PLANE, namespace)
                return False
            return True

        await eventually(is_refused)
    await eventually(lambda: reads("edit"))


@pytest.mark.parametrize(
    ("field", "is_viewable"), [(dict[str, str], True), (dict[str, Any], False), (list[SecretStr] | None, False)]
)
def test_view_reads_no_kind_that_may_hold_a_secret(field, is_viewable):
    class Spec(Model):
        values: field

    class Thing(CustomResource, group="example.com", version="v1", user_roles=True):
        spec: Spec

    viewer, _ = user_roles(Operator("things", Controller(Thing)))
    assert (viewer["metadata"]["labels"][TO_VIEW] == "true") == is_viewable
