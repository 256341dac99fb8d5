"""RunInstances, TerminateInstances and DescribeInstances."""

import secrets

from msgspec.structs import replace

from adapters.aws.simulator.api.call import Call
from adapters.aws.simulator.api.launch import authorize_launch, may_use_keys, validate_launch
from adapters.aws.simulator.api.listing import Listing
from adapters.aws.simulator.api.reservations import running_in
from adapters.aws.simulator.api.supply import place_instances
from adapters.aws.simulator.model.region import Region
from adapters.aws.simulator.model.resources import (
    INSTANCE_STATES,
    Host,
    Instance,
    Launch,
    NetworkInterface,
    Status,
    Subnet,
    Timeline,
    Volume,
)
from adapters.aws.simulator.protocol.errors import Ec2Error, invalid_value
from adapters.aws.simulator.protocol.wire import Document

USER_SHUTDOWN = "Client.UserInitiatedShutdown"

_REASONS = {
    USER_SHUTDOWN: "User initiated shutdown",
    "Client.InternalError": "Client error on launch",
    "Client.VolumeLimitExceeded": "Volume limit exceeded",
    "Server.InsufficientInstanceCapacity": "Insufficient capacity to satisfy instance request",
    "Server.InternalError": "Internal error on launch",
}
_METADATA_DEFAULTS = {
    "HttpTokens": "optional",
    "HttpEndpoint": "enabled",
    "HttpProtocolIpv6": "disabled",
    "InstanceMetadataTags": "disabled",
}
_LISTING = Listing(
    Instance,
    "InstanceIds",
    {
        "availability-zone": lambda each, _: each.zone,
        "client-token": lambda each, _: each.launch.request.get("ClientToken"),
        "host-id": lambda each, _: each.host.id if each.host else None,
        "image-id": lambda each, _: each.launch.image.id,
        "instance-id": lambda each, _: each.id,
        "instance-state-name": lambda each, at: each.state(at),
        "instance-type": lambda each, _: each.launch.type.name,
        "reservation-id": lambda each, _: each.reservation,
        "subnet-id": lambda each, at: each.launch.subnet.id if each.ended(at) is None else None,
        "tenancy": lambda each, _: each.launch.tenancy,
        "vpc-id": lambda each, at: each.launch.subnet.vpc if each.ended(at) is None else None,
    },
)


def run_instances(call: Call) -> Document:
    region, request, switches = call.region, call.request, call.region.switches
    authorize_launch(call)
    call.end_dry_run_if_unvalidated()
    subnet = region.get(Subnet, request.get("SubnetId", ""))
    # A replay is answered before validation: its host may have been released since.
    instances = [] if call.dry_run or subnet is None else region.launch_tokens.created(request, subnet.zone)
    if not instances:
        launch = validate_launch(region, request)
        call.end_dry_run()
        zone = launch.subnet.zone
        use = region.launch_tokens.use(request, zone, region.now, keep_refused=switches.refusal_keeps_token)
        call.inject_failures("supply", zone)
        hosts = place_instances(region, launch)
        call.throttle(len(hosts), "instances")
        reservation = f"r-0{secrets.token_hex(8)}"
        instances = use.created = [_create(call, launch, reservation, *each) for each in enumerate(hosts)]
    elif switches.replay_after_termination == "error" and any(each.ended(region.now) for each in instances):
        raise Ec2Error(
            "IdempotentInstanceTerminated", "The client token is associated with an instance that is terminated."
        )
    return _reservation(region, instances, region.now)


def terminate_instances(call: Call) -> Document:
    region, now, ids = call.region, call.region.now, call.request["InstanceIds"]
    for instance_id in ids:
        call.authorize_existing(Instance, instance_id, {})
    call.end_dry_run_if_unvalidated()
    if len(ids) > 1000:
        raise invalid_value("InstanceId", f"{len(ids)} ids", "At most 1000 are allowed.")
    instances = [region.find(Instance, each, region.write_horizon) for each in dict.fromkeys(ids)]
    call.end_dry_run()
    call.throttle(len(instances), "instances")
    changes = []
    for instance in instances:
        before = after = instance.state(now)
        if before not in ("shutting-down", "terminated"):
            shut_down(region, instance, now, USER_SHUTDOWN)
            after = "shutting-down"
        changes.append({"InstanceId": instance.id, "PreviousState": _state(before), "CurrentState": _state(after)})
    return {"TerminatingInstances": changes}


def describe_instances(call: Call) -> Document:
    instances, token = _LISTING.page(call)
    reservations: dict[str, list[Instance]] = {}
    for instance in instances:
        reservations.setdefault(instance.reservation, []).append(instance)
    return {
        "NextToken": token,
        "Reservations": [_reservation(call.region, each, call.region.horizon) for each in reservations.values()],
    }


