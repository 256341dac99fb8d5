"""Looking up a pool's instance type, AMI, subnets, security groups and hosts, and checking that they fit it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from adapters.aws import tags
from adapters.aws.ec2.client import Ec2, Filters
from adapters.aws.ec2.errors import Ec2Error, ErrorKind
from adapters.aws.spec import AMI_ID, PATH, AwsPlatform, Reference
from adapters.aws.state import Host, ParameterValue, Pool, ResolvedRefs, Subnet
from reconciler import Object

_MAX_USER_DATA = 16 * 1024
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "arm64"}
# The families with nested virtualization, for when EC2 cannot be asked. EC2's own answer covers more families.
_KNOWN_TO_NEST = {f"{family}{variant}" for family in ("c8i", "m8i", "r8i") for variant in ("", "-flex")}


class LookupResult(NamedTuple):
    refs: ResolvedRefs | None
    """None if the subnets are not all known."""
    errors: list[str]


async def look_up(ec2: Ec2, pool: Pool) -> LookupResult:
    """Look up everything but supplied hosts, which change too often to cache. Raises `Ec2Error` if a call fails."""
    aws = pool.aws
    assert aws.ami
    errors = type_errors(aws, pool.arch, await describe_type(ec2, aws.instance_type))
    if len(pool.user_data) > _MAX_USER_DATA:
        errors.append(f"spec.userDataSecretRef: the data is {len(pool.user_data)} bytes, and EC2 takes 16 KiB; gzip it")
    image = next(iter(await or_nothing(ec2.image(aws.ami))), {})
    errors += _image_errors(pool, image)

    matches, unmatched = await _resolve(ec2.subnets, aws.subnets, "subnets", "subnet-id", {})
    subnets = [each for _, each in matches]
    vpcs = sorted({each["VpcId"] for each in subnets})
    groups: list[tuple[int, Object]] = []
    if len(vpcs) > 1:
        errors.append(f"{PATH}.subnets: they are in different VPCs ({', '.join(vpcs)}); choose subnets of one")
    elif vpcs:
        groups, missing = await _resolve(
            ec2.security_groups, aws.security_groups, "securityGroups", "group-id", {"vpc-id": vpcs}
        )
        errors += (f"{problem} in {vpcs[0]}, the subnets' VPC" for problem in missing)
    volumes = {
        each["DeviceName"]: each["Ebs"]
        for each in image.get("BlockDeviceMappings", ())
        if "Ebs" in each and each["DeviceName"] != image.get("RootDeviceName")
    }
    refs = ResolvedRefs(
        subnets=list(dict.fromkeys(Subnet(each["SubnetId"], each["AvailabilityZone"]) for each in subnets)),
        matches=[(index, each["SubnetId"]) for index, each in matches],
        security_groups=sorted({each["GroupId"] for _, each in groups}),
        image_devices=list(volumes),
        lasting_devices=[device for device, ebs in volumes.items() if not ebs.get("DeleteOnTermination")],
        root_device=image.get("RootDeviceName", "") if image.get("RootDeviceType", "ebs") == "ebs" else "",
        platform=image.get("PlatformDetails", ""),
        zones_by_id={each.get("AvailabilityZoneId", ""): each["AvailabilityZone"] for each in subnets},
    )
    return LookupResult(None if unmatched else refs, [*errors, *unmatched])


async def read_parameter(ec2: Ec2, name: str) -> ParameterValue:
    """Raises `Ec2Error` if SSM does not answer, or denies the call."""
    try:
        value = await ec2.parameter(name)
    except Ec2Error as error:
        if error.code not in ("ParameterNotFound", "ParameterVersionNotFound"):
            raise
        return ParameterValue("", f"{PATH}.amiParameter: there is no {name} in this account and region")
    if re.fullmatch(AMI_ID, value):
        return ParameterValue(value)
    # Whoever names the parameter reads status, and may have no right to the value.
    return ParameterValue("", f"{PATH}.amiParameter: the value of {name} is not an AMI's id in plain text")


async def with_supplied_hosts(ec2: Ec2, pool: Pool, lookup: LookupResult, cluster: str) -> LookupResult:
    """Add the user's hosts. Their free capacity is read again for every plan."""
    ids, refs = pool.aws.supplied_hosts, lookup.refs
    if not ids or refs is None:
        return lookup
    described = await or_nothing(ec2.hosts_by_id(ids))
    if not described and len(ids) > 1:
        # One unknown id fails the whole call.
        described = [host for id in ids for host in await or_nothing(ec2.hosts_by_id([id]))]
    hosts = {host.id: host for host in map(Host.parse, described)}
    # A host that has failed is no reason to stop launching on the others.
    passed_over = {id for id, host in hosts.items() if not host.usable} if any(h.usable for h in hosts.values()) else ()
    errors = [
        f"{PATH}.hostPlacement.dedicatedHost[{index}]: {id} {problem}"
        for index, id in enumerate(ids)
        if id not in passed_over and (problem := _host_error(hosts.get(id), pool, refs, cluster))
    ]
    supplied = [hosts[id] for id in ids if id in hosts]
    return LookupResult(replace(refs, supplied_hosts=supplied), [*lookup.errors, *errors])


