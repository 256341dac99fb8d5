"""Validation against AWS: the lookups, then the launch request itself under DryRun.

A reconcile reuses the last result for the same settings. A failure is checked again within a minute, so a fixed policy
is noticed. A success is checked again only when something else triggers a reconcile, so idle pools cost no calls.
Only a pool with an AMI parameter or a capacity reservation, which change by themselves, is checked every five minutes.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from adapters.aws import tags
from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.errors import Ec2Error, ErrorKind
from adapters.aws.ec2.lookups import LookupResult, look_up, read_parameter, with_supplied_hosts
from adapters.aws.ec2.reservations import with_reservation
from adapters.aws.planning import images, planner, requests
from adapters.aws.planning.conditions import VALIDATION_FAILED
from adapters.aws.planning.creates import LAUNCH
from adapters.aws.spec import PATH
from adapters.aws.state import Launch, ObservedPool, ParameterValue, Pool, ResolvedPool, ResolvedRefs
from reconciler import Clock, Intent, Object, Verdict

_CACHE_TTL = 300.0
# The first retry is quick because a new instance profile is refused for a few seconds.
_FIRST_RETRY, _MAX_RETRY = 5.0, 60.0
_FIELD_HINTS = {
    "instanceprofile": "instanceProfile",
    "instance profile": "instanceProfile",
    "nested": "cpuOptions.nestedVirtualization",
    "reservation": "capacityReservation",
    "amiid": "ami",
    "subnet": "subnets",
    "group": "securityGroups",
    "blockdevice": "rootVolume",
    "volume": "rootVolume",
    "host": "hostPlacement",
    "tenancy": "tenancy",
    "tag": "resourceTags",
    "instance type": "instanceType",
}


def with_field_path(error: Ec2Error, request: Object) -> str:
    """The error's text, prefixed with the spec field that it is most likely about."""
    text = str(error).lower()
    field = next((field for hint, field in _FIELD_HINTS.items() if hint in text), "")
    if error.kind in (ErrorKind.PERMISSION, ErrorKind.CREDENTIALS) or "failed with" not in text:
        return str(error)
    if field == "rootVolume" and len(request.get("BlockDeviceMappings", ())) > 1:
        field = "rootVolume or dataVolumes"
    return f"{PATH}.{field}: {error}" if field else f"{PATH}: {error}"


