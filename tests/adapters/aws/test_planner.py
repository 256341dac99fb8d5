"""The planner against a model of EC2 in which everything takes a random time to happen and to show."""

import itertools
import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.aws.planning import planner
from adapters.aws.planning.requests import settings_digest
from adapters.aws.spec import AwsPlatform
from adapters.aws.state import Host, Instance, Node, ObservedPool, Pool, ResolvedPool, ResolvedRefs, Slots, Subnet
from reconciler import Intent, Verdict

SUBNETS = [Subnet(f"subnet-0000000{n}", f"zone-{n}") for n in range(3)]
SUPPLIED = [f"h-0000000{n}" for n in range(3)]
PLACEMENTS = {
    "shared": None,
    "dynamic": {"affinity": "DedicatedHost", "allocationStrategy": "Dynamic"},
    "supplied": {"affinity": "DedicatedHost", "dedicatedHost": [{"id": id} for id in SUPPLIED]},
}
TYPE = "m5.large"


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

    def __init__(self, random, per_host, *, nodes=False):
        self.random, self.per_host, self.with_nodes = random, per_host, nodes
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.instances, self.hosts, self.nodes, self.intents = {}, {}, {}, {}
        self.hidden = set()
        self.ids = itertools.count()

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
        observed = ObservedPool(
            place="ec2",
            owner_tags={},
            instances=[each for each in self.instances.values() if each.id not in self.hidden],
            hosts=[self.show(each, self.per_host) for each in self.hosts.values() if each.id not in self.hidden],
            nodes={id: node for id, node in self.nodes.items() if id not in self.hidden},
        )
        supplied = [
            self.show(Host(id=id, state="available", zone=subnet.zone, supports=TYPE), 8)
            for id, subnet in zip(SUPPLIED, SUBNETS, strict=True)
            if wanted and wanted.aws.supplied_hosts
        ]
        refs = ResolvedRefs(subnets=SUBNETS, supplied_hosts=supplied)
        resolved = wanted and ResolvedPool(wanted, refs, Verdict(validation))
        return planner.plan(resolved, observed, list(self.intents.values()), self.now)

    def round(self, wanted, validation=True):
        """Run a random part of one plan, as a pass that is killed would. Returns whether there was nothing to do."""
        plan = self.plan(wanted, validation)
        for token in plan.seen:
            del self.intents[token]
        for step in plan.steps:
            if self.random.random() < 0.8:
                getattr(self, step.verb)(step, wanted)
        idle = not (plan.steps or self.intents or self.hidden)
        return not self.tick() and idle

    def converge(self, wanted, validation=True):
        for _ in range(600):
            if self.round(wanted, validation):
                return
        raise AssertionError(f"no convergence: {self.plan(wanted, validation)}")

    def tick(self):
        self.now += timedelta(seconds=1)
        self.hidden = {id for id in sorted(self.hidden) if self.random.random() < 0.5}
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
        same = (
            each for each in self.intents.values() if (each.name, each.parameters) == (step.target.name, step.intent)
        )
        intent = next(same, None)
        if intent is None:
            intent = Intent(f"t{next(self.ids)}", "machines", step.target.kind, step.target.name, step.intent, self.now)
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
                id=id, state="available", zone=zone, supports=TYPE, token=token, tags=tags_of(request)
            )
            yield id

        self.send(step, create)

    def take_out(self, change, wanted):
        before = len(self.ready())
        change()
        if wanted and len(self.ready()) < before:
            assert len(self.ready()) >= wanted.replicas - wanted.max_unavailable

    def terminate(self, step, wanted):
        assert all(self.nodes[each.id].drain_started for each in step.target.data if each.id in self.nodes)
        ended = {each.id: replace(self.instances[each.id], state="shutting-down") for each in step.target.data}
        self.take_out(lambda: self.instances.update(ended), wanted)

    def cordon(self, step, wanted):
        node = step.target.data.node
        self.take_out(lambda: self.nodes.update({node.instance: replace(node, drain_started=self.now)}), wanted)

    def remove(self, step, wanted):
        assert self.instances[step.target.data.instance].gone
        del self.nodes[step.target.data.instance]

    def release(self, step, wanted):
        id = step.target.name
        assert id not in SUPPLIED
        assert not self.occupants(id)
        self.hosts[id] = replace(self.hosts[id], state="released")


@st.composite
def pools(draw, **fixed):
    surge, unavailable = draw(st.tuples(st.integers(0, 3), st.integers(0, 3)).filter(any))
    options = {"placement": draw(st.sampled_from(list(PLACEMENTS))), "ami": draw(st.integers(0, 2))}
    return pool(draw(st.integers(0, 9)), **options | {"max_surge": surge, "max_unavailable": unavailable} | fixed)


