"""Tenants who keep changing their minds, and an audit of the cluster and the cloud against what they last asked for."""

import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import anyio

from adapters.aws.simulator import Account
from benchmarks.board import is_ready
from benchmarks.ec2_calls import pool
from benchmarks.soak.patience import Patience
from reconciler import ApiError, Client, KubeError, Object

API, NAMESPACE = "reconciler.dev/v1alpha1", "default"
PLANE, POOL, LEDGER = f"{API}/ControlPlane", f"{API}/NodePool", f"{API}/Ledger"
SHOP, CHECK = "charts.example.com/v1/Shop", "example.com/v1/Check"
_MOST = {PLANE: 15, POOL: 5, LEDGER: 5, SHOP: 4, CHECK: 6}
# `writers.py` tells a request's owner by these.
_PREFIXES = {PLANE: "plane", POOL: "pool", LEDGER: "ledger", SHOP: "shop", CHECK: "check"}
_STEADY = "steady"
_SWITCHES = {"cache": "v1/Service", "web": "apps/v1/Deployment", "reader": "rbac.authorization.k8s.io/v1/ClusterRole"}
_CHILDREN = {"base": "v1/ConfigMap", **_SWITCHES}
_Result = TypeVar("_Result")


def blueprint(release: int) -> Object:
    labels = {"app": "${{ metadata.name }}"}
    container = {"name": "web", "image": "example.com/web:1", "envFrom": [{"configMapRef": {"name": _name("base")}}]}
    contents: dict[str, Object] = {
        "base": {"data": {"edition": "${{ string(values.edition) }}", "release": str(release)}},
        "cache": {"spec": {"ports": [{"port": 80}]}},
        "web": {
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            }
        },
        "reader": {"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]},
    }
    components = []
    for part, kind in _CHILDREN.items():
        api_version, _, kind_name = kind.rpartition("/")
        manifest = {"apiVersion": api_version, "kind": kind_name, "metadata": {"name": _name(part)}, **contents[part]}
        conditional = {"when": f"values.{part}", "dependsOn": ["base"]} if part in _SWITCHES else {}
        components.append({"name": part, "resources": [{"manifest": manifest}], **conditional})
    spec = {
        "allowClusterScope": True,
        "namespaceSelector": {},
        "rollout": {"maxConcurrent": 4},
        "components": components,
    }
    return {"apiVersion": API, "kind": "Blueprint", "metadata": {"name": "soak"}, "spec": spec}


def _name(part: str) -> str:
    return f"${{{{ metadata.name }}}}-{part}"


