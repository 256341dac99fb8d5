"""What keeps a pool safe through a rollback to 0.2.0, which knows no AWSAccounts and none of the later launch options.

That release leaves a pool alone whose journal has a seal. If its CRD is installed too, the API server drops those
fields without a new generation, and the pool would then be rolled on to other machines. The seals are a stored format.
"""

from adapters.aws.pool import accounts
from adapters.aws.spec import PATH
from adapters.aws.state import ObserveOptions
from reconciler import ReconcileError, Scope

LATER_OPTIONS = ("amiParameter", "capacityReservation", "tenancy")


def seals(scope: Scope, options: ObserveOptions) -> list[str]:
    named = [accounts.seal(options.account)] if options.account else []
    return named + [_seal(scope, field) for field in options.later_options]


def check_none_dropped(scope: Scope, options: ObserveOptions) -> None:
    had = (field for field in LATER_OPTIONS if _seal(scope, field) in scope.seals)
    if dropped := [f"{PATH}.{field}" for field in had if field not in options.later_options]:
        cause = f"the pool has lost {' and '.join(dropped)} with no edit, as happens under an older CRD"
        raise ReconcileError(f"{cause}, so nothing is changed; apply its manifest again")


def _seal(scope: Scope, field: str) -> str:
    return f"{field}@{scope.owner.uid}/{scope.owner.generation}"
