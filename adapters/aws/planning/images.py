"""Which AMI an `amiParameter` stands for, and what status says about it.

Guarantees: the parameter's value is taken once for each `amiRevision`, unless the pool follows the parameter.
The choice is kept in status, in the intent of each launch, and in each instance's launch tag. A tenant can write none
of those, so nothing but an edit to the spec, which the admission policy judges, chooses what runs.
Caveats: a pool that loses its status while it has no instance takes the parameter's value again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from adapters.aws import tags
from adapters.aws.planning import requests
from adapters.aws.spec import PATH
from adapters.aws.state import COMPONENT, ImageChoice, ObservedPool, ParameterValue, Pin, Pool, ResolvedPool
from reconciler import Intent, Object, Plan, Readiness, Verdict

UPDATE_AVAILABLE, UNREADABLE = "AMIUpdateAvailable", "AMIParameterUnreadable"

_MOST_PINS, _REVISIONS_SOUGHT = 5, 100


def pins_in(status: Mapping[str, Any]) -> list[Pin]:
    return [Pin(each["revision"], each["ami"], each["source"]) for each in status.get("amiRevisions", ())]


def choose(pool: Pool, observed: ObservedPool, intents: Sequence[Intent], value: ParameterValue) -> ImageChoice | None:
    """None if the pool has no AMI from this parameter yet, and the parameter gives none."""

    def source(revision: int) -> str:
        # The same name is another parameter in another account or region.
        return requests.digest((pool.aws.ami_parameter, revision, observed.account.partition("/")[0], observed.place))

    revision = pool.aws.ami_revision or 0
    wanted = source(revision)
    earlier = [each for each in observed.ami_pins if each.source == source(each.revision)]
    live = (each for each in observed.instances if not each.terminating)
    newest_first = sorted(live, key=lambda each: (each.launched, each.id), reverse=True)
    taken = [
        *(each.ami for each in earlier if each.source == wanted),
        *(each.parameters["ami"] for each in intents if each.parameters.get("amiSource") == wanted),
        *(each.image for each in newest_first if tags.ami_source(each.tags.get(tags.LAUNCH, "")) == wanted),
    ]
    if not (taken or pool.aws.follow_ami_parameter):
        # After a restore, only the instances show which revision the pool had reached.
        running = {tags.ami_source(each.tags.get(tags.LAUNCH, "")): each.image for each in reversed(newest_first)}
        following = ((each, source(each)) for each in range(revision + 1, revision + _REVISIONS_SOUGHT))
        earlier = earlier or [Pin(number, running[digest], digest) for number, digest in following if digest in running]
        if earlier and earlier[0].revision > revision:
            remedy = f"name it in {PATH}.ami, or raise amiRevision for the parameter's present value"
            value = ParameterValue("", f"{PATH}.amiRevision: the AMI of revision {revision} is not known; {remedy}")
    if value.ami and (pool.aws.follow_ami_parameter or not taken):
        pin = Pin(revision, value.ami, wanted)
    elif taken:
        pin = Pin(revision, taken[0], wanted)
    elif earlier:
        # Scaling and repair go on with the last revision until the new one can be read.
        pin = earlier[0]
    else:
        return None
    others = [each for each in earlier if each.source != pin.source]
    return ImageChoice(pin, others[: _MOST_PINS - 1], value, is_new=pin.source == wanted and pin.ami not in taken[:1])


def with_image(pool: Pool, choice: ImageChoice) -> Pool:
    """The pool as if its spec had named the AMI, so that the two spellings have the same launch settings."""
    return replace(pool, aws=pool.aws.model_copy(update={"ami": choice.pin.ami}), ami_source=choice.pin.source)


def with_report(plan: Plan, desired: ResolvedPool | None, observed: ObservedPool) -> Plan:
    status: Object = {}
    notices: dict[str, str] = {}
    readiness = dict(plan.readiness)
    if desired is None and not observed.deleted:
        return plan
    if desired and (choice := desired.image):
        pin, (latest, problem) = choice.pin, choice.value
        # A value that cannot be launched is not kept, so that fixing the parameter is enough.
        if desired.validation.holds or not choice.is_new:
            status = {"ami": pin.ami, "amiRevisions": [each._asdict() for each in (pin, *choice.earlier)]}
            status |= {"latestAmi": latest} if latest else {}
        if problem:
            notices[UNREADABLE] = f"{problem}; the pool stays on {pin.ami}"
        elif latest != pin.ami:
            following = max(each.revision for each in (pin, *choice.earlier)) + 1
            notices[UPDATE_AVAILABLE] = (
                f"the parameter now gives {latest}, and the pool stays on {pin.ami}; "
                f"to roll, set {PATH}.amiRevision to {following}"
            )
        if pin.revision != (desired.pool.aws.ami_revision or 0):
            readiness[COMPONENT] = replace(readiness.get(COMPONENT, Readiness()), unfinished=notices[UNREADABLE])
    elif desired and desired.validation.holds and observed.ami_pins:
        status = dict.fromkeys(("ami", "latestAmi", "amiRevisions"))
    conditions: dict[str, Verdict | None] = {
        name: None for name in (UPDATE_AVAILABLE, UNREADABLE) if name in observed.reported
    }
    conditions |= {name: Verdict(True, name, message) for name, message in notices.items()}
    result = replace(
        plan.result, status={**plan.result.status, **status}, conditions={**plan.result.conditions, **conditions}
    )
    return replace(plan, result=result, readiness=readiness)