@dataclass
class Tenants:
    client: Client
    account: Account
    monitors: dict[str, Object]
    ledgers: Path
    rng: random.Random
    changes: int = 0
    releases: int = 0
    _specs: dict[str, dict[str, Object]] = field(default_factory=lambda: {kind: {} for kind in _MOST})
    _base_uids: dict[str, str] = field(default_factory=dict)
    _passwords: dict[str, str] = field(default_factory=dict)
    _most_shared_launches: int = 0

    async def begin(self) -> None:
        await self.client.apply(blueprint(0))
        patience = Patience(60)
        while await self._admits_a_bad_ledger():
            if patience.has_run_out():
                raise SystemExit("the webhooks were never set up")
            await anyio.sleep(0.2)
        await self._apply(POOL, _STEADY, _pool_spec(3, "c8i.12xlarge", dedicated=True))

    async def change_something(self) -> None:
        kind = self.rng.choice((PLANE, PLANE, PLANE, POOL, POOL, LEDGER, SHOP, CHECK))
        existing = [name for name in self._specs[kind] if name != _STEADY]
        self.changes += 1
        if self.rng.random() < 0.02:
            self.releases += 1
            await _insist(lambda: self.client.apply(blueprint(self.releases)))
            return
        if existing and self.rng.random() < 0.2:
            await self._delete(kind, self.rng.choice(existing))
            return
        name = self.rng.choice(existing) if len(existing) >= _MOST[kind] else f"{_PREFIXES[kind]}-{self.changes}"
        await self._edit(kind, name)

    @asynccontextmanager
    async def edits_to_be_lost(self) -> AsyncIterator[None]:
        """Edit every owner, and afterwards expect the specs of before."""
        before = {kind: dict(specs) for kind, specs in self._specs.items()}
        for kind, name in [(kind, name) for kind, specs in before.items() for name in specs if name != _STEADY]:
            self.changes += 1
            await self._edit(kind, name, to_be_lost=True)
        yield
        for name, spec in before[POOL].items():
            self._expect_launches(name, spec)
        self._specs = before

    async def _edit(self, kind: str, name: str, *, to_be_lost: bool = False) -> None:
        if kind == SHOP:
            await self._apply(SHOP, name, {"version": str(self.changes)})
            return
        if kind == CHECK:
            # A new region replaces the monitor. Only etcd has the new one's id, so a restore would lose it for good.
            region = self._specs[CHECK][name]["region"] if to_be_lost else self.rng.choice(("eu", "eu", "us"))
            await self._apply(CHECK, name, {"url": f"https://example.com/{self.changes}", "region": region})
            return
        if kind == LEDGER:
            await self._apply(LEDGER, name, {"entry": self.changes})
            return
        if kind == PLANE:
            values = {part: self.rng.random() < 0.5 for part in _SWITCHES} | {"edition": self.changes}
            await self._apply(PLANE, name, {"blueprint": "soak", "values": values})
            return
        replicas, dedicated = self.rng.randint(0, 4), int(name.partition("-")[2]) % 2 == 0
        spec = _pool_spec(replicas, "c8i.24xlarge" if dedicated else "m5.large", dedicated)
        self._expect_launches(name, spec)
        await self._apply(POOL, name, spec)

    def _expect_launches(self, name: str, spec: Object) -> None:
        if "hostPlacement" not in spec["platform"]["aws"]:
            self._most_shared_launches += max(0, spec["replicas"] - self._specs[POOL].get(name, {}).get("replicas", 0))

    async def leave(self) -> None:
        for kind, specs in self._specs.items():
            for name in list(specs):
                await self._delete(kind, name)

    async def differences(self) -> list[str]:
        """Between what is and what was asked for. Time may fix these."""
        found = []
        for kind, specs in self._specs.items():
            owners = {each["metadata"]["name"]: each for each in await self._list(kind)}
            found += (f"{kind} {name} has not gone" for name in owners.keys() - specs.keys())
            found += (
                f"{kind} {name} is not ready: {owners[name].get('status', {}).get('conditions')}"
                for name in specs
                if not is_ready(owners[name])
            )
            found += (f"{kind} {name} has open intents" for name in specs if _has_intents(owners[name]))
        for part, kind in _CHILDREN.items():
            live = {each["metadata"]["name"] for each in await self._list(kind, "reconciler.dev/owner")}
            wanted = {f"{name}-{part}" for name, spec in self._specs[PLANE].items() if spec["values"].get(part, True)}
            wanted |= {f"{name}-page" for name in self._specs[LEDGER] if part == "base"}
            wanted |= {name for name in self._specs[SHOP] if part == "web"}
            found += (f"{kind} {name} has leaked" for name in live - wanted)
            found += (f"{kind} {name} is missing" for name in wanted - live)
        for base in await self._list(_CHILDREN["base"], "reconciler.dev/component=base"):
            name, data = base["metadata"]["name"].removesuffix("-base"), base["data"]
            edition = self._specs[PLANE].get(name, {}).get("values", {}).get("edition")
            if data != {"edition": str(edition), "release": str(self.releases)}:
                found.append(f"{name} has {data}")
        found += await self._shop_differences()
        return [*found, *self._cloud_differences(), *self._ledger_differences(), *self._monitor_differences()]

    async def harm(self) -> list[str]:
        """What was deleted or duplicated wrongly, which no later reconcile makes good. Call it when converged."""
        found = []
        for base in await self._list(_CHILDREN["base"], "reconciler.dev/component=base"):
            name, uid = base["metadata"]["name"], base["metadata"]["uid"]
            if self._base_uids.setdefault(name, uid) != uid:
                found.append(f"ConfigMap {name} was deleted while it was wanted")
        for secret in await self._list("v1/Secret", "reconciler.dev/owner"):
            name, password = secret["metadata"]["name"], secret["data"].get("PASSWORD")
            if password and self._passwords.setdefault(name, password) != password:
                found.append(f"the password that a chart made for {name} has changed")
        for folder in self.ledgers.iterdir():
            runs = Counter(each.name.partition("-")[0] for each in folder.iterdir())
            found += (f"{folder.name} recorded {entry} under {n} tokens" for entry, n in runs.items() if n > 1)
        if await self._list(LEDGER, "admitted!=yes") or await self._admits_a_bad_ledger():
            found.append("a Ledger got past the webhooks")
        instances = self.account.instances()
        steady = {each["id"] for each in instances if each["type"] == "c8i.12xlarge"}
        if len(steady) != 3:
            found.append(f"the pool that nobody edits has had {len(steady)} instances, not 3")
        if (shared := sum(each["type"] == "m5.large" for each in instances)) > self._most_shared_launches:
            found.append(f"{shared} instances were launched, and only {self._most_shared_launches} were ever asked for")
        return found

    async def _shop_differences(self) -> list[str]:
        shops = self._specs[SHOP]
        found = [f"the hook {each['metadata']['name']} is left" for each in await self._list("batch/v1/Job")]
        live = {each["metadata"]["name"] for each in await self._list("v1/Secret", "reconciler.dev/owner")}
        wanted = {each for name in shops for each in (f"{name}-login", f"reconciler.chart.{name}")}
        found += (f"Secret {name} {'has leaked' if name in live else 'is missing'}" for name in live ^ wanted)
        for web in await self._list(_CHILDREN["web"], "reconciler.dev/owner"):
            name, [container] = web["metadata"]["name"], web["spec"]["template"]["spec"]["containers"]
            if name in shops and container["image"] != f"example.com/shop:{shops[name]['version']}":
                found.append(f"{name} runs {container['image']}")
        return found

    def _monitor_differences(self) -> Iterator[str]:
        live = Counter((each["name"], each["url"], each["region"]) for each in self.monitors.values())
        wanted = Counter(
            (f"{NAMESPACE}/{name}", each["url"], each["region"]) for name, each in self._specs[CHECK].items()
        )
        yield from (f"the monitor {each} has leaked" for each in live - wanted)
        yield from (f"the monitor {each} is missing" for each in wanted - live)

    def _cloud_differences(self) -> Iterator[str]:
        instances, wanted = self.account.live_instances(), sum(spec["replicas"] for spec in self._specs[POOL].values())
        if len(instances) != wanted:
            yield f"{len(instances)} instances are alive for {wanted} replicas"
        occupied = {each["parameters"].get("Placement", {}).get("HostId") for each in instances}
        yield from (f"host {each['id']} is empty" for each in self.account.live_hosts() if each["id"] not in occupied)

    def _ledger_differences(self) -> Iterator[str]:
        yield from (f"{each} has leaked" for each in self.ledgers.iterdir() if each.name not in self._specs[LEDGER])
        for name, spec in self._specs[LEDGER].items():
            if not any(self.ledgers.glob(f"{name}/{spec['entry']}-*")):
                yield f"the task of {name} has not run"
            if not any(time.time() - each.stat().st_mtime < 5 for each in self.ledgers.glob(f"{name}/tick")):
                yield f"the timer of {name} has stopped"

    async def _admits_a_bad_ledger(self) -> bool:
        with suppress(ApiError):
            return bool(await self.client.create(_owner(LEDGER, "bad", {"entry": -1}), dry_run=True))
        return False

    async def _apply(self, kind: str, name: str, spec: Object) -> None:
        await _insist(lambda: self.client.apply(_owner(kind, name, spec)))
        self._specs[kind][name] = spec

    async def _delete(self, kind: str, name: str) -> None:
        await _insist(lambda: self.client.delete(kind, name, NAMESPACE))
        del self._specs[kind][name]

    async def _list(self, kind: str, selector: str = "") -> list[Object]:
        return await _insist(lambda: self.client.list(kind, selector=selector))


def _owner(kind: str, name: str, spec: Object) -> Object:
    metadata = {"name": name, "namespace": NAMESPACE}
    api_version, _, kind_name = kind.rpartition("/")
    return {"apiVersion": api_version, "kind": kind_name, "metadata": metadata, "spec": spec}


def _pool_spec(replicas: int, instance_type: str, dedicated: bool) -> Object:
    spec = pool("", replicas)["spec"]
    spec["platform"]["aws"]["instanceType"] = instance_type
    if dedicated:
        spec["platform"]["aws"]["hostPlacement"] = {"affinity": "DedicatedHost", "allocationStrategy": "Dynamic"}
    return spec


def _has_intents(owner: Object) -> bool:
    return bool(owner.get("status", {}).get("journal", {}).get("intents"))


async def _insist(request: Callable[[], Awaitable[_Result]]) -> _Result:
    """The API server is restarted under the tenants too, and at times no replica serves the webhooks."""
    patience = Patience(60)
    while not patience.has_run_out():
        try:
            return await request()
        except KubeError:
            await anyio.sleep(0.3)
    return await request()
