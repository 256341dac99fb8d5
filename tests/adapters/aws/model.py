"""A model of EC2 in which everything takes a random time to happen and to show."""

import itertools
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from random import Random

from adapters.aws.planning import planner
from adapters.aws.spec import AwsPlatform
from adapters.aws.state import (
    CreateFailure,
    Headroom,
    Host,
    Instance,
    Node,
    ObservedPool,
    Pool,
    ResolvedPool,
    ResolvedRefs,
    Slots,
    Subnet,
)
from reconciler import Intent, Verdict

SUBNETS = [Subnet(f"subnet-0000000{n}", f"zone-{n}") for n in range(3)]
SUPPLIED = [f"h-0000000{n}" for n in range(3)]
PLACEMENTS = {
    "shared": None,
    "any": {"affinity": "AnyAvailable"},
    "dynamic": {"affinity": "DedicatedHost", "allocationStrategy": "Dynamic"},
    "supplied": {"affinity": "DedicatedHost", "dedicatedHost": [{"id": id} for id in SUPPLIED]},
}
TYPE = "m5.large"
UID = "5d0e"
SETTLE_WINDOW = timedelta(seconds=20)


@cache
def platform(placement, ami):
    subnets = [{"id": subnet.id} for subnet in SUBNETS]
    return AwsPlatform(instanceType=TYPE, ami=f"ami-0000000{ami}", subnets=subnets, hostPlacement=PLACEMENTS[placement])


def pool(replicas, placement="shared", ami=0, **options):
    return Pool(name="p", replicas=replicas, aws=platform(placement, ami), **options)


def tags_of(request):
    return {tag["Key"]: tag["Value"] for tag in request["TagSpecifications"][0]["Tags"]}


