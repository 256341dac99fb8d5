"""The Describe calls for what a launch refers to: instance types, images, subnets and security groups."""

from collections import Counter

from adapters.aws.simulator.api.call import Call
from adapters.aws.simulator.api.listing import Field, Listing, matcher, page
from adapters.aws.simulator.model.catalogue import TYPES, InstanceType, zones_of
from adapters.aws.simulator.model.resources import Image, Instance, SecurityGroup, Subnet
from adapters.aws.simulator.protocol.errors import Ec2Error, invalid_value
from adapters.aws.simulator.protocol.wire import Document

_IMAGES = Listing(
    Image,
    "ImageIds",
    {
        "architecture": lambda image, _: image.architecture,
        "image-id": lambda image, _: image.id,
        "state": lambda image, _: image.state,
    },
)
_SUBNETS = Listing(
    Subnet,
    "SubnetIds",
    {
        "availability-zone": lambda subnet, _: subnet.zone,
        "availability-zone-id": lambda subnet, _: zones_of(subnet.zone[:-1])[subnet.zone],
        "state": lambda subnet, _: "available",
        "subnet-id": lambda subnet, _: subnet.id,
        "vpc-id": lambda subnet, _: subnet.vpc,
    },
)
_GROUPS = Listing(
    SecurityGroup,
    "GroupIds",
    {
        "group-id": lambda group, _: group.id,
        "group-name": lambda group, _: group.name,
        "vpc-id": lambda group, _: group.vpc,
    },
)


def describe_instance_types(call: Call) -> Document:
    names = call.request.get("InstanceTypes", [])
    if len(names) > 100:
        raise invalid_value("InstanceType", f"{len(names)} types", "At most 100 are allowed.")
    if unknown := [name for name in names if name not in TYPES]:
        raise Ec2Error(
            "InvalidInstanceType", f"The following supplied instance types do not exist: [{', '.join(unknown)}]"
        )

    def features(each: InstanceType) -> list[str]:
        return ["nested-virtualization"] if each.nests(call.region.switches.nested_virtualization_families) else []

    fields: dict[str, Field[InstanceType]] = {
        "bare-metal": lambda each, _: str(each.is_metal).lower(),
        "dedicated-hosts-supported": lambda each, _: str(each.family.host_vcpus > 0).lower(),
        "instance-type": lambda each, _: each.name,
        "processor-info.supported-architecture": lambda each, _: each.family.architecture,
        "processor-info.supported-features": lambda each, _: features(each),
    }
    passes = matcher(call, fields.get)
    if names and "MaxResults" not in call.request:
        found, token = [TYPES[name] for name in dict.fromkeys(names) if passes(TYPES[name])], None
    else:
        found, token = page(call, [TYPES[name] for name in dict.fromkeys(names or TYPES)], passes, 100)
    return {
        "NextToken": token,
        "InstanceTypes": [
            {
                "InstanceType": each.name,
                "CurrentGeneration": True,
                "BareMetal": each.is_metal,
                "DedicatedHostsSupported": each.family.host_vcpus > 0,
                "ProcessorInfo": {
                    "SupportedArchitectures": [each.family.architecture],
                    "SupportedFeatures": features(each) or None,
                },
                "VCpuInfo": {
                    "DefaultVCpus": each.vcpus,
                    "DefaultCores": each.cores,
                    "DefaultThreadsPerCore": each.family.threads_per_core,
                },
                "MemoryInfo": {"SizeInMiB": each.vcpus * each.family.mib_per_vcpu},
            }
            for each in found
        ],
    }


def describe_images(call: Call) -> Document:
    def describe(image: Image) -> Document:
        root_volume = {
            "SnapshotId": image.id.replace("ami", "snap"),
            "VolumeSize": image.root_size,
            "VolumeType": "gp3",
            "Encrypted": False,
        }
        return {
            "ImageId": image.id,
            "OwnerId": call.region.owner.id,
            "Architecture": image.architecture,
            "State": image.state,
            "PlatformDetails": image.platform,
            "RootDeviceName": image.root_device,
            "RootDeviceType": "ebs",
            "VirtualizationType": "hvm",
            "BlockDeviceMappings": [
                {"DeviceName": device, "Ebs": root_volume | {"DeleteOnTermination": deleted}}
                for device, deleted in {image.root_device: True, **image.volumes}.items()
            ],
        }

    reply = _IMAGES.reply(call, "Images", describe)
    return reply | {"Images": [each for each in reply["Images"] if each["State"] != "deregistered"]}


def describe_subnets(call: Call) -> Document:
    region, at = call.region, call.region.horizon
    existing = (each for each in region.every(Instance) if each.status.start <= at and each.ended(at) is None)
    used = Counter(each.launch.subnet for each in existing)

    def describe(subnet: Subnet) -> Document:
        return {
            "SubnetId": subnet.id,
            "SubnetArn": region.resource_arn(Subnet, subnet.id),
            "OwnerId": call.region.owner.id,
            "VpcId": subnet.vpc,
            "AvailabilityZone": subnet.zone,
            "AvailabilityZoneId": region.zones[subnet.zone],
            "CidrBlock": f"10.{subnet.number}.0.0/16",
            "AvailableIpAddressCount": max(0, region.switches.subnet_addresses - used[subnet]),
            "State": "available",
        }

    return _SUBNETS.reply(call, "Subnets", describe)


def describe_security_groups(call: Call) -> Document:
    def describe(group: SecurityGroup) -> Document:
        return {"GroupId": group.id, "GroupName": group.name, "OwnerId": call.region.owner.id, "VpcId": group.vpc}

    return _GROUPS.reply(call, "SecurityGroups", describe)
