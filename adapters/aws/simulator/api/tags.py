"""CreateTags, DeleteTags, and the rules for tags wherever they are given."""

from collections.abc import Collection

from adapters.aws.simulator.api.call import Call, request_tags
from adapters.aws.simulator.model.resources import KIND_BY_PREFIX, Resource, Tags
from adapters.aws.simulator.protocol.errors import Ec2Error, invalid_value
from adapters.aws.simulator.protocol.wire import Document


def create_tags(call: Call) -> Document:
    now, given = call.region.now, call.request["Tags"]
    changed = {resource: {**resource.tags.at(now), **_as_dict(given)} for resource in _targets(call)}
    _check(given)
    for tags in changed.values():
        _check_count(len(tags))
    call.end_dry_run()
    for resource, tags in changed.items():
        resource.tags.set(now, tags)
    return {}


def delete_tags(call: Call) -> Document:
    now, given = call.region.now, call.request.get("Tags", [])
    resources = _targets(call)
    _check(given)
    call.end_dry_run()

    def is_deleted(key: str, value: str) -> bool:
        return not given or any(tag["Key"] == key and tag.get("Value", value) == value for tag in given)

    for resource in resources:
        resource.tags.set(
            now, {key: value for key, value in resource.tags.at(now).items() if not is_deleted(key, value)}
        )
    return {}


def specified_tags(request: Document) -> dict[str, Tags]:
    """The tags that a create asks for, by resource type."""
    return {
        specification.get("ResourceType", ""): _as_dict(specification.get("Tags", []))
        for specification in request.get("TagSpecifications", ())
    }


def check_specifications(request: Document, kinds: Collection[str]) -> None:
    seen = set()
    for specification in request.get("TagSpecifications", ()):
        kind, tags = specification.get("ResourceType", ""), specification.get("Tags")
        if kind not in kinds:
            raise Ec2Error("InvalidParameterValue", f"'{kind}' is not a valid taggable resource type for this call.")
        if kind in seen:
            raise Ec2Error("InvalidParameterValue", f"The resource type '{kind}' may be specified only once.")
        if not tags:
            raise Ec2Error("InvalidParameterValue", "Tag specification must have at least one tag.")
        seen.add(kind)
        _check(tags)
        _check_count(len(tags))


def _targets(call: Call) -> list[Resource]:
    ids = call.request["Resources"]
    kinds = {each: KIND_BY_PREFIX.get(each.partition("-")[0]) for each in ids}
    context = request_tags(_as_dict(call.request.get("Tags", [])))
    named = []
    for resource_id, kind in kinds.items():
        if kind is None:
            raise Ec2Error("InvalidID", f"The ID '{resource_id}' is not valid")
        call.authorize_existing(kind, resource_id, context)
        named.append((kind, resource_id))
    call.end_dry_run_if_unvalidated()
    if len(ids) > 1000:
        raise invalid_value("ResourceId", f"{len(ids)} ids", "At most 1000 are allowed.")
    return [call.region.find(kind, resource_id, call.region.write_horizon) for kind, resource_id in named]


def _as_dict(tags: list[Tags]) -> Tags:
    return {tag.get("Key", ""): tag.get("Value", "") for tag in tags}


def _check(tags: list[Tags]) -> None:
    seen = set()
    for tag in tags:
        key, value = tag.get("Key", ""), tag.get("Value", "")
        if not 1 <= len(key) <= 127:
            raise invalid_value("key", key, "A tag key has 1 to 127 characters.")
        if key.lower().startswith("aws:"):
            raise invalid_value("key", key, "Tag keys starting with 'aws:' are reserved for internal use.")
        if len(value) > 256:
            raise invalid_value("value", value, "A tag value has at most 256 characters.")
        if key in seen:
            raise Ec2Error("InvalidParameterValue", f"Duplicate tag key '{key}' specified.")
        seen.add(key)


def _check_count(count: int) -> None:
    if count > 50:
        raise Ec2Error("TagLimitExceeded", "The maximum number of Tags for a resource has been reached.")
