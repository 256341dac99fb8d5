"""A test's handle on one account of a running simulator. Every method is one blocking request on loopback."""

import http.client
import json
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from adapters.aws.simulator.model.catalogue import REGION
from adapters.aws.simulator.protocol import traffic
from reconciler.testing import LocalClusterError, OutsideResource

if TYPE_CHECKING:
    from reconciler.testing import FaultProxy

ENDPOINT_VARIABLE = "AWS_ENDPOINT_URL"

_Record = dict[str, Any]


class Account:
    """The state and switches behind one access key id, `name`, in one region. A bad argument raises ValueError.

    What the `add_` methods make is visible at once, whatever the read lag, except for an instance profile.
    """

    def __init__(self, url: str, name: str, region: str = REGION) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]+(\.[0-9]{12})?", name):
            raise ValueError(f"the account name {name!r} is an access key id; use letters, digits, - and _")
        self.url = url
        """The simulator's URL."""
        self.name = name
        """The access key id that selects this account."""
        self.region = region
        """The region that this object's methods act on."""

    @property
    def id(self) -> str:
        """The account's twelve digits, as GetCallerIdentity returns them."""
        return str(self._send("account_id"))

    def other(self, account_id: str | None = None, *, region: str | None = None) -> "Account":
        """Another account, another region, or both. It starts as a new account does, with the default switches.

        An account id means the same account only among those that come from one `Ec2Simulator.account`.
        """
        if account_id is not None and not (isinstance(account_id, str) and re.fullmatch("[0-9]{12}", account_id)):
            raise ValueError(f"the account id {account_id!r} is not a string of 12 digits")
        name = self.name if account_id is None else f"{self.name.partition('.')[0]}.{account_id}"
        return Account(self.url, name, region or self.region)

    def put_role(
        self,
        name: str,
        *,
        external_id: str | None = None,
        policy: Mapping[str, Any] | str | None = None,
        trusted: bool = True,
        session_seconds: float | None = None,
    ) -> str:
        """Add or replace a role, and return its ARN. With no `policy`, it has the account's.

        While `trusted`, the first account's user can assume it. Sessions outlive the trust, as they do in AWS.
        `session_seconds` cuts sessions shorter than STS would.
        """
        role = {"external_id": external_id, "policy": policy, "trusted": trusted, "session_seconds": session_seconds}
        return str(self._send("put_role", name=name, **role))

    def expire_sessions(self) -> None:
        """End the temporary credentials that this account's roles have given out so far."""
        self._send("expire_sessions")

    def environment(self) -> dict[str, str]:
        """The variables that point an AWS SDK at this account, and away from the user's own configuration."""
        return {
            ENDPOINT_VARIABLE: self.url,
            "AWS_REGION": self.region,
            "AWS_DEFAULT_REGION": self.region,
            "AWS_ACCESS_KEY_ID": self.name,
            "AWS_SECRET_ACCESS_KEY": "simulated",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    @asynccontextmanager
    async def behind_proxy(self) -> AsyncIterator[tuple["FaultProxy", dict[str, str]]]:
        """A fault proxy, and the environment that reaches this account through it."""
        from reconciler.testing import FaultProxy

        async with FaultProxy(self.url, traffic.describe, error_body=traffic.error_body) as proxy:
            yield proxy, {**self.environment(), ENDPOINT_VARIABLE: proxy.url}

    def configure(self, **switches: object) -> None:
        """Set fields of `Switches`, and leave the others as they are."""
        self._send("configure", switches=switches)

    def fail(
        self,
        action: str,
        code: str,
        *,
        times: int | None = None,
        zone: str | None = None,
        dry_run: bool | None = None,
        message: str = "injected by the simulator",
    ) -> None:
        """Refuse the next `times` calls of `action` (or "*"), or all of them, with `code`.

        `dry_run` picks only dry runs or only real calls. Capacity and quota codes pass over dry runs and replays,
        as real ones do. For ReleaseHosts, a code that starts with `Client.` comes per host, in `Unsuccessful`.
        AssumeRole fails for this account's roles, and is not part of "*".
        """
        self._send("fail", action=action, code=code, message=message, times=times, zone=zone, dry_run=dry_run)

    def clear_failures(self) -> None:
        """Cancel the failures that `fail` has set up."""
        self._send("clear_failures")

    def advance_clock(self, seconds: float) -> None:
        """Let time pass. Times in EC2's replies stay on the real clock: what exists has grown older."""
        self._send("advance_clock", seconds=seconds)

    def add_host(
        self,
        instance_type: str | None = None,
        *,
        family: str | None = None,
        zone: str | None = None,
        tags: Mapping[str, str] | None = None,
        auto_placement: bool = False,
        state: str = "available",
    ) -> str:
        """Add a host that someone else allocated, and return its id."""
        request = {
            "InstanceType": instance_type,
            "InstanceFamily": family,
            "AvailabilityZone": zone or f"{self.region}a",
            "Quantity": 1,
            "AutoPlacement": "on" if auto_placement else "off",
        }
        given = {name: value for name, value in request.items() if value is not None}
        return str(self._send("add_host", request=given, tags=dict(tags or {}), state=state))

    def add_image(
        self,
        architecture: str = "x86_64",
        *,
        root_device: str = "/dev/xvda",
        root_size: int = 8,
        state: str = "available",
        volumes: Mapping[str, bool] | None = None,
        licensed: bool = False,
        hop_limit: int = 1,
        platform: str = "Linux/UNIX",
    ) -> str:
        """Add an AMI, and return its id. `volumes` maps each device besides the root to its DeleteOnTermination."""
        image = {"architecture": architecture, "root_device": root_device, "root_size": root_size, "state": state}
        image["platform"] = platform
        return str(
            self._send("add_image", **image, volumes=dict(volumes or {}), licensed=licensed, hop_limit=hop_limit)
        )

    def deregister_image(self, image_id: str) -> None:
        """Deregister an AMI, so that it can no longer be launched."""
        self._send("deregister_image", image_id=image_id)

    def put_parameter(self, name: str, value: str, *, type: str = "String") -> None:
        """Add an SSM parameter, or its next version. One under /aws/service/ is public, as AWS's own are."""
        self._send("put_parameter", name=name, value=value, type=type)

    def add_reservation(
        self,
        instance_type: str,
        count: int,
        *,
        zone: str | None = None,
        tenancy: str = "default",
        platform: str = "Linux/UNIX",
        state: str = "active",
        reservation_type: str = "default",
        owner: str | None = None,
    ) -> str:
        """Add a targeted capacity reservation, and return its id. `owner` is another account that shares it."""
        what = {"instance_type": instance_type, "zone": zone or f"{self.region}a", "tenancy": tenancy}
        what |= {"platform": platform, "reservation_type": reservation_type}
        return str(self._send("add_reservation", **what, count=count, state=state, owner=owner))

    def change_reservation(self, reservation_id: str, *, count: int | None = None, state: str | None = None) -> None:
        """Change the size or the state of a capacity reservation."""
        self._send("change_reservation", reservation_id=reservation_id, count=count, state=state)

    def add_subnet(self, zone: str, *, vpc: str | None = None, tags: Mapping[str, str] | None = None) -> str:
        """Add a subnet in an availability zone, and return its id."""
        return str(self._send("add_subnet", zone=zone, vpc=vpc, tags=dict(tags or {})))

    def add_security_group(self, name: str, *, vpc: str | None = None, tags: Mapping[str, str] | None = None) -> str:
        """Add a security group, and return its id."""
        return str(self._send("add_security_group", name=name, vpc=vpc, tags=dict(tags or {})))

    def add_instance_profile(self, name: str) -> None:
        """Add a profile and its role of the same name. Launches reject it until the read lag has passed."""
        self._send("add_instance_profile", name=name)

    def set_host_state(self, host_id: str, state: str) -> None:
        """Put a Dedicated Host in a state, such as `under-assessment`."""
        self._send("set_host_state", host_id=host_id, state=state)

    def set_instance_state(self, instance_id: str, state: str, *, reason: str | None = None) -> None:
        """The instance stays in `state`, but shutting-down goes on to terminated. `reason` is a StateReason code."""
        self._send("set_instance_state", instance_id=instance_id, state=state, reason=reason)

    def fail_status_checks(self, instance_id: str, *checks: str) -> None:
        """Make the named status checks fail from now on, and the others pass. The names are `system` and `instance`."""
        self._send("fail_status_checks", instance_id=instance_id, checks=checks)

    def schedule_event(
        self, instance_id: str, code: str, *, seconds: float = 1_209_600, description: str = "Degraded hardware"
    ) -> None:
        """Announce an event, such as `instance-retirement`, for this many seconds from now. It is never carried out."""
        self._send("schedule_event", instance_id=instance_id, code=code, seconds=seconds, description=description)

    def instances(self) -> list[_Record]:
        """Every instance ever launched, oldest first, with no lag."""
        return list(self._send("instances"))

    def hosts(self) -> list[_Record]:
        """Every host ever allocated or added, oldest first, with no lag."""
        return list(self._send("hosts"))

    def live_instances(self) -> list[_Record]:
        """The instances that are not terminated, including those that are stopped or shutting down."""
        return [instance for instance in self.instances() if instance["ended"] is None]

    def live_hosts(self) -> list[_Record]:
        """The hosts that are not released."""
        return [host for host in self.hosts() if host["ended"] is None]

    def calls(self, action: str | None = None) -> list[_Record]:
        """The calls so far: action, parameters as on the wire, dry_run, error (a code or None) and time.

        Calls of AssumeRole for this account's roles are given only when `action` names it.
        """
        return list(self._send("calls", action=action))

    def record(self) -> list[OutsideResource]:
        """The hosts and instances of all `other` accounts and regions too, as any outside service gives them."""
        return [_outside_resource(each) for each in self._send("record")]

    def _send(self, command: str, **arguments: object) -> Any:
        body = json.dumps(arguments)
        # http.client, unlike urllib, pays no attention to proxy variables.
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)) as connection:
            try:
                connection.request("POST", f"/control/{self.name}/{command}?{urlencode({'region': self.region})}", body)
                response = connection.getresponse()
                reply = response.read()
            except (OSError, http.client.HTTPException) as error:
                raise LocalClusterError(f"the EC2 simulator at {self.url} does not answer: {error}") from error
        if response.status == 400:
            raise ValueError(json.loads(reply)["error"])
        if response.status != 200:
            raise LocalClusterError(f"the EC2 simulator failed at {command}, and its log says why: {reply.decode()}")
        return json.loads(reply)["result"]


def _outside_resource(record: _Record) -> OutsideResource:
    # Tokens, batch sizes and host ids differ between runs that have the same outcome.
    incidental = ("ClientToken", "MinCount", "MaxCount", "Quantity", "DryRun", "TagSpecifications")
    parameters = {name: value for name, value in record["parameters"].items() if name not in incidental}
    if "Placement" in parameters:
        parameters["Placement"] = {name: value for name, value in parameters["Placement"].items() if name != "HostId"}
    attributes = {name: record[name] for name in ("state", "zone", "type", "tags")} | {"parameters": parameters}
    place = "/".join(filter(None, [record["account"], record["region"]]))
    return OutsideResource(
        record["kind"],
        record["id"],
        record["created"],
        record["ended"],
        attributes,
        place="" if place == REGION else place,
    )
