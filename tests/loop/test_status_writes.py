"""Whatever the model says of status, Ready gets written, and a converged owner is left alone."""

from typing import Annotated

from pydantic import Field

from reconciler import CelRule, Controller, CustomResource, Model, Operator, Status


class Spec(Model):
    port: int


class Endpoint(Model):
    zone: str | None
    weight: int = 1


class DoorStatus(Status):
    address: str
    port: Annotated[int, CelRule("self != 13", "is unlucky")] | None = None
    phase: str = "Pending"
    endpoints: list[Endpoint] = Field(default_factory=list)


class Door(CustomResource, group="status.example.com", version="v1"):
    spec: Spec
    status: DoorStatus | None = None


async def test_ready_is_written_whatever_a_status_function_gives(make_world, install):
    doors = Controller(Door)

    @doors.status
    def report(door):
        return {
            "port": door.spec.port**2 // door.spec.port,
            "phase": None,
            "endpoints": [{"zone": None}, Endpoint(zone=None)],
        }

    async with (
        make_world("status.example.com/v1/Door", install(Operator("doors", doors))) as world,
        world.operator(doors),
    ):
        await world.create(port=0)
        await world.reports("ReconciliationError", "ZeroDivisionError")
        await world.edit(port=1)
        assert (await world.ready())["status"]["endpoints"] == [{}, {"weight": 1}]
        await world.settle()
        before = len(world.writes("doors"))
        await world.settle()
        assert len(world.writes("doors")) == before
        await world.edit(port=13)
        assert (await world.reports("ReconciliationError", "is unlucky"))["status"]["port"] == 1
