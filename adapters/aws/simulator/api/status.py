"""DescribeInstanceStatus: the status checks and scheduled events of running instances."""

from adapters.aws.simulator.api.call import Call
from adapters.aws.simulator.api.listing import Field, matcher, page
from adapters.aws.simulator.model.resources import Instance
from adapters.aws.simulator.protocol.wire import Document

CHECKS = {"system": "SystemStatus", "instance": "InstanceStatus"}
EVENT_CODES = ("instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop")

_FIELDS: dict[str, Field[Instance]] = {
    "system-status.status": lambda each, _: "impaired" if "system" in each.impaired else "ok",
    "instance-status.status": lambda each, _: "impaired" if "instance" in each.impaired else "ok",
    "event.code": lambda each, _: list(each.events),
}


def describe_instance_status(call: Call) -> Document:
    region, passes = call.region, matcher(call, _FIELDS.get)

    def listed(each: Instance) -> bool:
        return region.is_visible(each, region.horizon) and each.state(region.horizon) == "running" and passes(each)

    def check(since: float | None) -> Document:
        failure = {"Status": "failed", "ImpairedSince": region.wall_time(since)} if since else {"Status": "passed"}
        return {"Status": "impaired" if since else "ok", "Details": [{"Name": "reachability", **failure}]}

    instances, token = page(call, region.every(Instance), listed, 1000)
    statuses = [
        {
            "InstanceId": each.id,
            "AvailabilityZone": each.zone,
            "InstanceState": {"Code": 16, "Name": "running"},
            **{member: check(each.impaired.get(name)) for name, member in CHECKS.items()},
            "Events": [
                {"Code": code, "NotBefore": region.wall_time(at), "Description": description}
                for code, (at, description) in each.events.items()
            ],
        }
        for each in instances
    ]
    return {"NextToken": token, "InstanceStatuses": statuses}
