"""What keeps the owners when the operator's manifests are deleted. Pure.

Deleting a CRD deletes all its objects, and deleting a Namespace deletes the owners in it. Both stay in the manifests,
since a tool that prunes would delete them as soon as they left. Helm, Argo CD and Flux are told by annotations to leave
them alone. kubectl knows no such annotation, so an admission policy refuses it.

No policy can guard a policy. A finalizer does: the server goes on enforcing one that is waiting to be deleted.
"""

import json
from collections.abc import Sequence

from reconciler.kube.kinds import Object

FINALIZER = "reconciler.dev/guard"
ALLOW_DELETION = "reconciler.dev/allow-deletion"

_GROUP = "admissionregistration.k8s.io"
_GUARDED_BY = "reconciler.dev/guarded-by"
_KEEP = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def guarded(manifest: Object, operator: str) -> Object:
    """A CRD or a Namespace, marked so that it is guarded even after an overlay has renamed it."""
    return manifest | {"metadata": manifest["metadata"] | {"annotations": _KEEP | {_GUARDED_BY: operator}}}


def guard_name(operator: str) -> str:
    return f"{operator}-guard"


def guard(operator: str, namespace: str, crds: Sequence[Object]) -> list[Object]:
    """The policy and its binding."""
    name = guard_name(operator)
    resources = (("", "namespaces"), ("apiextensions.k8s.io", "customresourcedefinitions"))
    names = json.dumps(sorted(crd["metadata"]["name"] for crd in crds))
    is_guarded = (
        f"oldObject.metadata.name in (request.kind.kind == 'Namespace' ? [{json.dumps(namespace)}] : {names})"
        f" || {_annotation(_GUARDED_BY)} == '{operator}'"
    )
    policy = {
        "failurePolicy": "Fail",
        # With the defaults left out, the server would count every apply as a change.
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "resourceRules": [
                {
                    "apiGroups": [group],
                    "apiVersions": ["v1"],
                    "resources": [plural],
                    "operations": ["DELETE"],
                    "scope": "*",
                }
                for group, plural in resources
            ],
        },
        "matchConditions": [{"name": "guarded", "expression": is_guarded}],
        "validations": [
            {
                # The namespace controller ends a deletion that has begun with a DELETE of its own.
                "expression": f"has(oldObject.metadata.deletionTimestamp) || {_annotation(ALLOW_DELETION)} == 'true'",
                "reason": "Forbidden",
                "message": "it is kept, because every object in it would be deleted too; "
                f"if you want that, run the operator's `uninstall`, or annotate it with {ALLOW_DELETION}=true",
            }
        ],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    metadata = {"name": name, "annotations": _KEEP, "finalizers": [FINALIZER]}
    return [
        {"apiVersion": f"{_GROUP}/v1", "kind": kind, "metadata": metadata, "spec": spec}
        for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding))
    ]


def is_guard(manifest: Object) -> bool:
    return FINALIZER in manifest["metadata"].get("finalizers", ())


def _annotation(name: str) -> str:
    return f"oldObject.metadata.?annotations[?'{name}'].orValue('')"
