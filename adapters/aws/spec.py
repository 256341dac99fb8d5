"""`spec.platform.aws`. Rules across fields are written once, in CEL, and run both by the API server and here."""

from functools import cache
from typing import Annotated, Any, Literal, Self

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings
from pydantic import ConfigDict, Field, field_validator, model_validator

from adapters.aws import tags
from reconciler import Model, Object

PATH = "spec.platform.aws"

_VALIDATIONS = "x-kubernetes-validations"
_KMS_KEY = "^(arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:(key|alias)/[!-~]+|alias/[!-~]+|(mrk-)?[0-9a-f-]{32,36})$"
AMI_ID = "^ami-([0-9a-f]{8}|[0-9a-f]{17})$"
_PARAMETER = "^(arn:aws[a-z-]*:ssm:[a-z0-9-]+:([0-9]{12})?:parameter/)?[A-Za-z0-9_./-]+(:[A-Za-z0-9_.-]+)?$"
_SUPPLIED = "(self.affinity == 'DedicatedHost' && self.allocationStrategy == 'UserProvided')"


def cel_rules(rule_by_message: dict[str, str]) -> ConfigDict:
    validations: Any = [{"rule": rule, "message": message} for message, rule in rule_by_message.items()]
    return ConfigDict(json_schema_extra={_VALIDATIONS: validations})


@cache
def _compile(rule: str) -> cel.Expression:
    return cel.NewEnv(variables={"self": cel.Type.DYN}, extensions=[ext_strings.ExtStrings()]).compile(rule)


def _check_rules(config: Any, fields: Object) -> None:
    for each in config["json_schema_extra"][_VALIDATIONS]:
        if _compile(each["rule"]).eval(data={"self": fields}).value() is not True:
            raise ValueError(each["message"])


class CelModel(Model):
    # Checks the `cel_rules` in its `model_config` as the API server would, for commands that have no server.

    @model_validator(mode="after")
    def _obeys_cel_rules(self) -> Self:
        _check_rules(self.model_config, self.model_dump(exclude_none=True))
        return self


def compile_rules(base: type[CelModel] = CelModel) -> None:
    """Do now what validating the first spec would do."""
    for model in base.__subclasses__():
        model.model_rebuild()
        config: Any = model.model_config
        for each in config["json_schema_extra"][_VALIDATIONS]:
            _compile(each["rule"])
        compile_rules(model)


def _keyed_by(key: str) -> Any:
    """The API server refuses duplicates in a list that is a map. `_check_unique` does the same offline."""
    return Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]})


def _id(prefix: str) -> Any:
    return Field(pattern=f"^{prefix}-([0-9a-f]{{8}}|[0-9a-f]{{17}})$", max_length=32)


def _check_unique(values: list[str]) -> None:
    if repeated := [value for value in values if values.count(value) > 1]:
        raise ValueError(f"{repeated[0]} is given twice")


class Filter(Model):
    """An EC2 filter."""

    name: Annotated[str, Field(min_length=1)]
    """The filter's name, such as tag:tier or vpc-id."""
    values: Annotated[list[str], Field(min_length=1, max_length=200)]
    """The values, any of which may match. As in EC2, * and ? are wildcards unless a backslash precedes them."""


class Reference(CelModel):
    model_config = cel_rules({"give either id or filters": "has(self.id) != has(self.filters)"})

    id: str | None = None
    filters: Annotated[list[Filter], Field(min_length=1, max_length=20), _keyed_by("name")] | None = None
    """Selects everything that matches all of these EC2 filters."""

    @model_validator(mode="after")
    def _unique_filters(self) -> Self:
        _check_unique([each.name for each in self.filters or ()])
        return self


class SubnetReference(Reference):
    """A subnet, or several."""

    id: Annotated[str, _id("subnet")] | None = None
    """The subnet's id."""


class SecurityGroupReference(Reference):
    """A security group, or several."""

    id: Annotated[str, _id("sg")] | None = None
    """The group's id."""


class _Volume(CelModel):
    model_config = cel_rules(
        {
            "iops is required for io1 and io2, and allowed only for those and gp3": (
                "has(self.iops) ? has(self.type) && self.type in ['gp3', 'io1', 'io2']"
                " : !has(self.type) || !self.type.startsWith('io')"
            ),
            "throughput needs type gp3": "!has(self.throughput) || (has(self.type) && self.type == 'gp3')",
            "kmsKey cannot go with encrypted: false": "!has(self.kmsKey) || !has(self.encrypted) || self.encrypted",
        }
    )

    iops: Annotated[int, Field(ge=100)] | None = None
    """The provisioned IOPS. Required for io1 and io2, and optional for gp3."""
    throughput: Annotated[int, Field(ge=125)] | None = None
    """The throughput in MiB/s, for gp3."""
    encrypted: bool | None = None
    """Unless this is false, the volume is encrypted with kmsKey, or with the account's default key."""
    kms_key: Annotated[str, Field(pattern=_KMS_KEY, max_length=2048)] | None = None
    """The id, alias/NAME or ARN of the KMS key to encrypt with."""


