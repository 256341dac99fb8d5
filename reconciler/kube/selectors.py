"""Label selectors, for telling whether an object that we have just written or read still belongs in a cache."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

_WORD = r"[^\s,()!=<>]"
_REQUIREMENT = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_WORD}+)|(?P<key>{_WORD}+)"
    rf"(?:\s*(?P<sign>==|=|!=|<|>)\s*(?P<value>{_WORD}*)|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?)"
    r"\s*(?:,(?=\s*\S)|$)"
)


class _Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("<", ">"):
            if value is None or not value.isdecimal():
                return False
            return int(value) < int(self.values[0]) if self.operator == "<" else int(value) > int(self.values[0])
        found = value in self.values if self.values else value is not None
        return found == (self.operator == "in")


class Selector(tuple[_Requirement, ...]):
    """Two spellings of the same requirements, such as `a=b,c` and `c, a in (b)`, are equal."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Checks the grammar, and leaves the spelling of keys and values to the server."""
        requirements, position = set(), 0
        while text[position:].strip():
            match = _REQUIREMENT.match(text, position)
            if not match or (match["sign"] in ("<", ">") and not match["value"].isdecimal()):
                raise ValueError(f"{text!r} is not a label selector such as shard=a, or 'tier in (gold,silver)'")
            position = match.end()
            if match["absent"]:
                requirements.add(_Requirement(match["absent"], "notin"))
            elif match["set"]:
                values = sorted({value.strip() for value in match["values"].split(",")})
                requirements.add(_Requirement(match["key"], match["set"], tuple(values)))
            elif match["sign"]:
                operator = {"=": "in", "==": "in", "!=": "notin"}.get(match["sign"], match["sign"])
                requirements.add(_Requirement(match["key"], operator, (match["value"],)))
            else:
                requirements.add(_Requirement(match["key"], "in"))
        return cls(sorted(requirements))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.holds(labels) for requirement in self)

    def excludes(self, other: "Selector") -> bool:
        """Whether no object can match both."""
        both = (*self, *other)
        for key in {each.key for each in both}:
            on_key = [each for each in both if each.key == key]
            named = {value for each in on_key for value in each.values}
            beside = {str(int(value) + step) for value in named if value.isdecimal() for step in (-1, 1)}
            # No requirement can name a value with a space in it, so that one stands for all that are not named.
            candidates = [{}, *({key: value} for value in (*named, *beside, " "))]
            if not any(all(each.holds(labels) for each in on_key) for labels in candidates):
                return True
        return False

    def as_label_selector(self) -> dict[str, object]:
        """The form that objects hold. It has no `<` or `>`, so it may match more."""
        operators = {
            ("in", True): "In",
            ("notin", True): "NotIn",
            ("in", False): "Exists",
            ("notin", False): "DoesNotExist",
        }
        expressions = [
            {"key": each.key, "operator": operator, **({"values": list(each.values)} if each.values else {})}
            for each in self
            if (operator := operators.get((each.operator, bool(each.values))))
        ]
        return {"matchExpressions": expressions} if expressions else {}

    @property
    def canonical(self) -> str:
        """The same for equal selectors. Labels and Lease names hold digests of it, so it is a stored format."""
        return ";".join(" ".join((each.key, each.operator, *each.values)) for each in self)
