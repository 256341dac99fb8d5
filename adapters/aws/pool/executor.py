"""Runs one step as one call to EC2 or Kubernetes, and records a failed create for the next plan."""

from dataclasses import dataclass
from functools import partial

from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.errors import Ec2Error, ErrorKind
from adapters.aws.ec2.inventory import Inventory
from adapters.aws.planning import creates, node_marks, removals, retagging
from adapters.aws.planning.members import Member
from adapters.aws.pool import nodes, removability, replies
from adapters.aws.pool.cache import Backoff, PoolCache
from adapters.aws.pool.limits import Limits
from adapters.aws.pool.validation import with_field_path
from reconciler import ApiError, Client, Done, Outcome, Owner, Refused, Scope, Step, Unknown

_THROTTLED = Backoff(1.0, 16.0, transient=True)
_INVALID = Backoff(5.0, 60.0, invalid=True)
_NO_CAPACITY = Backoff(5.0, 300.0)
_RETRY_SOON, _RETRY_LATER = 3.0, 30.0


async def set_replicas(client: Client, owner: Owner, replicas: int) -> Outcome:
    """The precondition lets a size that someone has set meanwhile stand."""
    unchanged = {"resourceVersion": owner.object["metadata"]["resourceVersion"]}
    try:
        await client.patch(
            owner.kind, owner.key.name, owner.key.namespace, {"metadata": unchanged, "spec": {"replicas": replicas}}
        )
    except ApiError as error:
        return Refused(str(error), retry_after=_RETRY_SOON if error.code in (404, 409) else None)
    return Done()


