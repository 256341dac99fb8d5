"""RunInstances and AllocateHosts requests, and the parameters of their intents, which are a stored format.

Validation's dry run and the real launch both come from here.
"""

import hashlib
import itertools
from collections.abc import Callable, Mapping

import msgspec

from adapters.aws import tags
from adapters.aws.spec import AwsPlatform, DataVolume, RootVolume
from adapters.aws.state import Instance, Launch, Pool, ResolvedRefs
from reconciler import Object

_HOP_LIMIT = 1


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:16]


def settings_digest(pool: Pool, *, exact: bool = False) -> str:
    """An instance with neither this digest nor the `exact` one, which always covers the user data, is out of date.

    This is a stored format: changing the digest would replace every instance. Unset settings are left out, so that a
    release can add optional ones. Subnets and hosts are left out too, so that adding one to a pool replaces nothing.
    So is the capacity reservation, since EC2 tells which one an instance is in.
    """
    return _digest_of(_settings(pool, exact=exact))


class Spellings:
    """The digests of other specs that gave an instance just what this spec asks for.

    With them, an edit that only spells out a default, or keeps what an earlier default gave, replaces nothing.
    """

    def __init__(self, pool: Pool, *, exact: bool = False) -> None:
        self._settings = _settings(pool, exact=exact)
        self._by_defaults: dict[tuple[bool, bool], set[str]] = {}

    def match(self, instance: Instance) -> bool:
        launch_tag, hop_limit = instance.tags.get(tags.LAUNCH, ""), self._settings["hopLimit"] or _HOP_LIMIT
        defaults = tags.ENCRYPTED in launch_tag, instance.hop_limit == hop_limit
        if defaults not in self._by_defaults:
            self._by_defaults[defaults] = self._digests(*defaults)
        return not self._by_defaults[defaults].isdisjoint(launch_tag.split("+"))

    def _digests(self, encrypted_by_default: bool, has_hop_limit: bool) -> set[str]:
        def explicit(volume: Object) -> Object:
            return {"encrypted": True} | volume

        def implicit(volume: Object) -> Object:
            is_default = "kmsKey" in volume or volume.get("encrypted") is encrypted_by_default
            return {name: value for name, value in volume.items() if not (is_default and name == "encrypted")}

        settings = self._settings
        ways: list[Callable[[Object], Object]] = [dict, explicit, implicit]
        hop_limits = {settings["hopLimit"], settings["hopLimit"] or _HOP_LIMIT, *([None] if has_hop_limit else [])}
        digests = set()
        for hop_limit, root, data in itertools.product(hop_limits, ways, ways):
            volumes = {device: data(volume) for device, volume in settings["dataVolumes"].items()}
            respelt = {"hopLimit": hop_limit, "volume": root(settings["volume"] or {}), "dataVolumes": volumes}
            digests.add(_digest_of(settings | respelt))
        return digests


def _digest_of(settings: Object) -> str:
    return digest({name: value for name, value in settings.items() if value})


def _settings(pool: Pool, *, exact: bool) -> Object:
    aws = pool.aws
    return {
        "type": aws.instance_type,
        "ami": aws.ami,
        "groups": sorted(digest(each.model_dump(exclude_none=True)) for each in aws.security_groups),
        "profile": aws.instance_profile,
        "volume": aws.root_volume and aws.root_volume.model_dump(exclude_none=True),
        "nested": aws.nested_virtualization,
        "placement": aws.host_placement and [aws.host_placement.affinity, aws.host_placement.allocation_strategy],
        "userData": pool.user_data_source if pool.user_data_source and not exact else pool.user_data,
        "dataVolumes": {each.device_name: each.model_dump(exclude_none=True) for each in aws.data_volumes},
        "hopLimit": aws.hop_limit,
        "dedicated": aws.tenancy == "dedicated",
    }


def wanted_tags(pool: Pool) -> dict[str, str]:
    """The tags that can change in place."""
    return tags.with_keys({"Name": pool.name} | {tag.key: tag.value for tag in pool.aws.resource_tags})


