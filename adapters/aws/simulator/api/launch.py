"""Whether a RunInstances request is permitted and valid. Nothing here changes the account."""

import base64
import re

from adapters.aws.simulator.api.call import Call, instance_context
from adapters.aws.simulator.api.reservations import arn_of, target_of
from adapters.aws.simulator.api.tags import check_specifications, specified_tags
from adapters.aws.simulator.model.catalogue import TYPES, InstanceType
from adapters.aws.simulator.model.region import Region
from adapters.aws.simulator.model.resources import (
    CapacityReservation,
    Disk,
    Host,
    Image,
    Instance,
    Launch,
    NetworkInterface,
    SecurityGroup,
    Subnet,
    Tags,
    Volume,
)
from adapters.aws.simulator.model.tokens import check_token
from adapters.aws.simulator.protocol.errors import Ec2Error, invalid_combination, invalid_value, missing
from adapters.aws.simulator.protocol.wire import Document

_SIZES = {
    "standard": (1, 1024),
    "gp2": (1, 16384),
    "gp3": (1, 65536),
    "io1": (4, 16384),
    "io2": (4, 65536),
    "st1": (125, 16384),
    "sc1": (125, 16384),
}
_IOPS = {"gp3": (3000, 80000), "io1": (100, 64000), "io2": (100, 256000)}


def authorize_launch(call: Call) -> None:
    """Each resource is judged on its own, with only the condition keys that belong to it."""
    region, request = call.region, call.request
    tags = specified_tags(request)
    call.authorize_new(Instance, tags.get(Instance.kind, {}), instance_context(request))
    call.authorize_new(NetworkInterface, tags.get(NetworkInterface.kind, {}), {})
    image = region.get(Image, request.get("ImageId", ""))
    if image and image.licensed:
        call.authorize(region.arn("license-manager", f"license-configuration:lic-{image.id[4:]}"), {})
    for ebs in _mappings(request, image).values():
        encrypted = str(ebs.get("Encrypted", False)).lower()
        call.authorize_new(Volume, tags.get(Volume.kind, {}), {"ec2:Encrypted": [encrypted]})
    call.authorize_existing(Image, request.get("ImageId", "*"), {})
    call.authorize_existing(Subnet, request.get("SubnetId", "*"), {})
    for group_id in _group_ids(region, request):
        call.authorize_existing(SecurityGroup, group_id, {})
    if target := target_of(request):
        call.authorize(arn_of(region, target), {})
    if profile := _profile_name(request):
        role = region.arn("iam", f"role/{profile}")
        call.authorize(
            role,
            {"iam:PassedToService": [f"ec2.amazonaws.com{'.cn' if region.partition == 'aws-cn' else ''}"]},
            "iam:PassRole",
        )


def may_use_keys(call: Call, launch: Launch) -> bool:
    """EC2 tries a launch's KMS keys only after it has accepted the launch. An alias stands for the key of that id."""
    region, policy = call.region, call.caller.policy
    used = (each.kms_key or region.switches.default_ebs_key for each in launch.disks if each.encrypted)
    keys = (key.rpartition("/")[2] for key in used if key)
    context = {"kms:ViaService": [f"ec2.{region.name}.amazonaws.com"], "kms:GrantIsForAWSResource": ["true"]}
    return policy is None or all(
        policy.decide(f"kms:{action}", region.arn("kms", f"key/{key}"), context) == "allowed"
        for key in keys
        for action in ("CreateGrant", "Decrypt", "DescribeKey", "GenerateDataKeyWithoutPlaintext", "ReEncryptTo")
    )


