"""Removes everything that carries a cluster's tag, without needing the cluster."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from adapters.aws import tags
from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.errors import Ec2Error, ErrorKind
from adapters.aws.ec2.inventory import OwnedMachines, read_hosts, read_instances
from adapters.aws.state import Host, Instance
from reconciler import Clock

_POLL = 1.0
_READ_RETRIES = (1.0, 2.0, 4.0)
_MAX_BATCH = 200


async def terminate_each(ec2: Ec2, ids: Sequence[str]) -> dict[str, Ec2Error]:
    """Terminate the instances in batches, and return the error for each one that was not terminated."""
    refusals: dict[str, Ec2Error] = {}
    for batch in (ids[start : start + _MAX_BATCH] for start in range(0, len(ids), _MAX_BATCH)):
        try:
            await ec2.terminate(batch)
        except Ec2Error as error:
            if error.transient or len(batch) == 1:
                refusals |= dict.fromkeys(batch, error)
                continue
            # One protected or unknown instance fails its whole batch.
            for id in batch:
                refusals |= await terminate_each(ec2, [id])
    return refusals


@dataclass
class Destroyer:
    """A refused call is recorded in `failures`, and the other machines are still removed."""

    ec2: Ec2
    clock: Clock
    cluster: str
    report: Callable[[str], None]
    failures: dict[str, str] = field(default_factory=dict)
    """The cause, by the id of a machine that could not be removed or by a Describe action that failed."""
    supplied: list[Host] = field(default_factory=list)
    """Hosts with the cluster tag and no owner tag. The operator always sets both, so these are the user's own."""
    copies: list[Instance] = field(default_factory=list)
    """Instances with the cluster tag that no NodePool launched."""
    _terminating: set[str] = field(default_factory=set)
    _last_refusal: dict[str, str] = field(default_factory=dict)

    async def list_machines(self) -> OwnedMachines:
        """The cluster's machines. A denied read is recorded in `failures`; any other lasting error is raised."""
        for delay in _READ_RETRIES:
            try:
                return await self._read()
            except Ec2Error as error:
                if not error.transient:
                    raise
            await self.clock.sleep(delay)
        return await self._read()

    async def run(self, shown: Sequence[Instance | Host], timeout: float) -> None:
        """Remove what the user was shown, and nothing that has appeared since."""
        left = {each.id: each for each in shown}
        with self.clock.timeout(timeout):
            while left:
                await self._terminate(left)
                await self._release(left)
                if left:
                    await self.clock.sleep(_POLL)
                    with suppress(Ec2Error):
                        left = self._still_there(left, await self._read())
        for id in left:
            self.failures[id] = f"timed out after {timeout:g}s: {self._last_refusal.get(id, 'it is not gone yet')}"
        try:
            late = {each.id for each in (await self.list_machines()).live} - {each.id for each in shown}
        except Ec2Error as error:
            self.failures[error.action] = str(error)
        else:
            self.failures |= dict.fromkeys(sorted(late), "it appeared meanwhile; stop the operator, and run this again")

    async def _read(self) -> OwnedMachines:
        owned = OwnedMachines()
        try:
            instances = await read_instances(self.ec2, self.cluster)
            owned.instances = [each for each in instances if not each.is_copy]
            self.copies = [each for each in instances if each.is_copy and not each.terminating]
        except Ec2Error as error:
            self._record_denied(error)
        try:
            hosts = await read_hosts(self.ec2, self.cluster)
            owned.hosts = [each for each in hosts if tags.OWNER in each.tags]
            self.supplied = [each for each in hosts if tags.OWNER not in each.tags and not each.gone]
        except Ec2Error as error:
            self._record_denied(error)
        self._terminating.update(each.id for each in owned.instances if each.terminating)
        return owned

    def _still_there(self, left: dict[str, Instance | Host], now: OwnedMachines) -> dict[str, Instance | Host]:
        # An unlisted machine may only be missing from a lagging read, so it counts as gone only if it was terminating.
        latest = {id: each for id, each in left.items() if id not in self._terminating}
        latest |= {each.id: each for each in list[Instance | Host]([*now.instances, *now.hosts]) if each.id in left}
        return {id: each for id, each in latest.items() if not each.gone}

    async def _terminate(self, left: dict[str, Instance | Host]) -> None:
        ids = [id for id, each in left.items() if isinstance(each, Instance) and id not in self._terminating]
        refusals = await terminate_each(self.ec2, ids)
        for id in ids:
            if id in refusals:
                self._refused(left, id, refusals[id])
            else:
                self._terminating.add(id)
                self._last_refusal.pop(id, None)
                self.report(f"terminating {id}")

    async def _release(self, left: dict[str, Instance | Host]) -> None:
        in_use = {each.host for each in left.values() if isinstance(each, Instance)}
        for host in [each for each in left.values() if isinstance(each, Host) and each.id not in in_use]:
            try:
                await self.ec2.release(host.id)
            except Ec2Error as error:
                staying = sorted(host.occupants - self._terminating)
                if error.kind is ErrorKind.OCCUPIED and staying:
                    self.failures[host.id] = f"it is occupied by {staying[0]}, which is not being terminated"
                    del left[host.id]
                else:
                    self._refused(left, host.id, error)
            else:
                del left[host.id]
                self.report(f"released {host.id}")

    def _refused(self, left: dict[str, Instance | Host], id: str, error: Ec2Error) -> None:
        if error.transient or error.kind in (ErrorKind.OCCUPIED, ErrorKind.NOT_FOUND):
            self._last_refusal[id] = str(error)
        else:
            self.failures[id] = str(error)
            del left[id]

    def _record_denied(self, error: Ec2Error) -> None:
        if error.kind is not ErrorKind.PERMISSION:
            raise error
        self.failures[error.action] = str(error)
