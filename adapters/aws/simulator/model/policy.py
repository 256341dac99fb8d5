"""An IAM identity policy: nothing is allowed unless a statement allows it and none denies it.

Features that the simulator cannot evaluate are refused when the policy is read. Ignoring them would let a test pass
with a policy that AWS treats differently.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from adapters.aws.simulator.protocol.wire import matches

Context = Mapping[str, Sequence[str]]
"""The values of the condition keys that a request has."""

_OPERATOR = re.compile(
    r"(?:(ForAllValues|ForAnyValue):)?(StringEquals|StringNotEquals|StringLike|StringNotLike|Bool)(IfExists)?|Null"
)
_KEY = re.compile(
    r"(aws:RequestTag|aws:ResourceTag|ec2:ResourceTag)/[^*?]+|aws:TagKeys|aws:RequestedRegion"
    r"|ec2:(CreateAction|Encrypted|InstanceType|MetadataHttpTokens)|iam:PassedToService|sts:ExternalId"
    r"|kms:(ViaService|GrantIsForAWSResource)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Condition:
    quantifier: str | None
    operator: str
    if_exists: bool
    key: str
    values: list[str]

    def holds(self, context: Context) -> bool:
        found = context.get(self.key, ())
        if self.operator == "Null":
            return ("false" if found else "true") in self.values
        if self.quantifier == "ForAllValues":
            return all(map(self._accepts, found))
        if not found:
            return self.if_exists or (self.quantifier is None and "Not" in self.operator)
        return any(map(self._accepts, found))

    def _accepts(self, found: str) -> bool:
        if self.operator.endswith("Like"):
            hit = any(matches(value, found) for value in self.values)
        else:
            hit = found in self.values
        return hit != ("Not" in self.operator)


@dataclass(frozen=True)
class _Statement:
    effect: str
    actions: list[str]
    resources: list[str]
    conditions: list[_Condition]

    def applies(self, action: str, resource: str, context: Context) -> bool:
        return (
            any(matches(pattern, action) for pattern in self.actions)
            and any(matches(pattern, resource) for pattern in self.resources)
            and all(condition.holds(context) for condition in self.conditions)
        )


class Policy:
    """Raises ValueError for a document that is malformed or uses something unsupported."""

    def __init__(self, source: Mapping[str, Any] | str) -> None:
        document = _object(json.loads(source) if isinstance(source, str) else source, "the document")
        _check_keys(document, required={"Version", "Statement"}, optional={"Id"})
        if document["Version"] != "2012-10-17":
            raise ValueError(f"policy: Version {document['Version']!r} is not supported; use 2012-10-17")
        self._statements = [_statement(_object(each, "a statement")) for each in _listed(document["Statement"])]

    def decide(self, action: str, resource: str, context: Context) -> Literal["allowed", "denied", "not allowed"]:
        # Actions and condition keys ignore case; resources and values do not.
        context = {key.lower(): values for key, values in context.items()}
        effects = {each.effect for each in self._statements if each.applies(action.lower(), resource, context)}
        if "Deny" in effects:
            return "denied"
        return "allowed" if effects else "not allowed"

    def never_allows(self, action: str) -> bool:
        """Whether the action is refused on every resource, whatever its tags."""
        named = [each for each in self._statements if any(matches(pattern, action.lower()) for pattern in each.actions)]
        denied = any(each.effect == "Deny" and "*" in each.resources and not each.conditions for each in named)
        return denied or all(each.effect == "Deny" for each in named)


def _statement(source: Mapping[str, Any]) -> _Statement:
    _check_keys(source, required={"Effect", "Action", "Resource"}, optional={"Sid", "Condition"})
    if source["Effect"] not in ("Allow", "Deny"):
        raise ValueError(f"policy: Effect is {source['Effect']!r}; use Allow or Deny")
    actions, resources = _texts(source["Action"]), _texts(source["Resource"])
    for action in actions:
        if not re.fullmatch(r"\*|[\w-]+:[\w*?]+", action):
            raise ValueError(f"policy: Action {action!r} is not of the form service:Name")
    for resource in resources:
        if resource != "*" and not resource.startswith("arn:"):
            raise ValueError(f"policy: Resource {resource!r} is neither an ARN nor *")
    conditions = [
        _condition(operator, key, values)
        for operator, tests in _object(source.get("Condition", {}), "Condition").items()
        for key, values in _object(tests, operator).items()
    ]
    return _Statement(source["Effect"], [action.lower() for action in actions], resources, conditions)


def _condition(name: str, key: str, source: object) -> _Condition:
    parts = _OPERATOR.fullmatch(name)
    if parts is None:
        raise ValueError(f"policy: the condition operator {name} is not supported")
    if not _KEY.fullmatch(key):
        raise ValueError(f"policy: the condition key {key} is not supported")
    quantifier, operator, values = parts[1], parts[2] or "Null", _texts(source)
    if key.lower() == "aws:tagkeys" and operator != "Null" and not quantifier:
        raise ValueError(f"policy: {key} has several values, so {name} needs ForAllValues: or ForAnyValue:")
    if operator in ("Bool", "Null"):
        values = [value.lower() for value in values]
        if not set(values) <= {"true", "false"}:
            raise ValueError(f"policy: {name} on {key} takes true or false, not {source!r}")
    return _Condition(quantifier, operator, bool(parts[3]), key.lower(), values)


def _check_keys(source: Mapping[str, Any], *, required: set[str], optional: set[str]) -> None:
    if unknown := source.keys() - required - optional:
        raise ValueError(f"policy: {', '.join(sorted(unknown))} is not supported")
    if absent := required - source.keys():
        raise ValueError(f"policy: {', '.join(sorted(absent))} is missing")


def _object(source: object, what: str) -> Mapping[str, Any]:
    if not isinstance(source, Mapping):
        raise ValueError(f"policy: {what} must be an object, not {source!r}")
    return source


def _listed(source: object) -> list[object]:
    return source if isinstance(source, list) else [source]


def _texts(source: object) -> list[str]:
    texts = []
    for item in _listed(source):
        if not isinstance(item, str | bool):
            raise ValueError(f"policy: {item!r} must be a string")
        if "${" in str(item):
            raise ValueError(f"policy: the variable in {item!r} is not supported")
        texts.append(item if isinstance(item, str) else str(item).lower())
    if not texts:
        raise ValueError("policy: a list of values is empty")
    return texts
