"""The actions and parameters that the simulator implements, and the path of a call through them."""

from collections.abc import Callable, Mapping

from adapters.aws.simulator.api import hosts, instances, lookups, reservations, status, tags
from adapters.aws.simulator.api.call import Call
from adapters.aws.simulator.model.accounts import Caller
from adapters.aws.simulator.model.region import Region
from adapters.aws.simulator.model.resources import Subnet
from adapters.aws.simulator.protocol.errors import Ec2Error
from adapters.aws.simulator.protocol.wire import Document, parse, render


def _members(names: str, under: str = "") -> set[str]:
    return {f"{under}.{name}" if under else name for name in names.split()}


_PAGED = _members("MaxResults NextToken")
_DESCRIBE = _PAGED | _members("DryRun Filters.Name Filters.Values")
_TAGGING = _members("DryRun Resources Tags.Key Tags.Value")
_CREATE = {"ClientToken"} | _members("ResourceType Tags.Key Tags.Value", "TagSpecifications")
_LAUNCH = (
    _CREATE
    | _members("DryRun ImageId InstanceType MinCount MaxCount SubnetId SecurityGroupIds UserData")
    | _members("Name Arn", "IamInstanceProfile")
    | _members("DeviceName", "BlockDeviceMappings")
    | _members(
        "VolumeSize VolumeType Iops Throughput Encrypted KmsKeyId DeleteOnTermination", "BlockDeviceMappings.Ebs"
    )
    | _members(
        "HttpTokens HttpEndpoint HttpPutResponseHopLimit HttpProtocolIpv6 InstanceMetadataTags", "MetadataOptions"
    )
    | _members("CoreCount ThreadsPerCore NestedVirtualization", "CpuOptions")
    | _members("Tenancy HostId Affinity AvailabilityZone", "Placement")
    | {"CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"}
)
_ALLOCATION = _CREATE | _members(
    "InstanceType InstanceFamily AvailabilityZone Quantity AutoPlacement HostRecovery HostMaintenance"
)

ACTIONS: dict[str, tuple[Callable[[Call], Document], set[str]]] = {
    "RunInstances": (instances.run_instances, _LAUNCH),
    "TerminateInstances": (instances.terminate_instances, {"DryRun", "InstanceIds"}),
    "DescribeInstances": (instances.describe_instances, _DESCRIBE | {"InstanceIds"}),
    "DescribeInstanceStatus": (status.describe_instance_status, _DESCRIBE),
    "AllocateHosts": (hosts.allocate_hosts, _ALLOCATION),
    "ReleaseHosts": (hosts.release_hosts, {"HostIds"}),
    "DescribeHosts": (hosts.describe_hosts, _PAGED | _members("HostIds Filter.Name Filter.Values")),
    "DescribeInstanceTypes": (lookups.describe_instance_types, _DESCRIBE | {"InstanceTypes"}),
    "DescribeImages": (lookups.describe_images, _DESCRIBE | {"ImageIds"}),
    "DescribeSubnets": (lookups.describe_subnets, _DESCRIBE | {"SubnetIds"}),
    "DescribeSecurityGroups": (lookups.describe_security_groups, _DESCRIBE | {"GroupIds"}),
    "DescribeCapacityReservations": (
        reservations.describe_capacity_reservations,
        _DESCRIBE | {"CapacityReservationIds"},
    ),
    "CreateTags": (tags.create_tags, _TAGGING),
    "DeleteTags": (tags.delete_tags, _TAGGING),
}


def answer(region: Region, caller: Caller, fields: Mapping[str, str]) -> bytes:
    """Record and carry out one call. Return the reply's XML, or raise `Ec2Error`."""
    region.tick()
    action = fields.get("Action", "")
    entry: Document = {
        "action": action,
        "parameters": {name: value for name, value in fields.items() if name not in ("Action", "Version")},
        "dry_run": fields.get("DryRun", "").lower() == "true",
        "error": None,
        "time": region.now,
    }
    region.calls.append(entry)
    try:
        return render(action, _dispatch(region, caller, action, fields))
    except Ec2Error as error:
        entry["error"] = error.code
        raise


def _dispatch(region: Region, caller: Caller, action: str, fields: Mapping[str, str]) -> Document:
    if action not in ACTIONS:
        raise Ec2Error("InvalidAction", f"The action {action!a} is not valid for this web service.")
    handler, implemented = ACTIONS[action]
    call = Call(region, caller, action, parse(action, fields, implemented))
    call.throttle(1, "requests")
    subnet = region.get(Subnet, call.request.get("SubnetId", ""))
    call.inject_failures("arrival", subnet.zone if subnet else call.request.get("AvailabilityZone"))
    if not action.startswith("Describe"):
        return handler(call)
    call.authorize("*", {})
    call.end_dry_run_if_unvalidated()
    reply = handler(call)
    call.end_dry_run()
    return reply