class RootVolume(_Volume):
    """The root volume. It is deleted with its instance."""

    size: Annotated[int, Field(ge=8, le=65536)] | None = None
    """The size in GiB. By default, the AMI's."""
    type: Literal["gp2", "gp3", "io1", "io2"] | None = None
    """The EBS volume type. By default, the AMI's."""


class DataVolume(_Volume):
    """A further EBS volume, which is deleted with its instance. Your user data must format and mount it."""

    device_name: Annotated[str, Field(pattern=r"^(/dev/)?[a-z]+[0-9]*$", max_length=32)]
    """The device's name, such as /dev/sdf."""
    size: Annotated[int, Field(ge=1, le=65536)]
    """The size in GiB."""
    type: Literal["gp2", "gp3", "io1", "io2", "st1", "sc1"] = "gp3"
    """The EBS volume type."""


class ResourceTag(Model):
    """A tag."""

    model_config = cel_rules(
        {
            f"tag keys that start with aws: or {tags.PREFIX} are reserved": (
                f"!self.key.lowerAscii().startsWith('aws:') && !self.key.startsWith('{tags.PREFIX}')"
            )
        }
    )

    key: Annotated[str, Field(min_length=1, max_length=127)]
    """The tag's key, of up to 127 characters."""
    value: Annotated[str, Field(max_length=tags.MAX_VALUE_LENGTH)]
    """The tag's value, of up to 256 characters."""

    @field_validator("key")
    @classmethod
    def _not_reserved(cls, key: str) -> str:
        # Checked here and not by `CelModel`, so that the error names the field.
        _check_rules(cls.model_config, {"key": key})
        return key


class CpuOptions(Model):
    """Processor options."""

    nested_virtualization: Literal["enabled", "disabled"] | None = None
    """Whether the instances may run hypervisors of their own. Only some types can."""


class MetadataOptions(Model):
    """The instance metadata service. IMDSv2 is always required."""

    hop_limit: Annotated[int, Field(ge=1, le=64)] | None = None
    """The hop limit, 1 by default. With 2, Pods off the host's network reach the service and get the
    instance's role.
    """


class DedicatedHost(Model):
    """A host of yours."""

    id: Annotated[str, _id("h")]
    """The host's id."""


class HostPlacement(CelModel):
    """Placement on Dedicated Hosts."""

    model_config = cel_rules(
        {
            "dedicatedHost is required with affinity DedicatedHost and allocationStrategy UserProvided": (
                f"!{_SUPPLIED} || (has(self.dedicatedHost) && size(self.dedicatedHost) > 0)"
            ),
            "dedicatedHost is allowed only with affinity DedicatedHost and allocationStrategy UserProvided": (
                f"{_SUPPLIED} || !has(self.dedicatedHost)"
            ),
            "allocationStrategy Dynamic needs affinity DedicatedHost": (
                "self.affinity == 'DedicatedHost' || self.allocationStrategy != 'Dynamic'"
            ),
            "minZones needs allocationStrategy Dynamic": "!has(self.minZones) || self.allocationStrategy == 'Dynamic'",
        }
    )

    affinity: Literal["DedicatedHost", "AnyAvailable"]
    """DedicatedHost puts each instance on a known host. AnyAvailable lets EC2 pick one that has auto-placement on."""
    allocation_strategy: Literal["UserProvided", "Dynamic"] = "UserProvided"
    """Dynamic allocates and releases hosts as needed. UserProvided uses those in dedicatedHost."""
    dedicated_host: Annotated[list[DedicatedHost], Field(max_length=100), _keyed_by("id")] | None = None
    """Your hosts. They are never tagged or released."""
    min_zones: Annotated[int, Field(ge=1, le=30)] | None = None
    """Spread new instances evenly over this many of the subnets' zones, with a host in each. By default, 1."""

    @model_validator(mode="after")
    def _unique_hosts(self) -> Self:
        _check_unique([host.id for host in self.dedicated_host or ()])
        return self


