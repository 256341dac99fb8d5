import json

from reconciler import Adapter, Controller, Done, Observation, Plan, Resource, Step
from tests.fixtures.widgets import Widget


class Lagging(Adapter):
    """A service whose reads never show what was created."""

    name = "lagging"

    def __init__(self, parameters):
        self.parameters, self.sends, self.read_back = parameters, [], []

    async def observe(self, scope):
        return Observation()

    def plan(self, desired, observed, intents, now):
        self.read_back = [(each.parameters, each.result) for each in intents]
        return Plan([Step("create", Resource("a", "Thing", "a"), intent=self.parameters)])

    async def execute(self, scope, step, token):
        self.sends.append(token)
        return Done({"address": None})


async def test_an_intent_comes_back_from_status_as_it_was_and_is_sent_once(world):
    parameters = {"zone": None, "disks": [{"key": None}], "id": 2**64 + 1, "ratio": 0.1}
    service = Lagging(parameters)
    controller = Controller(Widget, adapter=service)
    controller.component(name="a")(lambda widget: None)
    await world.create()
    for _ in range(2):
        async with world.operator(controller):
            await world.settle()
    assert len(service.sends) == 1
    assert json.dumps(service.read_back) == json.dumps([(parameters, {"address": None})])
