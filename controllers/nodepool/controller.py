"""The NodePool controller."""

import base64
from typing import Literal

from adapters.aws.planning.conditions import VALIDATION_FAILED
from adapters.aws.planning.node_marks import pool_label, selector
from adapters.aws.pool.adapter import Machines
from adapters.aws.pool.rollback import LATER_OPTIONS
from adapters.aws.state import NodeMarks, ObserveOptions, Pool, Taint
from controllers.nodepool.account_api import ACCOUNTS
from controllers.nodepool.api import DEFAULT_DRAIN_TIMEOUT, NodePool, SecretKey
from reconciler import Context, Controller, KubeError, Object, Rule, Verdict, parse_duration


def observe_options(pool: Object) -> ObserveOptions:
    spec = pool["spec"]
    secret = spec.get("nodeRegistration", {}).get("kubeconfigSecretRef")
    aws = spec.get("platform", {}).get("aws", {})
    return ObserveOptions(
        parse_duration(spec.get("nodeDrainTimeout", DEFAULT_DRAIN_TIMEOUT)),
        parse_duration(spec.get("readyNodeDrainTimeout", "0s")),
        auto_repair=spec.get("management", {}).get("autoRepair", False),
        kubeconfig=(secret["name"], secret.get("key", "value")) if secret else None,
        account=aws.get("account", ""),
        later_options=[name for name in LATER_OPTIONS if aws.get(name, "default") != "default"],
        replicas=spec.get("replicas"),
    )


ec2 = Machines(NodePool.definition.kind, observe_options, ACCOUNTS)
node_pools = Controller(
    NodePool,
    adapter=ec2,
    rules=[Rule.for_kind("v1/Secret")],
    paused_until=lambda pool: pool.spec.paused_until,
    # The pools of an account share its poll, its rate limit and its limits on machines.
    sharded=False,
)


@node_pools.component()
async def machines(pool: NodePool, context: Context) -> Pool:
    spec, replace = pool.spec, pool.spec.management.replace
    source, taints = spec.user_data_secret_ref, (Taint(each.key, each.effect, each.value) for each in spec.taints)
    user_data = await _user_data(source, context)
    replicas, replicas_from = _size(pool)
    surge, unavailable = replace.rolling_update.bounds(replicas)
    return Pool(
        name=pool.metadata.name,
        replicas=replicas,
        replicas_from=replicas_from,
        aws=spec.platform.aws,
        arch=spec.arch,
        user_data=user_data if isinstance(user_data, bytes) else b"",
        user_data_error=None if isinstance(user_data, bytes) else user_data,
        user_data_source=f"Secret {source.name}/{source.key}" if source and not source.replace_on_change else "",
        node_marks=NodeMarks(spec.node_labels | pool_label(pool.metadata.name), frozenset(taints)),
        rolling=replace.strategy == "RollingUpdate",
        max_surge=surge,
        max_unavailable=unavailable,
        auto_repair=spec.management.auto_repair,
        max_unhealthy=spec.management.most_unhealthy(replicas),
        registration_timeout=parse_duration(spec.node_registration.timeout) if spec.node_registration else None,
    )


@node_pools.status
async def scale(pool: NodePool) -> dict[str, object]:
    """These come from the spec alone, so they are there even while EC2 or the Nodes cannot be read."""
    size = {} if pool.spec.replicas is None else {"desired_replicas": pool.spec.replicas}
    return {"selector": selector(pool.metadata.name), **size}


def _size(pool: NodePool) -> tuple[int, Literal["spec", "status", "default"]]:
    if pool.spec.replicas is not None:
        return pool.spec.replicas, "spec"
    if pool.status and pool.status.desired_replicas is not None:
        return pool.status.desired_replicas, "status"
    # A HorizontalPodAutoscaler leaves a target of 0 alone.
    return 1, "default"


async def _user_data(reference: SecretKey | None, context: Context) -> bytes | Verdict:
    """An error is returned and not raised, because a failed render would also block scale-down."""
    if reference is None:
        return b""
    try:
        secret = await context.get("v1/Secret", reference.name)
    except KubeError as error:
        return Verdict(None, message=f"spec.userDataSecretRef: {error}")
    if secret is None or reference.key not in secret.get("data", {}):
        problem = (
            f"Secret {reference.name} has no key {reference.key}" if secret else f"there is no Secret {reference.name}"
        )
        return Verdict(False, VALIDATION_FAILED, f"spec.userDataSecretRef: {problem}")
    return base64.b64decode(secret["data"][reference.key])