class CapacityReservation(Model):
    """An On-Demand Capacity Reservation: the account's own, or one that is shared with it."""

    id: Annotated[str, _id("cr")]
    """The reservation's id."""


class AwsPlatform(CelModel):
    """What to launch in EC2, and where."""

    model_config = cel_rules(
        {
            "give either ami or amiParameter": "has(self.ami) != has(self.amiParameter)",
            "amiRevision and followAmiParameter need amiParameter": (
                "has(self.amiParameter) || !(has(self.amiRevision) || has(self.followAmiParameter))"
            ),
            "tenancy cannot go with hostPlacement, which puts instances on Dedicated Hosts": (
                "!has(self.tenancy) || !has(self.hostPlacement)"
            ),
            "capacityReservation cannot go with hostPlacement, since EC2 reserves no capacity on Dedicated Hosts": (
                "!has(self.capacityReservation) || !has(self.hostPlacement)"
            ),
        }
    )

    account: Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")] | None = None
    """The name of the AWSAccount to launch in. By default, the operator's own account and region."""
    instance_type: Annotated[str, Field(pattern=r"^[a-z0-9-]+\.[a-z0-9-]+$")]
    """The EC2 instance type, such as m5.large."""
    ami: Annotated[str, _id("ami")] | None = None
    """The image's id. Give this or amiParameter."""
    ami_parameter: Annotated[str, Field(pattern=_PARAMETER, max_length=1011)] | None = None
    """The name or ARN of an SSM parameter that holds the image's id. The pool keeps the value that it first reads."""
    ami_revision: Annotated[int, Field(ge=0, le=2**53)] | None = None
    """Raise this to roll the pool to the parameter's present value, and set it back to undo that. By default, 0."""
    follow_ami_parameter: bool | None = None
    """With true, the pool rolls to each new value of the parameter within five minutes."""
    subnets: Annotated[list[SubnetReference], Field(min_length=1, max_length=30)]
    """Instances are spread over these subnets' zones."""
    security_groups: Annotated[list[SecurityGroupReference], Field(max_length=16)] = Field(default_factory=list)
    """The instances' security groups. By default, the VPC's default group."""
    instance_profile: Annotated[str, Field(min_length=1)] | None = None
    """The name or ARN of an IAM instance profile."""
    root_volume: RootVolume | None = None
    """The root volume. By default it is as in the AMI, but encrypted."""
    data_volumes: Annotated[list[DataVolume], _keyed_by("deviceName")] = Field(default_factory=list, max_length=20)
    """Further EBS volumes for each instance."""
    resource_tags: Annotated[list[ResourceTag], _keyed_by("key")] = Field(
        default_factory=list, max_length=tags.MAX_USER_TAGS
    )
    """Tags for instances, their volumes and interfaces, and dynamic hosts. A change replaces no instance."""
    cpu_options: CpuOptions | None = None
    """Processor options."""
    metadata_options: MetadataOptions | None = None
    """The instance metadata service."""
    host_placement: HostPlacement | None = None
    """Puts the instances on Dedicated Hosts."""
    tenancy: Literal["default", "dedicated"] | None = None
    """With dedicated, instances run on hardware that no other account uses, and there are no hosts to manage."""
    capacity_reservation: CapacityReservation | None = None
    """Launch only into this reservation, and so only in its zone."""

    @field_validator("resource_tags")
    @classmethod
    def _unique_keys(cls, value: list[ResourceTag]) -> list[ResourceTag]:
        _check_unique([tag.key for tag in value])
        return value

    @field_validator("data_volumes")
    @classmethod
    def _unique_devices(cls, value: list[DataVolume]) -> list[DataVolume]:
        _check_unique([volume.device_name for volume in value])
        return value

    @property
    def encrypts(self) -> bool:
        return any(not volume or volume.encrypted is not False for volume in (self.root_volume, *self.data_volumes))

    @property
    def dynamic_hosts(self) -> bool:
        return bool(self.host_placement and self.host_placement.allocation_strategy == "Dynamic")

    @property
    def min_zones(self) -> int:
        return (self.host_placement and self.host_placement.min_zones) or 1

    @property
    def supplied_hosts(self) -> list[str]:
        return [host.id for host in (self.host_placement and self.host_placement.dedicated_host) or ()]

    @property
    def reservation_id(self) -> str:
        return self.capacity_reservation.id if self.capacity_reservation else ""

    @property
    def hop_limit(self) -> int | None:
        return self.metadata_options.hop_limit if self.metadata_options else None

    @property
    def nested_virtualization(self) -> str | None:
        return self.cpu_options.nested_virtualization if self.cpu_options else None
