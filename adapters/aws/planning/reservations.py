"""What a pool's capacity reservation has room for. Others may share it, so EC2 is asked for its free slots."""

from collections.abc import Sequence
from dataclasses import replace

from adapters.aws.planning.members import Member
from adapters.aws.planning.pending import PendingCreates
from adapters.aws.spec import PATH
from adapters.aws.state import Pool, Reservation

FULL = "ReservationFull"
FIELD = f"{PATH}.capacityReservation"


def free_slots(reservation: Reservation, pending: PendingCreates) -> int:
    return max(reservation.available - sum(each.unseen for each in pending.launches), 0)


def with_room_checked(pool: Pool, reservation: Reservation, members: Sequence[Member]) -> list[Member]:
    """An instance that runs in the reservation leaves its slot to its replacement. Any other needs a free one."""
    holders = {each.id for each in members if each.instance.reservation == reservation.id and not each.stopped}
    staying = sum(not each.draining for each in members)
    spare = reservation.available + sum(each.draining and each.id in holders for each in members)
    spare -= max(pool.replicas - staying, 0)
    checked = []
    for each in members:
        needs_a_slot = bool(each.outdated or each.unhealthy) and not each.draining and each.id not in holders
        checked.append(replace(each, no_room=f"{FIELD} has no room") if needs_a_slot and spare < 1 else each)
        spare -= needs_a_slot
    return checked


def roll_goes_on(pool: Pool, members: Sequence[Member], in_flight: int) -> bool:
    """Once a replacement is ready, an old instance goes. Only then does it show whether the next one has room."""
    is_starting = in_flight or any(each.current and not (each.ready or each.unhealthy) for each in members)
    return bool(pool.rolling and is_starting and any(each.outdated for each in members))


def is_full(pool: Pool, short: int) -> str:
    advice = "enlarge it, lower spec.replicas, or allow maxUnavailable if this is a replacement"
    return f"{FIELD}: {pool.aws.reservation_id} has no room for {short} more; {advice}"
