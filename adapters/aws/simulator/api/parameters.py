"""SSM's GetParameter, which is served on the same port as EC2 and speaks JSON."""

import base64
import hashlib
import json

from adapters.aws.simulator.model.accounts import Caller
from adapters.aws.simulator.model.region import Region
from adapters.aws.simulator.protocol.errors import Ec2Error
from adapters.aws.simulator.protocol.wire import Document

ACTION = "GetParameter"
TYPES = ("String", "StringList", "SecureString")


def answer_ssm(region: Region, caller: Caller, action: str, request: Document) -> bytes:
    """Record and carry out one call. Return the reply's JSON, or raise `Ec2Error`."""
    region.tick()
    entry: Document = {"action": action, "parameters": request, "dry_run": False, "error": None, "time": region.now}
    region.calls.append(entry)
    try:
        if action != ACTION:
            raise Ec2Error("UnknownOperationException", f"The action {action!a} is not valid for this web service.")
        region.failures.raise_matching("arrival", action, None, False)
        return json.dumps({"Parameter": _get(region, caller, request)}).encode()
    except Ec2Error as error:
        entry["error"] = error.code
        raise


def _get(region: Region, caller: Caller, request: Document) -> Document:
    given = str(request.get("Name", ""))
    prefix, _, path = given.partition(":parameter") if given.startswith("arn:") else ("", "", given)
    name, _, selector = path.partition(":")
    owner = "" if name.startswith("/aws/service/") else region.owner.in_arns
    home = f"arn:{region.partition}:ssm:{region.name}:{owner}"
    arn = f"{prefix or home}:parameter/{name.removeprefix('/')}"
    context = {"aws:RequestedRegion": [region.name]}
    if caller.policy and caller.policy.decide(f"ssm:{ACTION}", arn, context) != "allowed":
        who = caller.arn(region.partition)
        raise Ec2Error("AccessDeniedException", f"User: {who} is not authorized to perform: ssm:{ACTION} on {arn}")
    versions = region.parameters.get(name.removeprefix("/")) if prefix in ("", home) else None
    if not versions:
        raise Ec2Error("ParameterNotFound", "")
    numbers = [str(number + 1) for number in range(len(versions))]
    if selector and selector not in numbers:
        raise Ec2Error("ParameterVersionNotFound", f"Systems Manager could not find version {selector} of {name}.")
    version = int(selector or len(versions))
    kind, value = versions[version - 1]
    if kind == "SecureString" and not request.get("WithDecryption"):
        value = base64.b64encode(hashlib.sha512(value.encode()).digest()).decode()
    return {"Name": name, "ARN": arn, "Type": kind, "Value": value, "Version": version}
