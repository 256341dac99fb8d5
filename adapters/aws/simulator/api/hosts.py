"""AllocateHosts, ReleaseHosts and DescribeHosts."""

from adapters.aws.simulator.api.call import Call
from adapters.aws.simulator.api.listing import Listing
from adapters.aws.simulator.api.supply import check_host_supply
from adapters.aws.simulator.api.tags import check_specifications, specified_tags
from adapters.aws.simulator.model.catalogue import FAMILIES, TYPES
from adapters.aws.simulator.model.region import Region
from adapters.aws.simulator.model.resources import Host, Tags, Timeline
from adapters.aws.simulator.model.tokens import check_token
from adapters.aws.simulator.protocol.errors import Ec2Error, invalid_combination, invalid_value, missing
from adapters.aws.simulator.protocol.wire import Document, timestamp

_LISTING = Listing(
    Host,
    "HostIds",
    {
        "auto-placement": lambda host, _: host.auto_placement,
        "availability-zone": lambda host, _: host.zone,
        "client-token": lambda host, _: host.request.get("ClientToken"),
        "host-reservation-id": lambda host, _: None,
        "instance-type": lambda host, _: host.type.name if host.type else None,
        "state": lambda host, at: host.state.at(at),
    },
    filters="Filter",
    max_results=500,
    filters_by_tag_value=False,
)


def allocate_hosts(call: Call) -> Document:
    region, request, switches, now = call.region, call.request, call.region.switches, call.region.now
    tags = specified_tags(request).get(Host.kind, {})
    call.authorize_new(Host, tags, {"ec2:InstanceType": [request["InstanceType"]]} if "InstanceType" in request else {})
    name = validate_allocation(region, request)

    zone = request["AvailabilityZone"]
    scope = zone if switches.host_token_scope == "zone" else region.name
    if switches.host_token_lifetime is not None:
        region.host_tokens.forget(now - switches.host_token_lifetime)
    hosts = region.host_tokens.created(request, scope)
    if not hosts or (switches.replay_after_release == "new" and all(host.ended(now) for host in hosts)):
        use = region.host_tokens.use(request, scope, now, keep_refused=switches.refusal_keeps_token)
        call.inject_failures("supply", zone)
        check_host_supply(region, zone, name, request["Quantity"])
        hosts = use.created = [create_host(region, request, tags, now, "pending") for _ in range(request["Quantity"])]
        for host in hosts:
            host.state.set(now + switches.host_pending_seconds, "available")
    return {"HostIds": [host.id for host in hosts]}


def validate_allocation(region: Region, request: Document) -> str:
    """Return the instance type or family that is asked for."""
    for member in ("AvailabilityZone", "Quantity"):
        if member not in request:
            raise missing(member)
    if request["AvailabilityZone"] not in region.zones:
        raise invalid_value("availabilityZone", request["AvailabilityZone"])
    if not 1 <= request["Quantity"] <= 100:
        raise invalid_value("quantity", request["Quantity"], "Expecting a value from 1 to 100.")
    check_token(request)
    check_specifications(request, (Host.kind,))
    if "InstanceType" in request and "InstanceFamily" in request:
        raise invalid_combination("Specify InstanceType or InstanceFamily, not both.")
    name: str | None = request.get("InstanceType", request.get("InstanceFamily"))
    if name is None:
        raise missing("InstanceType or InstanceFamily")
    if name not in (TYPES if "InstanceType" in request else FAMILIES):
        raise invalid_value("instanceType" if "InstanceType" in request else "instanceFamily", name)
    if not FAMILIES[name.partition(".")[0]].host_vcpus:
        raise Ec2Error("UnsupportedHostConfiguration", f"The requested configuration, {name}, is not supported.")
    return name


