"""Who may have a NodePool use what. The API server asks its authorizer about the requester, with no webhook.

The operator launches with its own rights, so without this a pool's editor would have them too. Only what a request adds
is judged, so a stored pool can be scaled, edited and deleted as before. An edit that changes who controls the machines
adds everything that the machines get.
"""

from controllers.nodepool.api import NodePool
from reconciler import Object

_ADMISSION = "admissionregistration.k8s.io/v1"
_GROUP = NodePool.definition.kind.name.group

_PROFILE = "spec.platform.aws.instanceProfile"
_ACCOUNT = "spec.platform.aws.account"
_AMI_REVISION = "spec.platform.aws.amiRevision"
_FOLLOW = "spec.platform.aws.followAmiParameter"
_USER_DATA = "spec.userDataSecretRef"
_KUBECONFIG = "spec.nodeRegistration.kubeconfigSecretRef"
_HOP_LIMIT = "spec.platform.aws.metadataOptions.hopLimit"

# Kubernetes' NodeRestriction lets no kubelet give itself these, so schedulers and policies trust them.
_RESERVED = "^([^/]*[.])?(kubernetes|k8s)[.]io/"
_HARMLESS = "^(([^/]*[.])?(kubelet|node)[.]kubernetes[.]io/|node-role[.]kubernetes[.]io/worker$)"
# One expression may ask the authorizer only twice, so each label has a validation of its own.
_MOST_LABELS = 8


def admission_policy(namespace: str) -> list[Object]:
    kind = NodePool.definition.kind
    rule = {"apiGroups": [_GROUP], "apiVersions": [kind.name.version], "resources": [kind.plural]}
    policy = {
        "failurePolicy": "Fail",
        # With the defaults left out, the server would count every apply as a change.
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            # The scale subresource changes only how many machines there are, and so grants nothing.
            "resourceRules": [rule | {"operations": ["CREATE", "UPDATE"], "scope": "*"}],
        },
        "variables": [{"name": name, "expression": expression} for name, expression in _variables().items()],
        "validations": [
            _profile(),
            _secret(_USER_DATA, "variables.newControl"),
            _secret(_KUBECONFIG, "variables.newCluster"),
            *_labels(),
        ],
    }
    name = "reconciler-nodepool-rights"
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        {"apiVersion": _ADMISSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding))
    ]


def _variables() -> dict[str, str]:
    # Pods that can reach the metadata service read the user data and the profile's credentials.
    reaches_further = f"{_field(_HOP_LIMIT, '1')} > {_field(_HOP_LIMIT, '1', 'oldObject')}"
    image = "spec.platform.aws.ami", "spec.platform.aws.amiParameter"
    # The same AMI id or parameter name can stand for another image in another account.
    what_runs = _changed(*image, _ACCOUNT, f"{_USER_DATA}.name", f"{_USER_DATA}.key")
    what_runs += f" || {_field(_AMI_REVISION, '0')} != {_field(_AMI_REVISION, '0', 'oldObject')}"
    what_runs += f" || ({_field(_FOLLOW, 'false')} && !{_field(_FOLLOW, 'false', 'oldObject')})"
    labels, old_labels = (_field("spec.nodeLabels", "{}", each) for each in ("object", "oldObject"))
    is_added = f"!(key in {old_labels}) || {old_labels}[key] != {labels}[key]"
    return {
        "newControl": f"oldObject == null || {what_runs} || {reaches_further}",
        "newCluster": f"oldObject == null || {_changed(f'{_KUBECONFIG}.name', f'{_KUBECONFIG}.key')}",
        # An ARN ends with the name, which is unique in the account whatever the path.
        "profileParts": f"{_field(_PROFILE)}.split('/')",
        "profile": "variables.profileParts[size(variables.profileParts) - 1]",
        "labels": f"{labels}.filter(key, key.matches('{_RESERVED}') && !key.matches('{_HARMLESS}')"
        f" && (variables.newControl || variables.newCluster || {is_added}))",
        # The pools that the operator makes are those that an administrator has described in a Blueprint.
        "isOperator": f"{_ask('controlplanes')}.subresource('status').check('patch').allowed()",
        "anyLabel": f"{_ask('nodelabels')}.check('use').allowed()",
    }


def _profile() -> Object:
    unused = f"{_field(_PROFILE)} == '' || !(variables.newControl || {_changed(_PROFILE)})"
    # A grant names a profile of the operator's own account. An AWSAccount lists its own, and the operator checks those.
    unused += f" || {_field(_ACCOUNT)} != ''"
    granted = f"{_ask('instanceprofiles')}.name(variables.profile).check('use').allowed()"
    return _validation(
        f"{unused} || {granted} || variables.isOperator",
        f"'{_PROFILE}: to choose what runs under ' + variables.profile + ', you need the verb use on "
        f"instanceprofiles.{_GROUP} of that name in this namespace'",
    )


def _secret(path: str, is_new: str) -> Object:
    name = _field(f"{path}.name")
    return _validation(
        f"{name} == '' || !{is_new} || {_ask('secrets', '')}.name({name}).check('get').allowed()",
        f"'{path}: to put the Secret ' + {name} + ' to a new use, you need the verb get on it'",
    )


def _labels() -> list[Object]:
    def unless_free(count: int) -> str:
        return f"size(variables.labels) <= {count} || variables.anyLabel || variables.isOperator"

    grant = f"the verb use on nodelabels.{_GROUP}"
    validations = [
        _validation(
            unless_free(_MOST_LABELS),
            f"'spec.nodeLabels: to set over {_MOST_LABELS} reserved labels, you need {grant} of every name'",
        )
    ]
    for rank in range(_MOST_LABELS):
        # By rank, since the keys of a map come in another order each time.
        key = f"variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == {rank})[0]"
        validations.append(
            _validation(
                f"{unless_free(rank)} || {_ask('nodelabels')}.name({key}).check('use').allowed()",
                f"'spec.nodeLabels: to put ' + {key} + ' on Nodes, you need {grant} of that name in this namespace'",
            )
        )
    return validations


def _validation(expression: str, message: str) -> Object:
    return {"expression": expression, "messageExpression": message, "reason": "Forbidden"}


def _ask(resource: str, group: str = _GROUP) -> str:
    return f"authorizer.group('{group}').resource('{resource}').namespace(request.namespace)"


def _field(path: str, default: str = "''", of: str = "object") -> str:
    return f"{of}.?{path.replace('.', '.?')}.orValue({default})"


def _changed(*paths: str) -> str:
    return " || ".join(f"{_field(path)} != {_field(path, of='oldObject')}" for path in paths)