def launch_request(
    pool: Pool, refs: ResolvedRefs, owner_tags: Mapping[str, str], launch: Launch, *, secure_defaults: bool = True
) -> Object:
    """Without `secure_defaults`, this is the request as earlier releases made it, whose intents may still be open."""
    aws, digests = pool.aws, dict.fromkeys([settings_digest(pool), settings_digest(pool, exact=True)])
    launch_tag = "+".join(digests) + (tags.ENCRYPTED if secure_defaults else "") + tags.SIGNED
    launch_tag += "" if pool.registration_timeout is None else "+node"
    all_tags = {**wanted_tags(pool), **owner_tags, tags.LAUNCH: tags.with_ami_source(launch_tag, pool.ami_source)}
    profile, root = aws.instance_profile, aws.root_volume or RootVolume()
    hop_limit = aws.hop_limit or (_HOP_LIMIT if secure_defaults else None)
    encrypted = {"Encrypted": True} if secure_defaults else {}
    disks = {refs.root_device: encrypted | _ebs(root), **{name: {} for name in refs.lasting_devices}}
    if secure_defaults and root.encrypted is not False:
        disks |= dict.fromkeys(refs.image_devices, encrypted)
    disks |= {each.device_name: encrypted | _ebs(each) for each in aws.data_volumes}
    # An account may show tags in the metadata by default, and a key with a slash, as ours have, then fails the launch.
    metadata = {"HttpEndpoint": "enabled", "HttpTokens": "required", "InstanceMetadataTags": "disabled"}
    request = {
        "ImageId": aws.ami,
        "InstanceType": aws.instance_type,
        # Take what capacity there is. The rest is planned again, elsewhere if need be.
        "MinCount": 1,
        "MaxCount": launch.size,
        "SubnetId": launch.subnet.id,
        "MetadataOptions": metadata | ({"HttpPutResponseHopLimit": hop_limit} if hop_limit else {}),
        "TagSpecifications": [_tagged(kind, all_tags) for kind in ("instance", "volume", "network-interface")],
        "BlockDeviceMappings": [
            {"DeviceName": name, "Ebs": {**ebs, "DeleteOnTermination": True}} for name, ebs in disks.items() if name
        ],
        "SecurityGroupIds": list(refs.security_groups),
        "IamInstanceProfile": profile and {"Arn" if profile.startswith("arn:") else "Name": profile},
        "CpuOptions": aws.nested_virtualization and {"NestedVirtualization": aws.nested_virtualization},
        "Placement": _placement(aws, launch),
        "CapacityReservationSpecification": aws.reservation_id
        and {"CapacityReservationTarget": {"CapacityReservationId": aws.reservation_id}},
        # The SDK does the base64 encoding.
        "UserData": pool.user_data,
    }
    return {name: value for name, value in request.items() if value}


def allocate_request(pool: Pool, owner_tags: Mapping[str, str], zone: str) -> Object:
    return {
        "AvailabilityZone": zone,
        "InstanceType": pool.aws.instance_type,
        "Quantity": 1,
        # With auto-placement on, other people's instances could land here and keep the host from being released.
        "AutoPlacement": "off",
        # Either of these can move instances to a replacement host that we never asked for.
        "HostRecovery": "off",
        "HostMaintenance": "off",
        "TagSpecifications": [_tagged("dedicated-host", {**wanted_tags(pool), **owner_tags})],
    }


def launch_parameters(pool: Pool, launch: Launch, request: Object) -> Object:
    """Enough to count the launch and to rebuild it. User data and tags are too large, so a digest stands for them."""
    return {
        "instanceType": pool.aws.instance_type,
        "ami": pool.aws.ami,
        "settings": settings_digest(pool),
        "zone": launch.subnet.zone,
        "subnet": launch.subnet.id,
        "host": launch.host,
        "count": launch.size,
        "request": digest(request),
    } | ({"amiSource": pool.ami_source} if pool.ami_source else {})


def allocate_parameters(request: Object) -> Object:
    return {
        "instanceType": request["InstanceType"],
        "zone": request["AvailabilityZone"],
        "request": digest(request),
    }


def _placement(aws: AwsPlatform, launch: Launch) -> Object:
    if aws.host_placement:
        return {"Tenancy": "host", **({"HostId": launch.host, "Affinity": "host"} if launch.host else {})}
    return {"Tenancy": "dedicated"} if aws.tenancy == "dedicated" else {}


def _ebs(volume: RootVolume | DataVolume) -> Object:
    ebs = {
        "VolumeSize": volume.size,
        "VolumeType": volume.type,
        "Iops": volume.iops,
        "Throughput": volume.throughput,
        "Encrypted": True if volume.kms_key else volume.encrypted,
        "KmsKeyId": volume.kms_key,
    }
    return {name: value for name, value in ebs.items() if value is not None}


def _tagged(kind: str, values: Mapping[str, str]) -> Object:
    return {"ResourceType": kind, "Tags": [{"Key": key, "Value": values[key]} for key in sorted(values)]}
