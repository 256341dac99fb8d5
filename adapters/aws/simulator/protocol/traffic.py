"""EC2's requests and errors as a fault proxy sees them."""

from collections.abc import Mapping
from urllib.parse import parse_qsl

from adapters.aws.simulator.protocol.errors import Ec2Error
from reconciler.testing import RawRequest, Request, Respond

SSM_CONTENT = "application/x-amz-json-1.1"
STS_ACTIONS = ("AssumeRole", "GetCallerIdentity")

_USUAL_CODES = {
    401: "AuthFailure",
    403: "UnauthorizedOperation",
    429: "RequestLimitExceeded",
    503: "RequestLimitExceeded",
}


def form_fields(query: Mapping[str, str], body: bytes) -> dict[str, str]:
    return {**query, **dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))}


def describe(raw: RawRequest) -> Request:
    if raw.content_type == SSM_CONTENT:
        # SSM names its action in a header, and the simulator has only this one.
        return Request(verb="GetParameter", path=raw.path, group="ssm", body=raw.body, is_write=False)
    fields = form_fields(raw.query, raw.body)
    action = fields.pop("Action", "")
    fields.pop("Version", None)
    dry_run = fields.get("DryRun", "").lower() == "true"
    return Request(
        verb=action,
        path=raw.path,
        group="ec2",
        query=fields,
        body=raw.body,
        dry_run=dry_run,
        is_write=bool(action) and not dry_run and not action.startswith(("Describe", "Get", *STS_ACTIONS)),
    )


def error_body(fault: Respond) -> tuple[str, bytes]:
    """The fault's `reason` is the error code."""
    usual = _USUAL_CODES.get(fault.status, "InternalError" if fault.status >= 500 else "InvalidRequest")
    return "text/xml", Ec2Error(fault.reason or usual, fault.message or "injected by the fault proxy").body()