class Model:
    """Checks what must hold at every step, against the truth and not against what the planner saw."""

    def __init__(self, random, per_host, *, nodes=False, planner=planner.plan):
        self.planner = planner
        self.random, self.per_host, self.with_nodes = random, per_host, nodes
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.instances, self.hosts, self.nodes, self.intents = {}, {}, {}, {}
        self.hidden = set()
        self.ids = itertools.count()
        self.notes, self.subnets, self.supplied_states = frozenset(), SUBNETS, {}
        self.observed = {}
        """Further fields of what the planner sees."""
        self.homes = None
        """If set, how many instances each zone must keep through every step, within the rolling bounds."""
        self.full_zones, self.failures = set(), {}
        self.most_hosts, self.unsent = None, set()

    def zones(self):
        return Counter(each.zone for each in self.alive())

    def alive(self):
        return [each for each in self.instances.values() if not each.terminating]

    def ready(self):
        def serving(instance):
            node = self.nodes.get(instance.id)
            return not self.with_nodes or (node and not node.drain_started)

        return [each for each in self.alive() if each.state == "running" and serving(each)]

    def held_hosts(self):
        return [host for host in self.hosts.values() if not host.gone]

    def occupants(self, host):
        return frozenset(each.id for each in self.instances.values() if each.host == host and not each.gone)

    def show(self, host, total):
        occupants = self.occupants(host.id)
        return replace(host, occupants=occupants, slots={TYPE: Slots(total - len(occupants), total)})

    def plan(self, wanted, validation=True):
        headroom = self.most_hosts and Headroom(self.most_hosts - len(self.held_hosts()), "the limit")
        observed = ObservedPool(
            place="ec2",
            account="123456789012/test",
            notes=self.notes,
            instances=[each for each in self.instances.values() if each.id not in self.hidden],
            hosts=[self.show(each, self.per_host) for each in self.hosts.values() if each.id not in self.hidden],
            nodes={id: node for id, node in self.nodes.items() if id not in self.hidden},
            **{"uid": UID, "failures": [*self.failures.values()], "host_headroom": headroom} | self.observed,
        )
        supplied = [
            self.show(Host(id=id, state=self.supplied_states.get(id, "available"), zone=subnet.zone, supports=TYPE), 8)
            for id, subnet in zip(SUPPLIED, SUBNETS, strict=True)
            if wanted and wanted.aws.supplied_hosts
        ]
        refs = ResolvedRefs(
            subnets=self.subnets, matches=[(0, each.id) for each in self.subnets], supplied_hosts=supplied
        )
        resolved = wanted and ResolvedPool(wanted, refs, Verdict(validation), ec2_outage=observed.ec2_outage)
        return self.planner(resolved, observed, list(self.intents.values()), self.now)

    def reconcile(self, wanted, validation=True):
        """Run a random part of one plan, as if killed midway. Returns whether there was nothing to do."""
        plan, before = self.plan(wanted, validation), self.notes
        self.notes = frozenset(map(str, plan.notes))
        for token in plan.seen:
            del self.intents[token]
        for step in plan.steps:
            if self.random.random() < 0.8:
                getattr(self, step.verb)(step, wanted)
        if self.homes:
            assert (self.zones() - self.homes).total() <= wanted.max_surge + wanted.max_unavailable
            assert self.zones().keys() <= self.homes.keys()
        assert not self.most_hosts or len(self.held_hosts()) <= self.most_hosts
        is_waiting = self.full_zones and plan.readiness["machines"].rolling_out
        self.now += timedelta(seconds=4 if is_waiting else 0)
        idle = not (plan.steps or self.intents or self.hidden or is_waiting or self.notes != before)
        return not self.tick() and idle

    def killed_before_sending(self, wanted):
        """Some of one plan's creates are in the journal, and EC2 never hears of them unless they are sent again."""
        plan = self.plan(wanted)
        self.notes = frozenset(map(str, plan.notes))
        for step in plan.steps:
            if step.intent and self.random.random() < 0.6 and not self.intent_of(step):
                self.unsent.add(self.open_intent(step).token)

    def intent_of(self, step):
        same = (
            each for each in self.intents.values() if (each.name, each.parameters) == (step.target.name, step.intent)
        )
        return next(same, None)

    def open_intent(self, step):
        intent = Intent(f"t{next(self.ids)}", "machines", step.target.kind, step.target.name, step.intent, self.now)
        self.intents[intent.token] = intent
        return intent

    def converge(self, wanted, validation=True):
        for _ in range(600):
            if self.reconcile(wanted, validation):
                return
        raise AssertionError(f"no convergence: {self.plan(wanted, validation)}")

    def tick(self):
        self.now += timedelta(seconds=1)
        self.hidden = {id for id in sorted(self.hidden) if self.random.random() < 0.5}
        for token in sorted(self.unsent):
            if self.now - self.intents[token].sent > SETTLE_WINDOW:
                self.unsent.remove(token)
                del self.intents[token]
        changing = False
        for id, each in self.instances.items():
            if following := {"pending": "running", "shutting-down": "terminated"}.get(each.state):
                changing = True
                if self.random.random() < 0.5:
                    self.instances[id] = replace(each, state=following)
                    if following == "running" and self.with_nodes:
                        self.nodes[id] = Node(name=id, uid=id, instance=id, ready=True, since=self.now)
        return changing

    def send(self, step, create):
        """As the engine would: a token acts once, and an answer can be lost."""
        intent = self.intent_of(step)
        if intent is None and (zone := step.intent["zone"]) in self.full_zones and not step.intent.get("host"):
            self.failures[zone] = CreateFailure(zone, f"{zone}: no capacity", self.now + timedelta(seconds=20))
            return
        if intent is None or intent.token in self.unsent:
            intent = intent or self.open_intent(step)
            self.unsent.discard(intent.token)
            self.hidden |= set(create(intent.token))
        made = [each.id for each in (*self.instances.values(), *self.hosts.values()) if each.token == intent.token]
        self.intents[intent.token] = replace(intent, result={"ids": made}) if self.random.random() < 0.7 else intent

    def launch(self, step, wanted):
        request, host = step.target.data, step.intent["host"]

        def create(token):
            if host:
                assert host in SUPPLIED or not self.hosts[host].gone
                assert len(self.occupants(host)) + request["MaxCount"] <= (8 if host in SUPPLIED else self.per_host)
            assert len(self.alive()) + request["MaxCount"] <= wanted.replicas + wanted.max_surge
            for id in [f"i-{next(self.ids):04}" for _ in range(request["MaxCount"])]:
                place = {"zone": step.intent["zone"], "subnet": request["SubnetId"], "host": host}
                self.instances[id] = Instance(
                    id=id, state="pending", launched=self.now, token=token, tags=tags_of(request), **place
                )
                yield id

        self.send(step, create)

    def allocate(self, step, wanted):
        def create(token):
            id, request = f"h-{next(self.ids):04}", step.target.data
            zone = request["AvailabilityZone"]
            self.hosts[id] = Host(
                id=id,
                state="available",
                zone=zone,
                supports=TYPE,
                allocated=self.now,
                token=token,
                tags=tags_of(request),
            )
            yield id

        self.send(step, create)

    def take_out(self, change, wanted):
        before = len(self.ready())
        change()
        if wanted and len(self.ready()) < before:
            assert len(self.ready()) >= wanted.replicas - wanted.max_unavailable
            if self.homes:
                assert (self.homes - Counter(each.zone for each in self.ready())).total() <= wanted.max_unavailable

    def terminate(self, step, wanted):
        assert all(self.nodes[each.id].drain_started for each in step.target.data if each.id in self.nodes)
        ended = {each.id: replace(self.instances[each.id], state="shutting-down") for each in step.target.data}
        self.take_out(lambda: self.instances.update(ended), wanted)

    def cordon(self, step, wanted):
        seen = step.target.data.node
        node = replace(self.nodes[seen.instance], drain_started=seen.drain_started or self.now, reopened=False)
        self.take_out(lambda: self.nodes.update({node.instance: node}), wanted)

    def uncordon(self, step, wanted):
        node = step.target.data
        self.nodes[node.instance] = replace(self.nodes[node.instance], drain_started=None, reopened=False)

    def evict(self, step, wanted):
        """A disruption budget refuses it."""

    def remove(self, step, wanted):
        assert self.instances[step.target.data.instance].gone
        del self.nodes[step.target.data.instance]

    def release(self, step, wanted):
        id = step.target.name
        assert id not in SUPPLIED
        assert not self.occupants(id)
        self.hosts[id] = replace(self.hosts[id], state="released")


def converged(wanted, *, nodes=True):
    model = Model(Random(0), 2, nodes=nodes)
    model.converge(wanted)
    return model


def run(model, wanted, minutes):
    """Let time pass, in which no new instance becomes a Node."""
    model.with_nodes, model.take_out = False, lambda change, wanted: change()
    for _ in range(minutes):
        model.now += timedelta(minutes=1)
        model.reconcile(wanted)