def _host_error(host: Host | None, pool: Pool, refs: ResolvedRefs, cluster: str) -> str:
    if host is None:
        return "does not exist in this account and region"
    if not host.usable:
        return f"is {host.state}, and cannot take instances"
    if host.tags.get(tags.CLUSTER, cluster) != cluster:
        return f"belongs to another cluster, {host.tags[tags.CLUSTER]}"
    if tags.OWNER in host.tags:
        return f"was allocated for {host.tags[tags.OWNER]}, which will release it; supply a host of your own"
    if not host.fits(pool.aws.instance_type):
        return f"runs {host.supports}, not {pool.aws.instance_type}"
    if all(subnet.zone != host.zone for subnet in refs.subnets):
        return f"is in {host.zone}, where the pool has no subnet; add one"
    return ""


def _image_errors(pool: Pool, image: Object) -> list[str]:
    ami, volume = pool.aws.ami, pool.aws.root_volume
    field = f"{PATH}.amiParameter" if pool.aws.ami_parameter else f"{PATH}.ami"
    if not image:
        return [f"{field}: {ami} does not exist in this region, is deregistered, or is not shared with this account"]
    if image.get("State", "available") != "available":
        return [f"{field}: {ami} is {image['State']}"]
    if not image.get("Architecture", "").startswith(_ARCHITECTURES[pool.arch]):
        return [f"{field}: {ami} is for {image.get('Architecture')}, and spec.arch is {pool.arch}"]
    root_device = image.get("RootDeviceName", "")
    if any(_drive(each.device_name) == _drive(root_device) for each in pool.aws.data_volumes):
        return [f"{PATH}.dataVolumes: {root_device} is the root device of {ami}; use rootVolume, or another name"]
    root = (each for each in image.get("BlockDeviceMappings", ()) if each["DeviceName"] == root_device)
    least = max((each.get("Ebs", {}).get("VolumeSize", 0) for each in root), default=0)
    if volume and volume.size and volume.size < least:
        return [f"{PATH}.rootVolume.size: {ami} needs at least {least} GiB"]
    return []


def _drive(device: str) -> str:
    """/dev/sda1, /dev/xvda and sda are one drive."""
    return re.sub(r"^(/dev/)?(sd|xvd)|[0-9]+$", "", device)


async def _resolve(
    describe: Callable[[Filters], Awaitable[list[Object]]],
    references: Sequence[Reference],
    field: str,
    id_filter: str,
    within: Filters,
) -> tuple[list[tuple[int, Object]], list[str]]:
    """What each reference matches, with the reference's position, and why any matches nothing."""
    found: list[tuple[int, Object]] = []
    errors = []
    for index, reference in enumerate(references):
        by_filter = {each.name: each.values for each in reference.filters or ()}
        filters = {id_filter: [reference.id]} if reference.id else by_filter
        try:
            matches = await describe({**within, **filters})
        except Ec2Error as error:
            if error.kind not in (ErrorKind.INVALID, ErrorKind.NOT_FOUND):
                raise
            errors.append(f"{PATH}.{field}[{index}]: {error}")
            continue
        found += ((index, each) for each in sorted(matches, key=lambda each: each.get("SubnetId", "")))
        if not matches:
            problem = f"there is no {reference.id}" if reference.id else "nothing matches the filters"
            errors.append(f"{PATH}.{field}[{index}]: {problem}")
    return found, errors


async def or_nothing(lookup: Awaitable[list[Object]]) -> list[Object]:
    try:
        return await lookup
    except Ec2Error as error:
        if error.kind in (ErrorKind.INVALID, ErrorKind.NOT_FOUND):
            return []
        raise


async def describe_type(ec2: Ec2, name: str) -> Object | None:
    return next(iter(await or_nothing(ec2.instance_type(name))), None)


def type_errors(aws: AwsPlatform, arch: str, described: Object | None) -> list[str]:
    name = aws.instance_type
    if described is None:
        return [f"{PATH}.instanceType: there is no {name} in this region"]
    processor, errors = described.get("ProcessorInfo", {}), []
    supported = processor.get("SupportedArchitectures", [])
    if not any(each.startswith(_ARCHITECTURES[arch]) for each in supported):
        errors.append(f"spec.arch: {name} is {' or '.join(supported)}, not {arch}; change one of the two")
    if aws.host_placement and not described.get("DedicatedHostsSupported"):
        errors.append(
            f"{PATH}.instanceType: {name} cannot run on Dedicated Hosts; choose another, or remove hostPlacement"
        )
    if aws.nested_virtualization == "enabled" and "nested-virtualization" not in processor.get("SupportedFeatures", ()):
        errors.append(_cannot_nest(name))
    return errors


def offline_type_errors(aws: AwsPlatform) -> list[str]:
    family, _, size = aws.instance_type.partition(".")
    can_nest = family in _KNOWN_TO_NEST and not size.startswith("metal")
    return [_cannot_nest(aws.instance_type)] if aws.nested_virtualization == "enabled" and not can_nest else []


def _cannot_nest(name: str) -> str:
    return f"{PATH}.instanceType: {name} does not support nested virtualization; choose a type such as m8i.large"
