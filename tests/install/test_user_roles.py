import pytest

from controllers.main import operator
from reconciler import Forbidden
from tests.tenants import NODE_POOL_EDITOR, VIEW, tenant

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
