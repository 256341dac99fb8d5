"""Copies each Secret with the label example.com/mirror to the namespaces that its annotation selects.

    kubectl annotate secret registry example.com/mirror-to=team
    kubectl label secret registry example.com/mirror=true

Whoever may label a Secret can put it in any namespace that lacks one of that name. $MIRROR_NAME renames the operator,
its label and its annotation, so that several can run side by side.
"""

import os

from adapters.kubernetes import Manifests
from reconciler import Context, Controller, ExistingResource, Operator, Rule, TerminalError

NAME = os.environ.get("MIRROR_NAME", "mirror")
LABEL, TARGETS = f"example.com/{NAME}", f"example.com/{NAME}-to"


class Secret(ExistingResource, api_version="v1"):
    type: str = "Opaque"
    data: dict[str, str] | None = None


secrets = Controller(Secret, adapter=Manifests("v1/Secret"), selector=LABEL, rules=[Rule.for_kind("v1/Namespace")])


@secrets.component()
async def copies(secret: Secret, context: Context) -> list[dict]:
    if not (selector := secret.metadata.annotations.get(TARGETS)):
        raise TerminalError(f"annotate it with {TARGETS} and a label selector for namespaces")
    active = (each for each in await context.list("v1/Namespace", selector=selector) if not is_terminating(each))
    return [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": secret.metadata.name, "namespace": name},
            "type": secret.type,
            "data": secret.data,
        }
        for name in (each["metadata"]["name"] for each in active)
        if name != secret.metadata.namespace
    ]


def is_terminating(namespace: dict) -> bool:
    return "deletionTimestamp" in namespace["metadata"]


if __name__ == "__main__":
    Operator(NAME, secrets).main()