def validate_launch(region: Region, request: Document) -> Launch:
    if request["MinCount"] < 1:
        raise invalid_value("minCount", request["MinCount"], "It must be at least 1.")
    if request["MaxCount"] < request["MinCount"]:
        raise invalid_value("maxCount", request["MaxCount"], "It must be at least minCount.")
    check_token(request)
    check_specifications(request, (Instance.kind, Volume.kind, NetworkInterface.kind))
    tags = specified_tags(request)
    _check_user_data(request.get("UserData", ""))
    defaults = {"InstanceMetadataTags": "enabled"} if region.switches.tags_in_metadata else {}
    _check_metadata(defaults | request.get("MetadataOptions", {}), tags.get(Instance.kind, {}))

    name = request.get("InstanceType", "m1.small")
    if name not in TYPES:
        raise Ec2Error("InvalidParameterValue", f"Invalid value '{name}' for InstanceType.")
    instance_type = TYPES[name]
    _check_cpu(region, request.get("CpuOptions", {}), instance_type)
    image = _image(region, request, instance_type)

    if "SubnetId" not in request:
        raise Ec2Error("VPCIdNotSpecified", "No default VPC for this user. Specify a subnet.")
    subnet = region.find(Subnet, request["SubnetId"], region.write_horizon)
    groups = [region.find(SecurityGroup, each, region.write_horizon) for each in _group_ids(region, request)]
    for group in groups:
        if group.vpc != subnet.vpc:
            raise Ec2Error(
                "InvalidParameter", f"Security group {group.id} and subnet {subnet.id} belong to different networks."
            )
    tenancy, host = _placement(region, request.get("Placement", {}), instance_type, subnet)
    disks = [_disk(device, ebs, image) for device, ebs in _mappings(request, image).items()]
    devices = [mapping.get("DeviceName") for mapping in request.get("BlockDeviceMappings", ())]
    if len(set(devices)) < len(devices):
        raise Ec2Error("InvalidBlockDeviceMapping", "A device is used in more than one block-device mapping")
    target, profile = target_of(request), _profile(region, request)
    if target and tenancy == "host":
        raise invalid_combination("Capacity Reservations cannot be used with Dedicated Hosts.")
    reservation = region.find(CapacityReservation, target, region.write_horizon) if target else None
    return Launch(request, instance_type, image, subnet, groups, profile, disks, tenancy, host, tags, reservation)


def _image(region: Region, request: Document, instance_type: InstanceType) -> Image:
    if "ImageId" not in request:
        raise missing("ImageId")
    image = region.find(Image, request["ImageId"], region.write_horizon)
    if image.state != "available":
        raise Ec2Error("InvalidAMIID.Unavailable", f"The image '{image.id}' is {image.state}, and cannot be run")
    if image.architecture != instance_type.family.architecture:
        raise Ec2Error(
            "InvalidParameterValue",
            f"The architecture '{instance_type.family.architecture}' of the specified instance type does not match "
            f"the architecture '{image.architecture}' of the specified AMI.",
        )
    return image


def _group_ids(region: Region, request: Document) -> list[str]:
    if given := request.get("SecurityGroupIds"):
        return list(given)
    subnet = region.get(Subnet, request.get("SubnetId", ""))
    groups = region.every(SecurityGroup)
    return [group.id for group in groups if subnet and group.vpc == subnet.vpc and group.name == "default"]


def _profile_name(request: Document) -> str | None:
    given: dict[str, str] = request.get("IamInstanceProfile", {})
    return given["Arn"].rpartition("/")[2] if "Arn" in given else given.get("Name")


def _profile(region: Region, request: Document) -> str | None:
    given, name = request.get("IamInstanceProfile", {}), _profile_name(request)
    if name is None:
        return None
    if len(given) > 1:
        raise invalid_combination("Specify the instance profile's name or its ARN, not both.")
    known = name in region.profiles and region.profiles[name] <= region.horizon
    if "Arn" in given and not (known and given["Arn"] == region.arn("iam", f"instance-profile/{name}")):
        raise invalid_value("iamInstanceProfile.arn", given["Arn"], "Invalid IAM Instance Profile ARN")
    if not known:
        raise invalid_value("iamInstanceProfile.name", name, "Invalid IAM Instance Profile name")
    return name


def _placement(
    region: Region, placement: Document, instance_type: InstanceType, subnet: Subnet
) -> tuple[str, Host | None]:
    zone, tenancy = placement.get("AvailabilityZone", subnet.zone), placement.get("Tenancy", "default")
    if zone != subnet.zone:
        raise invalid_value("availabilityZone", zone, f"Subnet '{subnet.id}' is in the zone {subnet.zone}")
    if placement.get("Affinity", "default") not in ("default", "host"):
        raise invalid_value("affinity", placement["Affinity"])
    if tenancy != "host":
        if "HostId" in placement or "Affinity" in placement:
            raise invalid_combination("HostId and Affinity need the tenancy 'host'.")
        if instance_type.family.is_mac:
            raise invalid_value("tenancy", tenancy, f"{instance_type.name} runs only on a Dedicated Host.")
        return tenancy, None
    if not instance_type.family.host_vcpus:
        raise invalid_value("tenancy", tenancy, f"{instance_type.name} is not supported on Dedicated Hosts.")
    if "HostId" not in placement:
        return tenancy, None
    host = region.find(Host, placement["HostId"], region.write_horizon)
    if host.zone != zone:
        raise invalid_value("hostId", host.id, f"The host is in {host.zone}, and the subnet in {zone}.")
    if instance_type not in host.types:
        raise Ec2Error("InvalidHostConfiguration", f"Dedicated host {host.id} does not support {instance_type.name}.")
    if host.ended(region.now) is not None:
        raise region.not_found(Host, host.id)
    return tenancy, host


