"""EC2's errors: their HTTP status and their body."""

import json
import uuid
from html import escape

_STATUS = {
    "AccessDenied": 403,
    "AuthFailure": 401,
    "Blocked": 403,
    "DryRunOperation": 412,
    "ExpiredToken": 403,
    "InsufficientHostCapacity": 500,
    "InsufficientInstanceCapacity": 500,
    "InternalError": 500,
    "InternalFailure": 500,
    "InternalServerError": 500,
    "InvalidClientTokenId": 403,
    "OptInRequired": 401,
    "RegionDisabledException": 403,
    "RequestLimitExceeded": 503,
    "ServiceUnavailable": 503,
    "UnauthorizedOperation": 403,
    "Unavailable": 503,
}


class Ec2Error(Exception):
    """The answer to a call that fails."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message

    @property
    def status(self) -> int:
        return _STATUS.get(self.code, 400)

    def body(self) -> bytes:
        return (
            '<?xml version="1.0" encoding="UTF-8"?>\n<Response><Errors><Error>'
            f"<Code>{escape(self.code)}</Code><Message>{escape(self.message)}</Message>"
            f"</Error></Errors><RequestID>{uuid.uuid4()}</RequestID></Response>"
        ).encode()

    def ssm_body(self) -> bytes:
        return json.dumps({"__type": self.code, "message": self.message}).encode()

    def sts_body(self) -> bytes:
        return (
            '<ErrorResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><Error><Type>Sender</Type>'
            f"<Code>{escape(self.code)}</Code><Message>{escape(self.message)}</Message>"
            f"</Error><RequestId>{uuid.uuid4()}</RequestId></ErrorResponse>"
        ).encode()


def invalid_value(parameter: str, value: object, why: str = "") -> Ec2Error:
    return Ec2Error("InvalidParameterValue", f"Value ({value}) for parameter {parameter} is invalid. {why}".strip())


def invalid_combination(message: str) -> Ec2Error:
    return Ec2Error("InvalidParameterCombination", message)


def missing(parameter: str) -> Ec2Error:
    return Ec2Error("MissingParameter", f"The request must contain the parameter {parameter}")
