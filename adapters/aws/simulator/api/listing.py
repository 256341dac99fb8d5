"""What the Describe calls share: ids, filters and pages, over the account as lagging reads see it."""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from adapters.aws.simulator.api.call import Call
from adapters.aws.simulator.model.resources import Resource
from adapters.aws.simulator.protocol.errors import Ec2Error, invalid_combination, invalid_value
from adapters.aws.simulator.protocol.wire import Document, matches

T = TypeVar("T")
R = TypeVar("R", bound=Resource)

Field = Callable[[T, float], str | Sequence[str] | None]
"""What a filter compares its values with, for an item at a time."""


@dataclass(frozen=True)
class Listing(Generic[R]):
    """How one kind is described. `ids` and `filters` name members of the request."""

    kind: type[R]
    ids: str
    fields: Mapping[str, Field[R]]
    filters: str = "Filters"
    max_results: int = 1000
    filters_by_tag_value: bool = True

    def reply(self, call: Call, member: str, describe: Callable[[R], Document]) -> Document:
        """One page of the response. Every kind has `Tags`, so `describe` leaves those out."""
        found, token = self.page(call)
        items = [describe(each) | {"Tags": each.tag_list(call.region.horizon)} for each in found]
        return {"NextToken": token, member: items}

    def page(self, call: Call) -> tuple[list[R], str | None]:
        """The matches to return, and the NextToken."""
        region, request = call.region, call.request
        passes = matcher(call, self._field, self.filters)
        if ids := request.get(self.ids):
            if "MaxResults" in request:
                raise invalid_combination(f"The parameter {self.ids} cannot be used with MaxResults")
            named = [region.find(self.kind, each, region.horizon) for each in dict.fromkeys(ids)]
            return list(filter(passes, named)), None
        everything, visible = region.every(self.kind), region.is_visible
        return page(call, everything, lambda each: visible(each, region.horizon) and passes(each), self.max_results)

    def _field(self, name: str) -> Field[R] | None:
        if name == "tag-key":
            return lambda resource, at: list(resource.tags.at(at))
        if name.startswith("tag:") and self.filters_by_tag_value:
            return lambda resource, at: resource.tags.at(at).get(name.removeprefix("tag:"))
        return self.fields.get(name)


def matcher(call: Call, fields: Callable[[str], Field[T] | None], member: str = "Filters") -> Callable[[T], bool]:
    """Filters are ANDed, and the values of each are ORed."""
    filters = call.request.get(member, ())
    if sum(len(each.get("Values", ())) for each in filters) > 200:
        raise Ec2Error("FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200")
    tests = []
    for each in filters:
        name, values = each.get("Name", ""), each.get("Values")
        field = fields(name)
        if field is None:
            raise Ec2Error("InvalidParameterValue", f"The filter '{name}' is invalid")
        if not values:
            raise Ec2Error("InvalidParameterValue", f"The filter '{name}' has no values")
        patterns = [value for value in values if re.search(r"[*?\\]", value)]
        tests.append((field, set(values) - set(patterns), patterns))

    def passes(item: T) -> bool:
        for field, literals, patterns in tests:
            found = field(item, call.region.horizon)
            texts = [found] if isinstance(found, str) else found or ()
            if literals.isdisjoint(texts) and not any(
                matches(pattern, text, escapes=True) for pattern in patterns for text in texts
            ):
                return False
        return True

    return passes


def page(call: Call, items: Sequence[T], passes: Callable[[T], bool], max_results: int) -> tuple[list[T], str | None]:
    """A NextToken is a position in `items`, which only grows, so a change between pages repeats or skips nothing."""
    switches, asked = call.region.switches, call.request.get("MaxResults")
    if asked is not None and not 5 <= asked <= max_results:
        raise invalid_value("maxResults", asked, f"Expecting a value from 5 to {max_results}.")
    start, after_empty = _position(call)
    if switches.empty_pages and not after_empty:
        return [], _token(call, start, after_empty=True)
    size = min(asked or len(items), switches.page_size or len(items))
    found: list[T] = []
    for index in range(start, len(items)):
        if passes(items[index]):
            if len(found) == size:
                return found, _token(call, index, after_empty=False)
            found.append(items[index])
    return found, None


def _token(call: Call, index: int, *, after_empty: bool) -> str:
    return base64.b64encode(f"{call.action} {index} {after_empty:d}".encode()).decode()


def _position(call: Call) -> tuple[int, bool]:
    token = call.request.get("NextToken")
    if not token:
        return 0, False
    try:
        parts = re.fullmatch(rf"{call.action} ([0-9]+) ([01])", base64.b64decode(token, validate=True).decode())
    except ValueError:
        parts = None
    if parts is None:
        raise Ec2Error("InvalidPaginationToken", f"The pagination token '{token}' is not valid")
    return int(parts[1]), parts[2] == "1"
