"""Holding a write in an older version to the CEL rules of the controller's own, by asking the server."""

from reconciler.api.errors import Invalid
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import Kind, Object
from reconciler.kube.patches import merge_patch


async def broken_rules(client: Client, kind: Kind, namespace: str, new: Object, old: Object | None) -> list[Invalid]:
    """`new` and `old` have been converted already."""
    name = new["metadata"]["name"]
    try:
        if old is None:
            await client.create(new | {"metadata": {"name": name, "namespace": namespace}}, dry_run=True)
        elif patch := merge_patch({"spec": old.get("spec")}, {"spec": new.get("spec")}):
            await client.patch(kind, name, namespace, patch, dry_run=True)
    except ApiError as error:
        if not error.refused:
            raise
        # Only the schema's refusal has causes. Any other is of this dry run, and not of the write that it stands for.
        return [Invalid(each.get("field", ""), each.get("message", "")) for each in error.causes if error.code == 422]
    return []
