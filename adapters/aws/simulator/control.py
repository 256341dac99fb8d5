"""The control API: what a test may change in an account, and read from it, without going through EC2's API.

Each public method is a command. A ValueError goes back to the caller.
"""

import re
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from adapters.aws.simulator.api import parameters
from adapters.aws.simulator.api.actions import ACTIONS
from adapters.aws.simulator.api.hosts import create_host, validate_allocation
from adapters.aws.simulator.api.instances import USER_SHUTDOWN, shut_down
from adapters.aws.simulator.api.status import CHECKS, EVENT_CODES
from adapters.aws.simulator.model.accounts import Caller, Role
from adapters.aws.simulator.model.catalogue import VPC
from adapters.aws.simulator.model.failures import Failure
from adapters.aws.simulator.model.policy import Policy
from adapters.aws.simulator.model.region import R, Region
from adapters.aws.simulator.model.resources import (
    HOST_STATES,
    INSTANCE_STATES,
    RESERVATION_STATES,
    CapacityReservation,
    Host,
    Image,
    Instance,
    SecurityGroup,
    Status,
    Subnet,
    Tags,
    Timeline,
)
from adapters.aws.simulator.protocol.errors import Ec2Error
from adapters.aws.simulator.protocol.wire import Document


class Control:
    def __init__(self, user: Caller, region: Region, *, has_cluster: bool) -> None:
        self._tenant, self._account = user.tenant, user.account
        self._region = region
        self._has_cluster = has_cluster
        region.tick()

    def configure(self, switches: Document) -> None:
        if switches.get("register_nodes") and not self._has_cluster:
            raise ValueError("register_nodes needs a cluster; start the simulator with a kubeconfig")
        self._region.configure(switches)

    def fail(
        self,
        action: str,
        code: str,
        message: str = "injected by the simulator",
        times: int | None = None,
        zone: str | None = None,
        dry_run: bool | None = None,
    ) -> None:
        _check_choice("action", action, [*ACTIONS, parameters.ACTION, "AssumeRole", "*"])
        if zone is not None:
            _check_choice("zone", zone, self._region.zones)
        if times is not None and times < 0:
            raise ValueError(f"times is {times}; give a count, or None for every call")
        failures = self._account.failures if action == "AssumeRole" else self._region.failures
        failures.append(Failure(action, code, message, times, zone, dry_run))

    def clear_failures(self) -> None:
        self._region.failures.clear()
        self._account.failures.clear()

    def account_id(self) -> str:
        return self._account.owner.id

    def record(self) -> list[Document]:
        """The hosts and instances of every account and region of the tenant. Its own account has no id here."""
        records = []
        for account in self._tenant.accounts.values():
            for region in account.regions.values():
                there = Control(Caller(self._tenant, account), region, has_cluster=self._has_cluster)
                where = {"account": None if account is self._tenant.own else account.owner.id, "region": region.name}
                records += [{"kind": "host", **where, **each} for each in there.hosts()]
                records += [{"kind": "instance", **where, **each} for each in there.instances()]
        return records

    def put_role(
        self,
        name: str,
        external_id: str | None = None,
        policy: Document | str | None = None,
        trusted: bool = True,
        session_seconds: float | None = None,
    ) -> str:
        if not re.fullmatch(r"([!-~]+/)?[\w+=,.@-]{1,64}", name, re.ASCII):
            raise ValueError(f"{name!r} is not a role's name, such as nodes or path/nodes")
        if not isinstance(external_id, str | None):
            raise ValueError(f"external_id is {external_id!r}; give it as text")
        if session_seconds is not None and session_seconds <= 0:
            raise ValueError(f"session_seconds is {session_seconds}; give a time above 0")
        parsed = None if policy is None else Policy(policy)
        self._account.roles[name] = Role(trusted, external_id, parsed, session_seconds)
        return self._region.arn("iam", f"role/{name}")

    def expire_sessions(self) -> None:
        for session in self._account.sessions:
            session.expires = 0

    def advance_clock(self, seconds: float) -> None:
        if seconds < 0:
            raise ValueError(f"the clock cannot go back by {-seconds} s")
        self._region.advance(seconds)

    def add_host(self, request: Document, tags: Tags, state: str) -> str:
        _check_choice("state", state, HOST_STATES)
        try:
            validate_allocation(self._region, request)
        except Ec2Error as error:
            raise ValueError(error.message) from None
        return create_host(self._region, request, tags, self._region.horizon, state).id

    def add_image(self, **fields: Any) -> str:
        return self._region.add(Image(**fields)).id

    def deregister_image(self, image_id: str) -> None:
        self._live(Image, image_id).state = "deregistered"

    def put_parameter(self, name: str, value: str, type: str = "String") -> None:
        _check_choice("type", type, parameters.TYPES)
        self._region.parameters.setdefault(name.removeprefix("/"), []).append((type, value))

    def add_reservation(self, count: int, state: str = "active", **fields: Any) -> str:
        usual = {"tenancy": "default", "platform": "Linux/UNIX", "reservation_type": "default", "owner": None}
        fields = usual | {"zone": min(self._region.zones)} | fields
        _check_choice("zone", fields["zone"], self._region.zones)
        _check_choice("state", state, RESERVATION_STATES)
        return self._region.add(CapacityReservation(count=Timeline(0, count), state=Timeline(0, state), **fields)).id

    def change_reservation(self, reservation_id: str, count: int | None = None, state: str | None = None) -> None:
        reservation = self._live(CapacityReservation, reservation_id)
        if state is not None:
            _check_choice("state", state, RESERVATION_STATES)
            reservation.state.set(self._region.now, state)
        if count is not None:
            reservation.count.set(self._region.now, count)

    def add_subnet(self, zone: str, vpc: str | None, tags: Tags) -> str:
        _check_choice("zone", zone, self._region.zones)
        number = len(self._region.every(Subnet))
        subnet = Subnet(tags=Timeline(0, tags), zone=zone, vpc=vpc or VPC, number=number)
        return self._region.add(subnet).id

    def add_security_group(self, name: str, vpc: str | None, tags: Tags) -> str:
        group = SecurityGroup(tags=Timeline(0, tags), name=name, vpc=vpc or VPC)
        return self._region.add(group).id

    def add_instance_profile(self, name: str) -> None:
        self._region.profiles.setdefault(name, self._region.now)

    def set_host_state(self, host_id: str, state: str) -> None:
        _check_choice("state", state, HOST_STATES)
        self._live(Host, host_id).state.set(self._region.now, state)

    def set_instance_state(self, instance_id: str, state: str, reason: str | None) -> None:
        _check_choice("state", state, INSTANCE_STATES)
        instance = self._live(Instance, instance_id)
        if state == "shutting-down":
            shut_down(self._region, instance, self._region.now, reason or USER_SHUTDOWN)
        else:
            reason = None if state in ("pending", "running") else reason or USER_SHUTDOWN
            instance.status.set(self._region.now, Status(state, reason))

    def fail_status_checks(self, instance_id: str, checks: list[str]) -> None:
        for check in checks:
            _check_choice("check", check, CHECKS)
        self._live(Instance, instance_id).impaired = dict.fromkeys(checks, self._region.now)

    def schedule_event(self, instance_id: str, code: str, seconds: float, description: str) -> None:
        _check_choice("code", code, EVENT_CODES)
        self._live(Instance, instance_id).events[code] = (self._region.now + seconds, description)

    def instances(self) -> list[Document]:
        now = self._region.now
        return [
            {
                "id": each.id,
                "state": each.state(now),
                "state_reason": each.status.at(now).reason,
                "tags": each.tags.at(now),
                "token": each.launch.request.get("ClientToken"),
                "host": each.host.id if each.host else None,
                "zone": each.zone,
                "type": each.launch.type.name,
                "image": each.launch.image.id,
                "subnet": each.launch.subnet.id,
                "address": each.interface.address,
                "node_name": each.dns_name,
                "volumes": [
                    {"id": volume.id, "tags": volume.tags.at(now), **asdict(volume.disk)} for volume in each.volumes
                ],
                "network_interface": {"id": each.interface.id, "tags": each.interface.tags.at(now)},
                "parameters": each.launch.request,
                "created": each.status.start,
                "ended": each.ended(now),
            }
            for each in self._region.every(Instance)
        ]

    def hosts(self) -> list[Document]:
        now = self._region.now
        return [
            {
                "id": each.id,
                "state": each.state.at(now),
                "tags": each.tags.at(now),
                "token": each.request.get("ClientToken"),
                "zone": each.zone,
                "type": each.type.name if each.type else None,
                "family": each.family.name,
                "instances": [instance.id for instance in each.instances if instance.is_active(now)],
                "parameters": each.request,
                "created": each.created,
                "ended": each.ended(now),
            }
            for each in self._region.every(Host)
        ]

    def calls(self, action: str | None) -> list[Document]:
        if action == "AssumeRole":
            return self._account.assumptions
        return [call for call in self._region.calls if action in (None, call["action"])]

    def _live(self, kind: type[R], resource_id: str) -> R:
        resource = self._region.get(kind, resource_id)
        if resource is None:
            raise ValueError(f"this account has no {kind.kind} {resource_id}")
        if resource.ended(self._region.now) is not None:
            raise ValueError(f"{kind.kind} {resource_id} has ended, and its state is final")
        return resource


def _check_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{what} is {value!r}; choose one of {', '.join(choices)}")
