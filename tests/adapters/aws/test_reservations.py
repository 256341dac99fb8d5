"""Rolls into and within a capacity reservation, with lagging reads and kills."""

from dataclasses import replace
from random import Random

import pytest

from adapters.aws.planning import planner
from adapters.aws.spec import CapacityReservation
from adapters.aws.state import Reservation
from tests.adapters.aws.model import SUBNETS, Model, pool

ID = "cr-00000000"


class Reserved(Model):
    def __init__(self, seed, total):
        super().__init__(Random(seed), 2, nodes=True, planner=self.plan_with_reservation)
        self.total, self.reasons = total, set()

    def free(self):
        return self.total - sum(each.reservation == ID and not each.gone for each in self.instances.values())

    def plan_with_reservation(self, desired, *rest):
        if desired.pool.aws.capacity_reservation:
            refs = replace(desired.refs, subnets=SUBNETS[:1], reservation=Reservation(ID, self.free()))
            desired = replace(desired, refs=refs)
        plan = planner.plan(desired, *rest)
        if (degraded := plan.result.conditions.get("Degraded")) and degraded.holds:
            self.reasons.add(degraded.reason)
        return plan

    def launch(self, step, wanted):
        before = set(self.instances)
        super().launch(step, wanted)
        for id in self.instances.keys() - before:
            self.instances[id] = replace(self.instances[id], reservation=wanted.aws.reservation_id)
        assert self.free() >= 0


def reserved(wanted):
    return replace(wanted, aws=wanted.aws.model_copy(update={"capacity_reservation": CapacityReservation(id=ID)}))


@pytest.mark.parametrize(("surge", "unavailable"), [(1, 0), (0, 1), (2, 2)])
@pytest.mark.parametrize("seed", range(5))
def test_a_reservation_of_just_the_pools_size_is_not_reported_full_while_the_pool_moves_in(seed, surge, unavailable):
    model, wanted = Reserved(seed, 4), pool(4, max_surge=surge, max_unavailable=unavailable)
    model.converge(wanted)
    model.converge(reserved(wanted))
    assert ([each.reservation for each in model.alive()], model.reasons) == ([ID] * 4, set())


@pytest.mark.parametrize(("surge", "unavailable"), [(1, 0), (0, 1), (2, 2)])
@pytest.mark.parametrize("seed", range(5))
def test_a_reservation_that_is_too_small_costs_no_instance(seed, surge, unavailable):
    model, wanted = Reserved(seed, 3), pool(5, max_surge=surge, max_unavailable=unavailable)
    model.converge(wanted)
    model.converge(reserved(wanted))
    assert (len(model.ready()), model.free(), model.reasons) == (5, 0, {"ReservationFull"})


@pytest.mark.parametrize("surge", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_a_roll_in_a_full_reservation_reuses_its_own_slots(seed, surge):
    model = Reserved(seed, 3)
    model.converge(reserved(pool(3)))
    first = set(model.instances)
    model.converge(reserved(pool(3, ami=1, max_surge=surge, max_unavailable=1)))
    assert (len(model.ready()), first & {each.id for each in model.alive()}, model.reasons) == (3, set(), set())
