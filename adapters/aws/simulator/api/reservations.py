"""Capacity reservations: DescribeCapacityReservations, and the launches that run in one."""

from adapters.aws.simulator.api.call import Call
from adapters.aws.simulator.api.listing import Listing
from adapters.aws.simulator.model.region import Region
from adapters.aws.simulator.model.resources import CapacityReservation, Instance, Launch
from adapters.aws.simulator.protocol.wire import Document

_LISTING = Listing(CapacityReservation, "CapacityReservationIds", {"state": lambda each, at: each.state.at(at)})


def target_of(request: Document) -> str | None:
    target = request.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    id: str | None = target.get("CapacityReservationId")
    return id


def arn_of(region: Region, id: str) -> str:
    """A shared reservation keeps its owner's account in its ARN."""
    reservation = region.get(CapacityReservation, id)
    owner = reservation.owner if reservation and reservation.owner else region.owner.in_arns
    return f"arn:{region.partition}:ec2:{region.name}:{owner}:{CapacityReservation.kind}/{id}"


def room_for(region: Region, launch: Launch, reservation: CapacityReservation) -> int:
    asked = launch.type.name, launch.subnet.zone, launch.tenancy, launch.image.platform
    fits = asked == (reservation.instance_type, reservation.zone, reservation.tenancy, reservation.platform)
    return _available(region, reservation, region.now) if fits else 0


def running_in(instance: Instance, time: float) -> CapacityReservation | None:
    """An instance outlives its reservation, and a stopped one holds no slot."""
    reservation = instance.launch.capacity_reservation
    return reservation if reservation and reservation.state.at(time) == "active" and instance.is_active(time) else None


def describe_capacity_reservations(call: Call) -> Document:
    region, at = call.region, call.region.horizon

    def describe(each: CapacityReservation) -> Document:
        # The name of a shared reservation's zone is taken to be its owner's, which is the harder case for a client.
        names = list(region.zones)
        return {
            "CapacityReservationId": each.id,
            "CapacityReservationArn": arn_of(region, each.id),
            "OwnerId": each.owner or region.owner.id,
            "AvailabilityZone": names[names.index(each.zone) - 1] if each.owner else each.zone,
            "AvailabilityZoneId": region.zones[each.zone],
            "InstanceType": each.instance_type,
            "InstancePlatform": each.platform,
            "Tenancy": each.tenancy,
            "TotalInstanceCount": each.count.at(at),
            "AvailableInstanceCount": _available(region, each, at),
            "State": each.state.at(at),
            "InstanceMatchCriteria": "targeted",
            "ReservationType": each.reservation_type,
        }

    return _LISTING.reply(call, "CapacityReservations", describe)


def _available(region: Region, reservation: CapacityReservation, time: float) -> int:
    if reservation.state.at(time) != "active":
        return 0
    return max(reservation.count.at(time) - sum(running_in(e, time) is reservation for e in region.every(Instance)), 0)