randoms, host_sizes = st.randoms(use_true_random=True), st.integers(1, 4)


@settings(max_examples=300)
@given(randoms, host_sizes, st.booleans(), st.lists(st.tuples(pools(), st.integers(0, 12)), min_size=1, max_size=5))
def test_the_bounds_hold_through_any_edits_and_the_pool_converges_and_leaves_nothing(random, per_host, nodes, edits):
    model = Model(random, per_host, nodes=nodes)
    for wanted, rounds in edits:
        wanted = replace(wanted, registration_timeout=3600 if nodes else None)
        for _ in range(rounds):
            model.round(wanted)
    model.converge(wanted)

    assert len(model.alive()) == len(model.ready()) == wanted.replicas
    assert {each.settings for each in model.alive()} <= {settings_digest(wanted)}
    assert len(model.held_hosts()) == (math.ceil(wanted.replicas / per_host) if wanted.aws.dynamic_hosts else 0)

    model.converge(None)
    assert (model.alive(), model.held_hosts(), model.nodes) == ([], [], {})


@settings(max_examples=200)
@given(randoms, host_sizes, st.lists(pools(placement="dynamic"), min_size=1, max_size=4))
def test_dynamic_hosts_are_as_few_as_fit_after_each_scale_and_each_roll(random, per_host, edits):
    model = Model(random, per_host)
    for wanted in edits:
        model.converge(wanted)
        assert len(model.held_hosts()) == math.ceil(wanted.replicas / per_host)


@given(randoms, host_sizes, st.integers(0, 12), st.integers(0, 9))
def test_a_new_pool_scaling_down_and_a_plain_roll_create_no_more_than_they_must(random, per_host, first, second):
    model, replicas = Model(random, per_host), min(first, second)
    model.converge(pool(first, "dynamic"))
    assert (len(model.instances), len(model.hosts)) == (first, math.ceil(first / per_host))
    for wanted in (pool(replicas, "dynamic"), pool(replicas, "dynamic", ami=1)):
        model.converge(wanted)
    assert len(model.instances) == first + replicas


@given(randoms, st.integers(0, 12), st.integers(0, 12))
def test_zones_stay_even_through_scaling(random, first, second):
    model = Model(random, 1)
    for replicas in (first, second):
        model.converge(pool(replicas))
        counts = [sum(each.zone == subnet.zone for each in model.alive()) for subnet in SUBNETS]
        assert max(counts) - min(counts) <= 1


@given(randoms, pools(), pools())
def test_a_pool_that_fails_validation_creates_nothing_replaces_nothing_and_scales_down(random, before, after):
    model = Model(random, 2)
    model.converge(before)
    made = (len(model.instances), len(model.hosts))
    model.converge(after, validation=False)
    assert (len(model.instances), len(model.hosts)) == made
    assert len(model.alive()) == min(before.replicas, after.replicas)


@given(randoms, st.integers(1, 6))
def test_on_delete_replaces_only_what_something_else_terminated(random, replicas):
    model = Model(random, 2)
    model.converge(pool(replicas))
    terminated, edited = model.alive()[0], pool(replicas, ami=1, rolling=False)
    model.converge(edited)
    assert len(model.instances) == replicas
    model.instances[terminated.id] = replace(terminated, state="shutting-down")
    model.converge(edited)
    assert [each.settings for each in model.alive()].count(settings_digest(edited)) == 1


@given(randoms, st.integers(2, 9))
def test_repair_takes_one_instance_at_a_time_when_every_node_looks_broken(random, replicas):
    model, wanted = Model(random, 2, nodes=True), pool(replicas, auto_repair=True, registration_timeout=600)
    model.converge(wanted)
    model.nodes = {id: replace(node, ready=False) for id, node in model.nodes.items()}
    model.now += timedelta(hours=1)
    model.with_nodes = False
    model.take_out = lambda change, wanted: change()
    model.converge(wanted)
    assert len(model.instances) == replicas + 1


def test_a_thousand_instances_are_launched_in_batches():
    steps = Model(None, 1).plan(pool(1000)).steps
    assert sum(step.intent["count"] for step in steps) == 1000
    assert len(steps) == 12


def test_the_digest_of_launch_settings_never_changes():
    """Instances carry it as a tag. Were it to change, an upgrade would replace every one of them."""
    assert settings_digest(pool(1, "dynamic", user_data=b"x")) == "bb13eda0631a0fd1"