def _mappings(request: Document, image: Image | None) -> dict[str, Document]:
    """The Ebs settings by device. A mapping that misses the image's root device adds a volume beside it."""
    given = {each.get("DeviceName", ""): each.get("Ebs", {}) for each in request.get("BlockDeviceMappings", ())}
    return {device: {} for device in (image.root_device, *image.volumes)} | given if image else given or {"": {}}


def _disk(device: str, ebs: Document, image: Image) -> Disk:
    if not device:
        raise missing("DeviceName")
    is_root = device == image.root_device
    if not is_root and device not in image.volumes and "VolumeSize" not in ebs:
        raise missing("size or snapshotId")
    size, kind = ebs.get("VolumeSize", image.root_size), ebs.get("VolumeType", "gp3" if is_root else "gp2")
    if is_root and size < image.root_size:
        raise Ec2Error(
            "InvalidBlockDeviceMapping",
            f"Volume of size {size}GB is smaller than snapshot '{image.id.replace('ami', 'snap')}', "
            f"expect size >= {image.root_size}GB",
        )
    if is_root and kind in ("st1", "sc1"):
        raise invalid_combination(f"{kind} volumes cannot be used as boot volumes.")
    _check_range("volumeSize", size, *_SIZES[kind])
    if "Iops" in ebs:
        if kind not in _IOPS:
            raise invalid_combination(f"The parameter iops is not supported for {kind} volumes.")
        _check_range("iops", ebs["Iops"], *_IOPS[kind])
    elif kind in ("io1", "io2"):
        raise invalid_combination(f"The parameter iops must be specified for {kind} volumes.")
    if "Throughput" in ebs:
        if kind != "gp3":
            raise invalid_combination(f"The parameter throughput is not supported for {kind}.")
        _check_range("throughput", ebs["Throughput"], 125, 2000)
    if "KmsKeyId" in ebs and not ebs.get("Encrypted"):
        raise Ec2Error("InvalidParameterDependency", "The parameter KmsKeyId requires the parameter Encrypted.")
    deleted = ebs.get("DeleteOnTermination", image.volumes.get(device, True))
    return Disk(device, size, kind, ebs.get("Encrypted", False), deleted, ebs.get("KmsKeyId"))


def _check_cpu(region: Region, options: Document, instance_type: InstanceType) -> None:
    nests = instance_type.nests(region.switches.nested_virtualization_families)
    if options.get("NestedVirtualization") == "enabled" and not nests:
        raise invalid_combination(f"The instance type {instance_type.name} does not support nested virtualization.")
    _check_range("coreCount", options.get("CoreCount", 1), 1, instance_type.cores)
    _check_range("threadsPerCore", options.get("ThreadsPerCore", 1), 1, instance_type.family.threads_per_core)


def _check_metadata(options: Document, tags: Tags) -> None:
    _check_range("httpPutResponseHopLimit", options.get("HttpPutResponseHopLimit", 1), 1, 64)
    if options.get("InstanceMetadataTags") == "enabled":
        for key in tags:
            if not re.fullmatch(r"[0-9a-zA-Z+=.,_:@-]+", key):
                raise invalid_value("key", key, "It is not a valid tag key when tags are in the instance metadata.")


def _check_user_data(encoded: str) -> None:
    try:
        size = len(base64.b64decode(encoded, validate=True))
    except ValueError:
        raise Ec2Error("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.") from None
    if size > 16384:
        raise Ec2Error("InvalidParameterValue", "User data is limited to 16384 bytes")


def _check_range(parameter: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise invalid_value(parameter, value, f"Expecting a value from {least} to {most}.")