@dataclass
class Validator:
    """Validates one pool, and caches the result."""

    clock: Clock
    _key: str = ""
    _expires: float = 0.0
    _retry: float = _FIRST_RETRY
    _lookup: LookupResult | None = None
    _dry_run_errors: list[str] | None = None
    _parameter: ParameterValue | Ec2Error | None = None
    _ami: str | None = None

    def expire(self) -> None:
        self._expires = 0.0

    async def validate(
        self, ec2: Ec2, pool: Pool, observed: ObservedPool, intents: Sequence[Intent], *, preview: bool
    ) -> ResolvedPool:
        """A preview has other credentials than the operator, so a denial there says nothing about the pool."""
        if pool.user_data_error:
            retry = None if pool.user_data_error.holds is False else _FIRST_RETRY
            return ResolvedPool(pool, None, pool.user_data_error, retry)
        key, now = requests.digest((pool.aws.model_dump(), pool.arch, pool.user_data)), self.clock.monotonic()
        if key != self._key:
            self._key, self._retry = key, _FIRST_RETRY
            self.expire()
        renewing = now >= self._expires
        if renewing:
            self._lookup = self._dry_run_errors = self._parameter = None
            self._expires = now + _CACHE_TTL
        resolved = await self._resolve(ec2, pool, observed, intents, preview)
        if resolved.validation.holds is None:
            return replace(resolved, revalidate_after=_FIRST_RETRY * random.uniform(0.5, 1))
        awaits_parameter = resolved.image and resolved.image.pin.revision != (pool.aws.ami_revision or 0)
        if resolved.validation.holds and not awaits_parameter:
            self._retry = _FIRST_RETRY
            if not (pool.aws.ami_parameter or pool.aws.capacity_reservation):
                return resolved
        else:
            self._expires = min(self._expires, now + self._retry)
            if renewing:
                self._retry = min(self._retry * 2, _MAX_RETRY)
        return replace(resolved, revalidate_after=self._expires - now)

    async def _resolve(
        self, ec2: Ec2, pool: Pool, observed: ObservedPool, intents: Sequence[Intent], preview: bool
    ) -> ResolvedPool:
        image = None
        if name := pool.aws.ami_parameter:
            value = await self._read_parameter(ec2, name)
            if not (image := images.choose(pool, observed, intents, value)):
                if isinstance(self._parameter, Ec2Error) and _is_no_verdict(self._parameter, preview):
                    self._parameter = None
                    return ResolvedPool(pool, None, Verdict(None, message=value.problem))
                return ResolvedPool(pool, None, Verdict(False, VALIDATION_FAILED, value.problem))
            pool = images.with_image(pool, image)
        if pool.aws.ami != self._ami:
            self._ami, self._lookup, self._dry_run_errors = pool.aws.ami, None, None
        try:
            refs, errors = await self._check(ec2, pool, observed, intents, preview)
        except Ec2Error as error:
            if _is_no_verdict(error, preview):
                return ResolvedPool(pool, None, Verdict(None, message=str(error)), image=image)
            refs, errors = self._lookup = LookupResult(None, [str(error)])
        if image and not image.is_new:
            advice = f" (the pool is pinned to it; to take the parameter's present value, raise {PATH}.amiRevision)"
            errors = [each + advice if each.startswith(f"{PATH}.amiParameter") else each for each in errors]
        verdict = Verdict(False, VALIDATION_FAILED, "; ".join(errors)) if errors else Verdict(True)
        return ResolvedPool(pool, refs, verdict, image=image)

    async def _read_parameter(self, ec2: Ec2, name: str) -> ParameterValue:
        try:
            self._parameter = self._parameter or await read_parameter(ec2, name)
        except Ec2Error as error:
            self._parameter = error
        if not isinstance(found := self._parameter, Ec2Error):
            return found
        advice = " (iam-policy --ami-parameter)" if found.kind is ErrorKind.PERMISSION else ""
        return ParameterValue("", f"{PATH}.amiParameter: {found}{advice}")

    async def _check(
        self, ec2: Ec2, pool: Pool, observed: ObservedPool, intents: Sequence[Intent], preview: bool
    ) -> LookupResult:
        if len(observed.owner_tags[tags.OWNER]) > tags.MAX_VALUE_LENGTH:
            return LookupResult(
                None, ["metadata.name: it is too long to fit in an EC2 tag; use at most 160 characters"]
            )
        self._lookup = self._lookup or await look_up(ec2, pool)
        lookup = await with_supplied_hosts(ec2, pool, self._lookup, observed.owner_tags[tags.CLUSTER])
        refs, errors = await with_reservation(ec2, pool.aws, lookup)
        if errors or refs is None:
            return LookupResult(refs, errors)
        if self._dry_run_errors is None:
            request = _next_request(pool, refs, observed, intents, self.clock.now())
            self._dry_run_errors = await _dry_run(ec2, request, preview)
        return LookupResult(refs, self._dry_run_errors)


def _next_request(
    pool: Pool, refs: ResolvedRefs, observed: ObservedPool, intents: Sequence[Intent], now: datetime
) -> Object:
    """The exact request that would be sent next or, if no launch is due, a request for a single instance."""
    for step in planner.plan(ResolvedPool(pool, refs, Verdict(True)), observed, intents, now).steps:
        if step.verb == LAUNCH:
            request: Object = step.target.data
            return request
    host = next((each for each in refs.supplied_hosts if each.usable), None)
    subnet = next(each for each in refs.subnets if host is None or each.zone == host.zone)
    return requests.launch_request(pool, refs, observed.owner_tags, Launch(subnet, 1, host.id if host else ""))


def _is_no_verdict(error: Ec2Error, preview: bool) -> bool:
    return error.transient or (preview and error.kind in (ErrorKind.PERMISSION, ErrorKind.CREDENTIALS))


async def _dry_run(ec2: Ec2, request: Object, preview: bool) -> list[str]:
    try:
        await ec2.dry_run_launch(request)
    except Ec2Error as error:
        if _is_no_verdict(error, preview):
            raise
        # A lack of capacity or quota does not make the request invalid.
        if error.kind not in (ErrorKind.CAPACITY, ErrorKind.SUBNET, ErrorKind.QUOTA):
            return [with_field_path(error, request)]
    return []
