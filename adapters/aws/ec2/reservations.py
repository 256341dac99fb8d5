"""Looking up a pool's capacity reservation, and checking that the pool's instances can run in it."""

from dataclasses import replace

from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.lookups import LookupResult, or_nothing
from adapters.aws.spec import PATH, AwsPlatform
from adapters.aws.state import Reservation, ResolvedRefs
from reconciler import Object

# An AMI and a reservation have the same name only for these. EC2 judges the others, such as BYOL, at the launch.
_PLAIN_PLATFORMS = {"Linux/UNIX", "Red Hat Enterprise Linux", "SUSE Linux", "Ubuntu Pro", "Windows"}
_ENDED = ("expired", "cancelled", "failed", "payment-failed", "unsupported")


async def with_reservation(ec2: Ec2, aws: AwsPlatform, lookup: LookupResult) -> LookupResult:
    """Add the reservation, and leave only the subnets in its zone. Its free slots are read again for every plan."""
    id, refs = aws.reservation_id, lookup.refs
    if not id or refs is None:
        return lookup
    described = next(iter(await or_nothing(ec2.capacity_reservation(id))), {})
    if problem := _problem(described, aws, refs):
        return LookupResult(refs, [*lookup.errors, f"{PATH}.capacityReservation: {id} {problem}"])
    # Another account that shares its reservation may call the zone by another name.
    zone = refs.zones_by_id[described["AvailabilityZoneId"]]
    subnets = [each for each in refs.subnets if each.zone == zone]
    reservation = Reservation(id, described["AvailableInstanceCount"])
    return LookupResult(replace(refs, subnets=subnets, reservation=reservation), lookup.errors)


def _problem(described: Object, aws: AwsPlatform, refs: ResolvedRefs) -> str:
    if not described:
        return "does not exist in this region, or is not shared with this account"
    if (state := described["State"]) in _ENDED:
        return f"has ended ({state}); name another, or remove the field, which replaces no instance"
    if state != "active":
        return f"is {state}, and takes instances only once it is active"
    if described.get("ReservationType") == "capacity-block":
        return "is a Capacity Block, which a pool cannot use; name an On-Demand Capacity Reservation"
    if described.get("PlacementGroupArn"):
        return "is in a placement group, which a pool cannot launch into"
    if described["InstanceType"] != aws.instance_type:
        return f"is for {described['InstanceType']}, not {aws.instance_type}"
    if described["Tenancy"] != (tenancy := aws.tenancy or "default"):
        return f"has the tenancy {described['Tenancy']}, and {PATH}.tenancy is {tenancy}"
    platforms = {described["InstancePlatform"], refs.platform}
    if len(platforms) > 1 and platforms <= _PLAIN_PLATFORMS:
        return f"is for {described['InstancePlatform']}, and {aws.ami} is {refs.platform}"
    if (zone_id := described["AvailabilityZoneId"]) not in refs.zones_by_id:
        return f"is in the zone with the id {zone_id}, where the pool has no subnet; add one"
    return ""
