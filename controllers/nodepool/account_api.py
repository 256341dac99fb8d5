"""The AWSAccount kind."""

from typing import Annotated

from pydantic import Field

from adapters.aws.ec2.roles import EXTERNAL_ID, ROLE_ARN, Role
from adapters.aws.planning.pending import HOST, INSTANCES
from adapters.aws.pool.accounts import Account, AccountKind, Route
from controllers.selectors import LabelSelector
from reconciler import CelRule, Column, CustomResource, Model, Object, Status

REGION = "^[a-z]+(-[a-z]+)+-[0-9]+$"

_ACCOUNT_OF = "(has({0}.roleARN) ? {0}.roleARN.split(':')[4] : '')"
_FIXED = "cannot be changed, since machines may be there; create another AWSAccount, or delete this one first"
_Count = Annotated[int, Field(ge=0, le=1_000_000)]


class AccountLimits(Model):
    """What each namespace may have in the account and region, in all its pools together."""

    instances: _Count | None = None
    """The most instances that a namespace may have. By default, there is no limit."""
    hosts: _Count | None = None
    """The most Dedicated Hosts that a namespace's pools may allocate. By default, there is no limit."""


@CelRule(f"{_ACCOUNT_OF.format('self')} == {_ACCOUNT_OF.format('oldSelf')}", f"the AWS account of roleARN {_FIXED}")
@CelRule("has(self.roleARN) || !has(self.externalID)", "externalID needs roleARN")
class AWSAccountSpec(Model):
    """The account and region, and which namespaces may launch there."""

    role_arn: Annotated[str, Field(pattern=ROLE_ARN, max_length=2048)] | None = Field(default=None, alias="roleARN")
    """The role that the operator assumes. By default it uses its own credentials."""
    external_id: Annotated[str, Field(pattern=EXTERNAL_ID, max_length=1224)] | None = Field(
        default=None, alias="externalID"
    )
    """What the role's trust policy asks for in sts:ExternalId."""
    region: Annotated[str, Field(pattern=REGION, max_length=40), CelRule("self == oldSelf", _FIXED)]
    """The AWS region, such as eu-west-1."""
    namespace_selector: LabelSelector | None = None
    """The namespaces whose pools may use the account. By default none may, and {} allows all."""
    instance_profiles: list[Annotated[str, Field(pattern=r"^[A-Za-z0-9_+=,.@-]+$", max_length=128)]] = Field(
        default_factory=list, max_length=100
    )
    """The names of the instance profiles that those pools may use."""
    limits: AccountLimits = Field(default_factory=AccountLimits)
    """Limits on what each namespace may have."""


class AWSAccountStatus(Status):
    """What the operator last saw in the account and region."""

    account_id: str | None = Field(default=None, alias="accountID")
    """The AWS account's twelve digits."""
    instances: int | None = None
    """How many instances this cluster has there."""
    hosts: int | None = None
    """How many Dedicated Hosts this cluster has allocated there."""
    orphans: int | None = None
    """How many of those instances and hosts belong to a NodePool that no longer exists."""


class AWSAccount(
    CustomResource,
    group="reconciler.dev",
    version="v1alpha1",
    namespaced=False,
    columns=[
        Column("Account", ".status.accountID"),
        Column("Region", ".spec.region"),
        Column("Instances", ".status.instances", "integer"),
        Column("Hosts", ".status.hosts", "integer"),
    ],
):
    """One region of an AWS account, in which the NodePools of some namespaces may launch."""

    spec: AWSAccountSpec
    status: AWSAccountStatus | None = None


def account_of(name: str, spec: AWSAccountSpec, *, deleting: bool = False) -> Account:
    selector = spec.namespace_selector
    return Account(
        name=name,
        route=Route(spec.region, Role(spec.role_arn, spec.external_id or "") if spec.role_arn else None),
        admits=lambda labels: selector is not None and selector.matches(labels),
        instance_profiles=spec.instance_profiles,
        limits={INSTANCES: spec.limits.instances, HOST: spec.limits.hosts},
        deleting=deleting,
    )


def _parse(stored: Object) -> Account:
    metadata, spec = stored["metadata"], AWSAccountSpec.model_validate(stored["spec"])
    return account_of(metadata["name"], spec, deleting="deletionTimestamp" in metadata)


ACCOUNTS = AccountKind(AWSAccount.definition.kind, _parse)
