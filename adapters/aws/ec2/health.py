"""Failed status checks and scheduled retirements, for the whole account: DescribeInstanceStatus has no tag filter."""

from datetime import UTC, datetime

from adapters.aws.ec2.client import Ec2
from adapters.aws.state import Health
from reconciler import Object

_RETIREMENTS = ("instance-retirement", "instance-stop")
# Filters are ANDed, so each takes a call. With none, every instance in the account would be listed.
_FILTERS = (
    {"system-status.status": ["impaired"]},
    {"instance-status.status": ["impaired"]},
    {"event.code": _RETIREMENTS},
)
# EC2 goes on listing an event for a week after it is over, with one of these before its description.
_OVER = ("[Completed]", "[Canceled]")
_UNDATED = datetime.fromtimestamp(0, UTC)


async def read_health(ec2: Ec2) -> dict[str, Health]:
    """By instance id. An instance that is left out is sound."""
    return {each["InstanceId"]: _parse(each) for filters in _FILTERS async for each in ec2.instance_statuses(filters)}


def _parse(status: Object) -> Health:
    checks = (status.get(name) or {} for name in ("SystemStatus", "InstanceStatus"))
    failures = (each for check in checks if check.get("Status") == "impaired" for each in check.get("Details") or [{}])
    events = (each for each in status.get("Events") or () if not each.get("Description", "").startswith(_OVER))
    return Health(
        min((each.get("ImpairedSince", _UNDATED) for each in failures), default=None),
        min((each.get("NotBefore", _UNDATED) for each in events if each.get("Code") in _RETIREMENTS), default=None),
    )
