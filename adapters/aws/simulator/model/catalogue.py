"""What every account has in common: the zones of a region, and the instance types."""

import re
from dataclasses import dataclass

REGION = "us-east-1"
OWNER = "123456789012"
VPC = "vpc-0123456789abcdef0"


def zones_of(region: str) -> dict[str, str]:
    """The id of each zone, by name."""
    short = re.sub("north|south|east|west|central|gov", lambda word: word[0][0], region).replace("-", "")
    return {f"{region}{letter}": f"{short}-az{number}" for letter, number in zip("abc", "124", strict=True)}


def partition_of(region: str) -> str:
    return "aws-cn" if region.startswith("cn-") else "aws-us-gov" if region.startswith("us-gov-") else "aws"


@dataclass(frozen=True)
class Family:
    """`host_vcpus` is 0 for a family that has no Dedicated Hosts."""

    name: str
    architecture: str
    mib_per_vcpu: int
    host_vcpus: int
    sizes: str

    @property
    def threads_per_core(self) -> int:
        return 2 if self.architecture == "x86_64" else 1

    @property
    def is_mac(self) -> bool:
        return self.architecture.endswith("_mac")


@dataclass(frozen=True)
class InstanceType:
    name: str
    family: Family
    vcpus: int

    @property
    def cores(self) -> int:
        return self.vcpus // self.family.threads_per_core

    @property
    def is_metal(self) -> bool:
        return ".metal" in self.name

    def nests(self, families: tuple[str, ...]) -> bool:
        return self.family.name in families and not self.is_metal


def _vcpus(family: Family, size: str) -> int:
    if size.startswith("metal"):
        return family.host_vcpus
    return {"medium": 1, "large": 2, "xlarge": 4}.get(size) or 4 * int(size.removesuffix("xlarge"))


_COMMON = "large xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge"
FAMILIES = {
    family.name: family
    for family in (
        Family("m5", "x86_64", 4096, 96, f"{_COMMON} 24xlarge metal"),
        Family("m6g", "arm64", 4096, 64, f"medium {_COMMON} metal"),
        Family("c8i", "x86_64", 2048, 192, f"{_COMMON} 24xlarge 48xlarge metal-48xl"),
        Family("c8i-flex", "x86_64", 2048, 0, _COMMON),
        Family("m8i", "x86_64", 4096, 192, f"{_COMMON} 24xlarge 48xlarge metal-48xl"),
        Family("r8i", "x86_64", 8192, 192, f"{_COMMON} 24xlarge 48xlarge metal-48xl"),
        Family("mac2", "arm64_mac", 2048, 8, "metal"),
    )
}
TYPES = {
    f"{family.name}.{size}": InstanceType(f"{family.name}.{size}", family, _vcpus(family, size))
    for family in FAMILIES.values()
    for size in family.sizes.split()
}
