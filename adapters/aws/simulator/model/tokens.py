"""Client tokens: the same token and parameters act once."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from adapters.aws.simulator.protocol.errors import Ec2Error, invalid_value
from adapters.aws.simulator.protocol.wire import Document

T = TypeVar("T")


@dataclass
class TokenUse(Generic[T]):
    """What a token was first used for. `created` stays empty while the request has only been refused."""

    parameters: Document
    time: float
    created: list[T] = field(default_factory=list)


class Tokens(Generic[T]):
    def __init__(self) -> None:
        self._uses: dict[tuple[str, str], TokenUse[T]] = {}

    def created(self, request: Document, scope: str) -> list[T]:
        """The resources that the request's token created within `scope`; empty unless the request is a replay."""
        earlier = self._uses.get((scope, request.get("ClientToken", "")))
        if earlier is None or not earlier.created:
            return []
        _check_same(earlier, request)
        return earlier.created

    def use(self, request: Document, scope: str, now: float, *, keep_refused: bool) -> TokenUse[T]:
        """Tie the token to a request that is about to be tried. The caller fills in what it creates."""
        use = TokenUse[T](_parameters(request), now)
        if token := request.get("ClientToken"):
            if keep_refused and (earlier := self._uses.get((scope, token))):
                _check_same(earlier, request)
            self._uses[scope, token] = use
        return use

    def forget(self, up_to: float) -> None:
        self._uses = {key: use for key, use in self._uses.items() if use.time > up_to}


def _parameters(request: Document) -> Document:
    return {name: value for name, value in request.items() if name != "DryRun"}


def _check_same(earlier: TokenUse[T], request: Document) -> None:
    if earlier.parameters != _parameters(request):
        raise Ec2Error(
            "IdempotentParameterMismatch",
            "Arguments on this idempotent request are inconsistent with arguments used in previous request(s).",
        )


def check_token(request: Document) -> None:
    token = request.get("ClientToken", "")
    if len(token) > 64 or not token.isascii():
        raise invalid_value("clientToken", token, "It must be at most 64 ASCII characters.")
