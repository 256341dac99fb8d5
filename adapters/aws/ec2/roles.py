"""Credentials of an assumed role. The SDK gets them at the first call, and renews them before they expire."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

ROLE_ARN = "^arn:aws[a-z-]*:iam::[0-9]{12}:role/[!-~]+$"
EXTERNAL_ID = "^[A-Za-z0-9_+=,.@:/-]{2,}$"

_SESSION_NAME = "reconciler"


@dataclass(frozen=True)
class Role:
    arn: str
    external_id: str = field(default="", repr=False)

    @property
    def account_id(self) -> str:
        return self.arn.split(":")[4]


def assumed(role: Role, source_credentials: Any, create_client: Callable[..., Any]) -> Any:
    """A session's credential provider."""
    from aiobotocore import credentials

    # The SDK logs a traceback for each refusal, and also raises the error, which is then reported.
    logging.getLogger(credentials.__name__).setLevel(logging.ERROR)
    arguments = {"RoleSessionName": _SESSION_NAME} | ({"ExternalId": role.external_id} if role.external_id else {})
    fetcher = credentials.AioAssumeRoleCredentialFetcher(create_client, source_credentials, role.arn, arguments)

    class Provider:
        METHOD = "assume-role"

        async def load(self) -> Any:
            return credentials.AioDeferredRefreshableCredentials(fetcher.fetch_credentials, self.METHOD)

    return credentials.AioCredentialResolver([Provider()])
