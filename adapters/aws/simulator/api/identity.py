"""Who signed a request, and STS's GetCallerIdentity and AssumeRole, which are served on the same port as EC2."""

import re
import secrets
import time
from collections.abc import Mapping
from html import escape

from adapters.aws.simulator.model.accounts import Account, Caller, Directory, Session
from adapters.aws.simulator.model.region import Region
from adapters.aws.simulator.protocol.errors import Ec2Error
from adapters.aws.simulator.protocol.wire import Document, timestamp

_SCOPE = re.compile(r"Credential=([^/]+)/[^/]*/([^/]*)/")
_TEMPORARY = "ASIA"
_ROLE = re.compile(r"arn:([a-z-]+):iam::([0-9]{12}):role/(.+)")
_TEXTS = {
    "RoleArn": (20, 2048, ".+"),
    "RoleSessionName": (2, 64, r"[\w+=,.@-]*"),
    "ExternalId": (2, 1224, r"[\w+=,.@:/-]*"),
}
_LEAST_SECONDS, _MOST_SECONDS = 900, 3600


def authenticate(directory: Directory, headers: Mapping[str, str], *, is_ec2: bool) -> tuple[Caller, Region]:
    """The signer, and the region that the request was signed for. EC2 has its own codes for bad credentials."""
    invalid = (
        Ec2Error("AuthFailure", "AWS was not able to validate the provided access credentials")
        if is_ec2
        else Ec2Error("InvalidClientTokenId", "The security token included in the request is invalid.")
    )
    if not (scope := _SCOPE.search(headers.get("Authorization", ""))):
        raise invalid
    key, region = scope.groups()
    try:
        caller = directory.sessions[key] if key.startswith(_TEMPORARY) else directory.user(key)
        if caller.session and caller.session.token != headers.get("X-Amz-Security-Token"):
            raise invalid
        if caller.session and caller.session.expires <= time.time():
            if is_ec2:
                raise Ec2Error("RequestExpired", "Request has expired.")
            raise Ec2Error("ExpiredToken", "The security token included in the request is expired")
        return caller, caller.account.region(region)
    except (KeyError, ValueError):
        raise invalid from None


def answer_sts(directory: Directory, caller: Caller, region: Region, fields: Mapping[str, str]) -> bytes:
    action = fields["Action"]
    if action == "AssumeRole":
        result = _assume_role(directory, caller, region, fields)
    else:
        result = {"Account": caller.account.owner.id, "Arn": caller.arn(region.partition), "UserId": "simulated"}
    content = _xml({f"{action}Result": result})
    return f'<{action}Response xmlns="https://sts.amazonaws.com/doc/2011-06-15/">{content}</{action}Response>'.encode()


def _assume_role(directory: Directory, caller: Caller, region: Region, fields: Mapping[str, str]) -> Document:
    seconds = _validate(fields)
    arn = _ROLE.fullmatch(fields["RoleArn"])
    account = caller.tenant.find(arn[2]) if arn and arn[1] == region.partition else None
    if arn is None or account is None:
        raise _denied(caller, region, fields["RoleArn"])
    entry: Document = {"action": "AssumeRole", "parameters": dict(fields), "error": None, "time": time.time()}
    account.assumptions.append(entry)
    try:
        account.failures.raise_matching("arrival", "AssumeRole", None, False)
        session = _open_session(caller, region, account, arn[3], fields, seconds)
    except Ec2Error as error:
        entry["error"] = error.code
        raise
    account.sessions.append(session)
    key = _TEMPORARY + secrets.token_hex(8).upper()
    directory.sessions[key] = assumed = Caller(caller.tenant, account, session)
    return {
        "Credentials": {
            "AccessKeyId": key,
            "SecretAccessKey": f"simulated-{secrets.token_hex(15)}",
            "SessionToken": session.token,
            "Expiration": timestamp(session.expires),
        },
        "AssumedRoleUser": {"AssumedRoleId": f"simulated:{session.name}", "Arn": assumed.arn(region.partition)},
    }


def _open_session(
    caller: Caller, region: Region, account: Account, name: str, fields: Mapping[str, str], seconds: int
) -> Session:
    role, arn, external_id = account.roles.get(name), fields["RoleArn"], fields.get("ExternalId")
    context = {"aws:RequestedRegion": [region.name], "sts:ExternalId": [external_id] if external_id else []}
    if not (
        role
        and role.trusted
        and caller == Caller(caller.tenant, caller.tenant.own)
        and role.external_id in (None, external_id)
        and (caller.policy is None or caller.policy.decide("sts:AssumeRole", arn, context) == "allowed")
    ):
        raise _denied(caller, region, arn)
    if seconds > _MOST_SECONDS:
        raise Ec2Error(
            "ValidationError", "The requested DurationSeconds exceeds the MaxSessionDuration set for this role."
        )
    expires = time.time() + min(seconds, role.session_seconds or seconds)
    return Session(name, fields["RoleSessionName"], secrets.token_urlsafe(48), expires)


def _denied(caller: Caller, region: Region, arn: str) -> Ec2Error:
    """STS does not say whether the role is missing, does not trust the caller or wants another external id."""
    who = caller.arn(region.partition)
    return Ec2Error("AccessDenied", f"User: {who} is not authorized to perform: sts:AssumeRole on resource: {arn}")


def _validate(fields: Mapping[str, str]) -> int:
    """Return how many seconds the session is to last."""
    if unknown := fields.keys() - {"Action", "Version", "DurationSeconds", *_TEXTS}:
        raise Ec2Error("UnknownParameter", f"The parameter {min(unknown)!a} is not recognized")
    for name, (least, most, pattern) in _TEXTS.items():
        value = fields.get(name)
        if value is None:
            if name != "ExternalId":
                raise _invalid(name, value, "not be null")
        elif not least <= len(value) <= most:
            raise _invalid(name, value, f"have length between {least} and {most}")
        elif not re.fullmatch(pattern, value, re.ASCII):
            raise _invalid(name, value, f"satisfy regular expression pattern: {pattern}")
    seconds = fields.get("DurationSeconds", str(_MOST_SECONDS))
    if not re.fullmatch("[0-9]{1,9}", seconds) or int(seconds) < _LEAST_SECONDS:
        raise _invalid("DurationSeconds", seconds, f"have value greater than or equal to {_LEAST_SECONDS}")
    return int(seconds)


def _invalid(name: str, value: str | None, rule: str) -> Ec2Error:
    where = f"Value {value!a} at '{name[0].lower()}{name[1:]}'"
    return Ec2Error(
        "ValidationError", f"1 validation error detected: {where} failed to satisfy constraint: Member must {rule}"
    )


def _xml(content: Document | str) -> str:
    if isinstance(content, str):
        return escape(content)
    return "".join(f"<{tag}>{_xml(value)}</{tag}>" for tag, value in content.items())
