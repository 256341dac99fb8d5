"""STS's GetCallerIdentity, which is served on the same port as EC2 and needs no permission."""

import hashlib

from adapters.aws.simulator.model.catalogue import OWNER


def caller_identity(access_key: str) -> bytes:
    """Each access key has an account id of its own here. ARNs all have the default one, so that one policy fits all."""
    digits = f"{int(hashlib.sha256(access_key.encode()).hexdigest(), 16) % 10**12:012}"
    account = OWNER if access_key == "default" else digits
    return (
        '<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><GetCallerIdentityResult>'
        f"<Account>{account}</Account><Arn>arn:aws:iam::{account}:user/simulated</Arn><UserId>simulated</UserId>"
        "</GetCallerIdentityResult></GetCallerIdentityResponse>"
    ).encode()