@dataclass(frozen=True)
class Executor:
    ec2: Ec2
    inventory: Inventory
    limits: Limits
    scope: Scope
    cache: PoolCache

    async def execute(self, step: Step, token: str) -> Outcome:
        if step.verb in (removals.CORDON, removals.UNCORDON, removals.EVICT, removals.REMOVE, node_marks.LABEL):
            return await self._in_cluster(step)
        try:
            return await (self._create(step, token) if step.intent else self._change(step))
        except Ec2Error as error:
            if error.kind is ErrorKind.UNKNOWN:
                return Unknown(str(error))
            return self._create_refused(step, error) if step.intent else self._change_refused(step, error)
        finally:
            self.cache.wrote_at = self.scope.clock.monotonic()

    async def _create(self, step: Step, token: str) -> Outcome:
        assert step.intent
        try:
            obstacle = await self._obstacle_to_removal(step.verb)
        except Ec2Error as error:
            # Whatever became of the check, the create itself was not sent.
            self.cache.record_failure(step.verb, "", str(error), _THROTTLED if error.transient else _INVALID)
            return Refused(str(error), replan=True)
        if obstacle:
            self.cache.record_failure(step.verb, "", obstacle, _INVALID)
            return Refused(obstacle, replan=True)
        kind, size, is_replay = step.target.kind, step.intent.get("count", 1), self.limits.is_recorded(token)
        # Pools are planned at the same time, so another may have taken the room that this plan counted on.
        if not is_replay and (headroom := self.limits.headroom(kind)) and headroom.left < size:
            return Refused(f"{headroom.limit} is reached", replan=True)
        self.limits.record(token, kind, size)
        try:
            ids = await (self.ec2.launch if step.verb == creates.LAUNCH else self.ec2.allocate)(step.target.data, token)
        except Ec2Error as error:
            if error.kind is not ErrorKind.UNKNOWN and not is_replay:
                self.limits.record(token, kind, 0)
            raise
        self.limits.record(token, kind, len(ids))
        self.cache.record_success(step.verb, *(step.intent.get(name, "") for name in ("zone", "subnet", "host")))
        return Done({"ids": ids})

    async def _obstacle_to_removal(self, verb: str) -> str:
        owner, hosts = self.scope.owner, verb == creates.ALLOCATE
        owned = self.inventory.of(owner.identity, ())
        has_bought = owned.hosts if hosts else owned.instances
        if has_bought or verb in self.cache.removable or owner.annotations.get(removability.SKIP) == "true":
            return ""
        if not (obstacle := await removability.obstacle(self.ec2, hosts=hosts)):
            self.cache.removable |= {verb, creates.LAUNCH}
        return obstacle

    def _create_refused(self, step: Step, error: Ec2Error) -> Outcome:
        assert step.intent
        if error.kind is ErrorKind.ALREADY_RAN:
            return Done()
        host, record = step.intent.get("host", ""), partial(self.cache.record_failure, step.verb)
        own_host = any(each.id == host for each in self.inventory.of(self.scope.owner.identity, ()).hosts)
        # EC2 is eventually consistent: RunInstances may not know a host that DescribeHosts has just listed.
        host_too_new = own_host and error.kind is ErrorKind.NOT_FOUND and "Host" in error.code
        if error.kind is ErrorKind.THROTTLED or host_too_new:
            record("", str(error), _THROTTLED)
        elif error.kind is ErrorKind.SUBNET and "subnet" in step.intent:
            record(step.intent["subnet"], f"{step.intent['subnet']}: {error}", _NO_CAPACITY)
        elif error.kind is ErrorKind.CAPACITY and not own_host:
            location = host or step.intent["zone"]
            record(location, f"{location}: {error}", _NO_CAPACITY)
        elif error.kind in (ErrorKind.CAPACITY, ErrorKind.QUOTA):
            # Back off everywhere. Avoiding just this host would buy another, where the launch may fail the same way.
            record("", str(error), _NO_CAPACITY)
        else:
            record("", with_field_path(error, step.target.data), _INVALID)
            self.cache.validator.expire()
        return Refused(str(error), replan=True)

    async def _change(self, step: Step) -> Outcome:
        data = step.target.data
        if step.verb == removals.TERMINATE:
            await self.ec2.terminate([member.id for member in data])
            for member in data:
                self.inventory.ended(member.id)
                self._record_if_unhealthy(member)
        elif step.verb == removals.RELEASE:
            await self.ec2.release(data.id)
            self.inventory.ended(data.id)
        else:
            await self._retag(data)
        return Done()

    async def _retag(self, retag: retagging.Retag) -> None:
        await (self.ec2.untag(retag.ids, retag.dropped) if retag.dropped else self.ec2.tag(retag.ids, retag.values))
        for machine in retag.machines:
            kept = {key: value for key, value in machine.tags.items() if key not in retag.dropped}
            self.inventory.retagged(machine.id, kept if retag.dropped else {**kept, **retag.values})

    def _change_refused(self, step: Step, error: Ec2Error) -> Outcome:
        message = f"cannot {step}: {error}"
        if error.kind in (ErrorKind.THROTTLED, ErrorKind.OCCUPIED, ErrorKind.TOO_EARLY):
            wait = _RETRY_LATER if error.kind is ErrorKind.TOO_EARLY else _RETRY_SOON
            return Refused(f"{message} (tried again every {wait:g}s)", retry_after=wait)
        # One protected or unknown instance fails its whole batch, and must not keep the others running.
        if step.verb == removals.TERMINATE and len(step.target.data) > 1:
            self.cache.terminate_singly = True
            return Refused(message, replan=True)
        return Refused(message, retry_after=_RETRY_SOON if error.kind is ErrorKind.NOT_FOUND else None)

    async def _in_cluster(self, step: Step) -> Outcome:
        cluster: nodes.Nodes = self.scope.scratch[nodes.Nodes]
        client, data = cluster.client, step.target.data
        try:
            if step.verb == removals.CORDON:
                is_a_choice = not (self.scope.owner.deleting or data.draining or data.node.spared)
                if is_a_choice and await cluster.has_held_pods(data.node):
                    return Refused(f"a Pod on Node {data.node.name} asks not to be evicted", replan=True)
                await nodes.cordon(client, data.node, self.scope.owner.digest, self.scope.clock.now())
                self._record_if_unhealthy(data)
            elif step.verb == removals.UNCORDON:
                await nodes.uncordon(client, data)
            elif step.verb == node_marks.LABEL:
                await nodes.mark(client, *data)
            elif step.verb == removals.EVICT:
                await client.evict(data.name, data.namespace, uid=data.uid)
            else:
                await client.delete(nodes.NODE, data.name, uid=data.uid)
        except ApiError as error:
            message = f"cannot {step}: {replies.in_own_words(error)}" if cluster.remote else str(error)
            if objection := replies.why_not_evicted(error):
                return Refused(f"cannot {step}: {objection}", retry_after=_RETRY_SOON)
            # A disruption budget answers 429. 404 and 409 mean that the object has gone or changed.
            if error.code in (404, 409, 429):
                return Refused(message, retry_after=_RETRY_SOON)
            if cluster.remote:
                replies.log_in_full(error)
            return Refused(message) if error.refused else Unknown(message)
        except Exception as error:
            if not cluster.remote:
                raise
            replies.log_in_full(error)
            return Unknown(f"cannot {step}: {replies.in_own_words(error)}")
        return Done()

    def _record_if_unhealthy(self, member: Member) -> None:
        """After the instance is terminated, nothing else would tell status why the pool is short."""
        if member.unhealthy:
            message = f"instance {member.id} {member.unhealthy}, and is replaced"
            self.cache.record_failure("repair", "", message, Backoff(0, 0))
