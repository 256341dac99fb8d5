"""Accounts, and who may act in them.

Each access key id that a test chooses starts a `Tenant`: an account of its own, and any others that the test adds.
Tenants share nothing, so two tests can use the same account id at once.
"""

import hashlib
import re
from dataclasses import dataclass, field

from adapters.aws.simulator.model.catalogue import OWNER
from adapters.aws.simulator.model.failures import Failures
from adapters.aws.simulator.model.policy import Policy
from adapters.aws.simulator.model.region import Owner, Region
from adapters.aws.simulator.protocol.wire import Document


@dataclass(frozen=True)
class Role:
    """A role that is `trusted` can be assumed by its tenant's own user, and by nobody else."""

    trusted: bool
    external_id: str | None
    policy: Policy | None
    session_seconds: float | None


class Account:
    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.regions: dict[str, Region] = {}
        self.roles: dict[str, Role] = {}
        """By path and name."""
        self.sessions: list[Session] = []
        self.assumptions: list[Document] = []
        """Every AssumeRole call that named this account."""
        self.failures = Failures()
        """Injected into those calls."""

    def region(self, name: str) -> Region:
        if not re.fullmatch(r"[a-z]{2}(-[a-z]+)+-[0-9]", name):
            raise ValueError(f"{name!r} is not a region such as eu-west-1")
        if name not in self.regions:
            self.regions[name] = Region(name, self.owner)
        return self.regions[name]


@dataclass
class Session:
    role: str
    name: str
    token: str
    expires: float


@dataclass(frozen=True)
class Caller:
    """An account's one user, or a session of one of its roles."""

    tenant: "Tenant"
    account: Account
    session: Session | None = None

    def arn(self, partition: str) -> str:
        if self.session is None:
            return f"arn:{partition}:iam::{self.account.owner.id}:user/simulated"
        role = self.session.role.rpartition("/")[2]
        return f"arn:{partition}:sts::{self.account.owner.id}:assumed-role/{role}/{self.session.name}"

    @property
    def policy(self) -> Policy | None:
        """A change to a role's policy applies at once to the sessions that exist, as in IAM."""
        own = self.session and self.account.roles[self.session.role].policy
        return own or self.account.owner.policy


class Tenant:
    def __init__(self, key: str) -> None:
        digits = f"{int(hashlib.sha256(key.encode()).hexdigest(), 16) % 10**12:012}"
        # Its ARNs have the same account id in every tenant, so that one policy fits all.
        self.own = Account(Owner(OWNER if key == "default" else digits, in_arns=OWNER))
        self.accounts = {self.own.owner.id: self.own}

    def find(self, account_id: str) -> Account | None:
        return self.own if account_id == OWNER else self.accounts.get(account_id)

    def account(self, account_id: str) -> Account:
        if not re.fullmatch("[0-9]{12}", account_id):
            raise ValueError(f"the account id {account_id!r} is not 12 digits")
        return self.find(account_id) or self.accounts.setdefault(account_id, Account(Owner(account_id, account_id)))


@dataclass
class Directory:
    """Everyone who can sign a request."""

    tenants: dict[str, Tenant] = field(default_factory=dict)
    sessions: dict[str, Caller] = field(default_factory=dict)
    """By temporary access key id."""

    def user(self, key: str) -> Caller:
        """`key` is a tenant's name, or that name, a dot and the id of another of its accounts."""
        name, dot, account_id = key.partition(".")
        if name not in self.tenants:
            self.tenants[name] = Tenant(name)
        tenant = self.tenants[name]
        return Caller(tenant, tenant.account(account_id) if dot else tenant.own)

    def regions(self) -> list[Region]:
        accounts = [account for tenant in self.tenants.values() for account in tenant.accounts.values()]
        return [region for account in accounts for region in account.regions.values()]
