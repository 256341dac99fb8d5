"""AWSAccounts as the adapter sees them: where one leads, and what it grants to a pool."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from adapters.aws.ec2.roles import Role
from adapters.aws.spec import PATH, AwsPlatform
from reconciler import Kind, Object, ReconcileError, Scope

FIELD = f"{PATH}.account"
_SEAL = "AWSAccount/"


class Route(NamedTuple):
    """How to reach one region of one AWS account."""

    region: str
    role: Role | None = None


@dataclass(frozen=True, kw_only=True)
class Account:
    name: str
    route: Route
    admits: Callable[[Mapping[str, str]], bool]
    """Whether a namespace with these labels may use it."""
    instance_profiles: Collection[str] = ()
    limits: Mapping[str, int | None] = field(default_factory=dict)
    """For each namespace, by the kind of machine."""
    deleting: bool = False


class AccountKind(NamedTuple):
    kind: Kind
    parse: Callable[[Object], Account]


class NotGranted(ReconcileError):
    """The pool has no AWSAccount that it may use, and must not look into one."""


class Grant(NamedTuple):
    account: Account
    withdrawn: str = ""
    """Why the pool may launch nothing more. It can still shrink and be deleted, or its hosts would bill for ever."""

    def objection(self, aws: AwsPlatform) -> str:
        # An ARN ends with the name, which is unique in its account whatever the path.
        profile, allowed = aws.instance_profile, self.account.instance_profiles
        if self.withdrawn or not profile or profile.rpartition("/")[2] in allowed:
            return self.withdrawn
        choices = ", ".join(allowed) or "none"
        return f"{PATH}.instanceProfile: the AWSAccount {self.account.name} does not allow {profile}; it has {choices}"


async def read_grant(scope: Scope, accounts: AccountKind | None, name: str) -> Grant:
    """An edit to the AWSAccount, or to the labels of the pool's namespace, wakes the pool."""
    found = accounts and await scope.reader.get(accounts.kind, accounts.kind.key("", name), status=False)
    has_started, namespace = bool(scope.kinds or scope.intents), scope.owner.key.namespace
    if not (accounts and found):
        remedy = "; the pool's machines are left as they are until it is back" if has_started else ""
        raise NotGranted(f"{FIELD}: there is no AWSAccount {name}{remedy}")
    account, namespaces = accounts.parse(found), await scope.reader.client.kind("v1/Namespace")
    home = await scope.reader.get(namespaces, namespaces.key("", namespace), status=False) or {}
    withdrawn = ""
    if not account.admits({"kubernetes.io/metadata.name": namespace, **home.get("metadata", {}).get("labels", {})}):
        withdrawn = f"{FIELD}: the namespace {namespace} does not match the namespaceSelector of the AWSAccount {name}"
    elif account.deleting and not has_started:
        withdrawn = f"{FIELD}: the AWSAccount {name} is being deleted, and takes no further pool"
    if withdrawn and not has_started:
        raise NotGranted(withdrawn)
    return Grant(account, withdrawn)


def seal(name: str) -> str:
    """Says in status which AWSAccount a pool has used, whatever its spec says later. This is a stored format."""
    return _SEAL + name


def sealed(seals: Collection[str]) -> set[str]:
    return {each.removeprefix(_SEAL) for each in seals if each.startswith(_SEAL)}
