"""Kubernetes' label selector, as a field of a spec."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from reconciler import Model


class LabelRequirement(Model):
    """A condition on one label."""

    key: str
    """The label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How it relates to the values."""
    values: list[str] = Field(default_factory=list)
    """For In and NotIn."""

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.operator in ("In", "NotIn") else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Model):
    """Every part must hold."""

    match_labels: dict[str, str] = Field(default_factory=dict)
    """Labels and their values."""
    match_expressions: list[LabelRequirement] = Field(default_factory=list)
    """Further conditions."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(r.holds(labels) for r in self.match_expressions)
