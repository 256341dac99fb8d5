"""One adapter's trouble does not reach the owner's other adapters, owners that never used it, or the log."""

from contextlib import asynccontextmanager

import anyio
import pytest

from adapters.kubernetes import Manifests
from reconciler import Adapter, ConfigurationError, Controller, Done, Observation, Plan
from tests.fixtures.widgets import CONFIG_MAP, SECRET, Widget, config_map, secret
from tests.world import eventually

PASSWORD = "hunter2-hunter2"


class Dns(Adapter):
    name = "dns"

    def __init__(self, trouble, namespace):
        self.trouble, self.namespace, self.watches = trouble, namespace, 0

    @asynccontextmanager
    async def connect(self, runtime):
        self.client = runtime.client
        if self.trouble == "connect":
            await self.log_in()
        yield

    async def log_in(self):
        await self.client.get(SECRET, "login", self.namespace)
        raise PermissionError(f"refused {PASSWORD}")

    async def watch(self, wake):
        self.watches += 1
        if self.trouble == "watch":
            await self.log_in()

    async def observe(self, scope):
        if self.trouble == "hang":
            await anyio.sleep_forever()
        if self.trouble == "outage":
            raise ConnectionError("down")
        return Observation()

    def plan(self, desired, observed, intents, now):
        if self.trouble == "plan":
            raise KeyError("zone")
        return Plan()

    async def execute(self, scope, step, token):
        return Done()


def with_dns(dns):
    controller = Controller(Widget, adapter=Manifests(CONFIG_MAP, SECRET))
    # The Secret gives the owner a finalizer.
    controller.component(name="page")(lambda widget: [config_map("page"), secret("key", key="value")])
    controller.component(name="record", adapter=dns, when=lambda widget: widget.spec["dns"])(lambda widget: True)
    return controller


@pytest.mark.parametrize(
    ("trouble", "message"),
    [("outage", "ConnectionError: down"), ("plan", "KeyError: 'zone'"), ("hang", "observe did not return in time")],
)
async def test_the_other_adapters_go_on_and_status_names_the_one_at_fault(world, trouble, message):
    async with world.operator(with_dns(Dns(trouble, world.namespace)), pass_timeout=6):
        await world.create(dns=True)
        await world.reports("ReconciliationError", f"adapter dns: {message}")
        await eventually(lambda: world.client.get(CONFIG_MAP, "page", world.namespace))


async def test_an_outage_does_not_reach_an_owner_that_never_used_the_adapter(world):
    async with world.operator(with_dns(Dns("outage", world.namespace))):
        await world.create(dns=False)
        await world.ready()
        await world.remove()
        await world.removed()


async def test_what_connect_and_watch_have_read_is_masked(world, capsys):
    login = secret("login", password=PASSWORD)
    await world.client.create(login | {"metadata": {"name": "login", "namespace": world.namespace}})
    async with world.operator(with_dns(dns := Dns("watch", world.namespace))):
        await eventually(lambda: dns.watches > 1)
    logged = "".join(capsys.readouterr())
    assert "refused ***" in logged
    assert PASSWORD not in logged

    refusal = pytest.RaisesExc(
        ConfigurationError, match=r"adapter dns cannot connect: PermissionError: refused \*\*\*$"
    )
    with pytest.RaisesGroup(refusal, flatten_subgroups=True, allow_unwrapped=True):
        async with world.operator(with_dns(Dns("connect", world.namespace))):
            await anyio.sleep(30)