def shut_down(region: Region, instance: Instance, time: float, reason: str) -> None:
    instance.status.set(time, Status("shutting-down", reason))
    instance.status.set(time + region.switches.shutting_down_seconds, Status("terminated", reason))


def _create(call: Call, launch: Launch, reservation: str, index: int, host: Host | None) -> Instance:
    region, now, switches = call.region, call.region.now, call.region.switches
    status = Timeline(now, Status("pending"))

    def tags(kind: str) -> Timeline[dict[str, str]]:
        return Timeline(now, launch.tags.get(kind, {}))

    address = launch.subnet.next_address()
    interface = NetworkInterface(tags=tags(NetworkInterface.kind), instance_status=status, address=address)
    instance = Instance(
        tags=tags(Instance.kind),
        launch=launch,
        reservation=reservation,
        index=index,
        host=host,
        status=status,
        interface=region.add(interface),
        volumes=[
            region.add(Volume(tags=tags(Volume.kind), instance_status=status, disk=disk)) for disk in launch.disks
        ],
    )
    if host:
        host.instances.append(instance)
    # Always a little later than now, so that the reply to RunInstances says pending.
    booted = now + max(switches.pending_seconds, 1e-6)
    if switches.launches_die and switches.launches_die_times != 0:
        shut_down(region, instance, booted, switches.launches_die)
        if switches.launches_die_times is not None:
            region.switches = replace(switches, launches_die_times=switches.launches_die_times - 1)
    elif not may_use_keys(call, launch):
        shut_down(region, instance, booted, "Client.InternalError")
    else:
        status.set(booted, Status("running"))
    return region.add(instance)


def _state(name: str) -> Document:
    return {"Code": INSTANCE_STATES[name], "Name": name}


def _reservation(region: Region, instances: list[Instance], at: float) -> Document:
    return {
        "ReservationId": instances[0].reservation,
        "OwnerId": region.owner.id,
        "Groups": [],
        "Instances": [_describe(region, instance, at) for instance in instances],
    }


def _describe(region: Region, instance: Instance, at: float) -> Document:
    launch, request = instance.launch, instance.launch.request
    state, reason = instance.status.at(at)
    reserved = running_in(instance, at)
    document: Document = {
        "InstanceId": instance.id,
        "ImageId": launch.image.id,
        "InstanceType": launch.type.name,
        "Architecture": launch.image.architecture,
        "AmiLaunchIndex": instance.index,
        "ClientToken": request.get("ClientToken", ""),
        "LaunchTime": region.wall_time(instance.status.start),
        "State": _state(state),
        "StateReason": reason and {"Code": reason, "Message": f"{reason}: {_REASONS.get(reason, 'Instance stopped')}"},
        "Placement": {
            "AvailabilityZone": instance.zone,
            "Tenancy": launch.tenancy,
            "HostId": instance.host and instance.host.id,
            "Affinity": instance.host and request["Placement"].get("Affinity", "default"),
        },
        "CapacityReservationId": reserved and reserved.id,
        "CapacityReservationSpecification": request.get("CapacityReservationSpecification"),
        "CpuOptions": {
            "CoreCount": launch.type.cores,
            "ThreadsPerCore": launch.type.family.threads_per_core,
            **request.get("CpuOptions", {}),
        },
        "MetadataOptions": {
            "State": "pending" if state == "pending" else "applied",
            **_METADATA_DEFAULTS,
            "HttpPutResponseHopLimit": instance.launch.image.hop_limit,
            **request.get("MetadataOptions", {}),
        },
        "RootDeviceName": launch.image.root_device,
        "RootDeviceType": "ebs",
        "Tags": instance.tag_list(at),
        "PrivateDnsName": "",
        "BlockDeviceMappings": [],
        "NetworkInterfaces": [],
        "SecurityGroups": [],
    }
    # As in EC2, a terminated instance has lost its network, profile and volumes, and a new one has no volumes yet.
    if state == "terminated":
        return document
    network = {
        "SubnetId": launch.subnet.id,
        "VpcId": launch.subnet.vpc,
        "PrivateIpAddress": instance.interface.address,
    }
    document |= network
    document["PrivateDnsName"] = instance.dns_name
    document["SecurityGroups"] = [{"GroupId": group.id, "GroupName": group.name} for group in launch.groups]
    document["NetworkInterfaces"] = [
        {"NetworkInterfaceId": instance.interface.id, "Attachment": {"DeviceIndex": 0}, "Status": "in-use", **network}
    ]
    if launch.profile:
        document["IamInstanceProfile"] = {"Arn": region.arn("iam", f"instance-profile/{launch.profile}")}
    if state != "pending":
        document["BlockDeviceMappings"] = [
            {
                "DeviceName": volume.disk.device,
                "Ebs": {
                    "VolumeId": volume.id,
                    "Status": "attached",
                    "DeleteOnTermination": volume.disk.delete_on_termination,
                },
            }
            for volume in instance.volumes
        ]
    return document