def create_host(region: Region, request: Document, tags: Tags, visible: float, state: str) -> Host:
    instance_type = TYPES.get(request.get("InstanceType", ""))
    family = instance_type.family if instance_type else FAMILIES[request["InstanceFamily"]]
    vcpus = family.host_vcpus
    if instance_type and instance_type.name in region.switches.host_slots:
        vcpus = instance_type.vcpus * region.switches.host_slots[instance_type.name]
    host = Host(
        tags=Timeline(visible, tags),
        request=request,
        family=family,
        type=instance_type,
        vcpus=vcpus,
        created=region.now,
        state=Timeline(visible, state),
    )
    return region.add(host)


def release_hosts(call: Call) -> Document:
    ids = list(dict.fromkeys(call.request["HostIds"]))
    for host_id in ids:
        call.authorize_existing(Host, host_id, {})
    released, refused = [], []
    for host_id in ids:
        try:
            _release(call, call.region.find(Host, host_id, call.region.write_horizon))
            released.append(host_id)
        except Ec2Error as error:
            refused.append({"ResourceId": host_id, "Error": {"Code": error.code, "Message": error.message}})
    return {"Successful": released, "Unsuccessful": refused}


def _release(call: Call, host: Host) -> None:
    region, switches, now = call.region, call.region.switches, call.region.now
    if host.ended(now) is not None:
        if switches.second_release == "not-found":
            raise region.not_found(Host, host.id)
        return
    call.inject_failures("host", host.zone)
    if host.free_vcpus(now, switches.occupancy_linger) < host.vcpus:
        raise Ec2Error(
            "Client.InvalidHost.Occupied", f"Dedicated host '{host.id}' cannot be released as it is occupied"
        )
    earliest = host.created + switches.mac_minimum_seconds
    if host.family.is_mac and now < earliest:
        raise Ec2Error(
            "Client.HostMinAllocationPeriodUnexpired",
            f"Unable to release Dedicated Host {host.id}. {host.types[0].name} hosts must be allocated to your AWS "
            f"account for at least {switches.mac_minimum_seconds / 3600:g} hour(s). You can release this host any "
            f"time after {timestamp(region.wall_time(earliest))}.",
        )
    host.state.set(now, "released-permanent-failure" if host.state.at(now) == "permanent-failure" else "released")


def describe_hosts(call: Call) -> Document:
    return _LISTING.reply(call, "Hosts", lambda host: _describe(call.region, host))


def _describe(region: Region, host: Host) -> Document:
    at = region.horizon
    ended, free = host.ended(at), max(0, host.free_vcpus(at, region.switches.occupancy_linger))
    capacity = {
        "AvailableVCpus": free,
        "AvailableInstanceCapacity": [
            {
                "InstanceType": each.name,
                "AvailableCapacity": free // each.vcpus,
                "TotalCapacity": host.vcpus // each.vcpus,
            }
            for each in host.types
        ],
    }
    return {
        "HostId": host.id,
        "OwnerId": region.owner.id,
        "State": host.state.at(at),
        "AvailabilityZone": host.zone,
        "AvailabilityZoneId": region.zones[host.zone],
        "ClientToken": host.request.get("ClientToken"),
        "AutoPlacement": host.auto_placement,
        "HostRecovery": host.request.get("HostRecovery", "off"),
        "HostMaintenance": host.request.get("HostMaintenance", "on"),
        "AllowsMultipleInstanceTypes": "off" if host.type else "on",
        "AllocationTime": region.wall_time(host.created),
        "ReleaseTime": None if ended is None else region.wall_time(ended),
        "HostProperties": {
            "InstanceType": host.type and host.type.name,
            "InstanceFamily": host.family.name,
            "TotalVCpus": host.vcpus,
            "Cores": host.vcpus // host.family.threads_per_core,
            "Sockets": 1,
        },
        "AvailableCapacity": capacity if ended is None else None,
        "Instances": [
            {"InstanceId": each.id, "InstanceType": each.launch.type.name, "OwnerId": region.owner.id}
            for each in host.instances
            if each.is_active(at)
        ],
    }
