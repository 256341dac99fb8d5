"""Each rule, on series that are written out. test_troubled_fleet.py has those of a running operator."""

import pytest

from tests.operating.programs import ALERTS, RULES, firing, series

pytestmark = pytest.mark.slow
LEADER = series("leader_election_master_status", name="reconciler")
LEADS = {LEADER: "1x200"}
ACME, SHOP = {"owner_namespace": "acme", "owner_name": "w"}, {"owner_name": "shop"}
STEADY, RISING = "1x200", "0+1x200"


def owner(controller, type, status="False", reason="Waiting", **labels):
    labels |= SHOP if controller.endswith("blueprint") else ACME
    return series(
        "reconciler_owner_condition", controller=controller, type=type, status=status, reason=reason, **labels
    )


def reached(**labels):
    return series(
        "reconciler_owner_field", controller="controlplane.blueprint", field="updatedControlPlanes", **SHOP, **labels
    )


ROLLING = owner("controlplane.blueprint", "Ready")
APPROVAL = owner("controlplane.blueprint", "RolloutComplete", reason="WaitingForApproval")
FAILURE = owner("controlplane.blueprint", "RolloutComplete", reason="RolledBack")
# By rule: the minute at which it fires, the owner that it names, and what makes it fire.
TROUBLES = {
    "ReconcilerHasNoLeader": (5, {}, {LEADER: "1 1 1 0x200"}),
    "ReconcilerShardHasNoHolder": (5, {}, {series("reconciler_shard_held", shard="3"): "1 1 1 0x200"}),
    "ReconcilerWatchIsDead": (5, {}, {series("reconciler_dead_watches"): STEADY}),
    "ReconcilerIsBehind": (15, {}, {series("workqueue_depth"): "101x200"}),
    "ReconcilerKeepsFailing": (31, {}, {series("controller_runtime_reconcile_errors_total"): RISING}),
    "ReconcilerDeletionIsStuck": (60, {}, {series("reconciler_owners", state="deleting"): STEADY}),
    "ReconcilerIntentStaysOpen": (20, {}, {series("reconciler_open_intents"): STEADY}),
    "ReconcilerPrunesALot": (21, {}, {series("reconciler_prunes_total"): "0x20 600+600x200"}),
    "ReconcilerHasOrphanedMachines": (30, {}, {series("reconciler_aws_orphans"): STEADY}),
    "ReconcilerIsRefusedByAws": (16, {}, {series("reconciler_aws_calls_total", result="permission"): RISING}),
    "ReconcilerTenantIsDown": (
        10,
        ACME,
        {owner("controlplane", "ComponentsAvailable"): STEADY, owner("controlplane", "Ready"): STEADY},
    ),
    "ReconcilerOwnerIsNotReady": (60, ACME, {owner("controlplane", "Ready", reason="InvalidSpec"): STEADY}),
    "ReconcilerRolloutIsHalted": (30, SHOP, {ROLLING: STEADY, reached(): "2x200"}),
    "ReconcilerRolloutFailed": (1, SHOP, {ROLLING: STEADY, FAILURE: STEADY}),
    "ReconcilerRolloutAwaitsApproval": (15, SHOP, {ROLLING: STEADY, APPROVAL: STEADY}),
    "ReconcilerPoolIsDegraded": (
        15,
        ACME,
        {owner("nodepool", "Degraded", "True"): STEADY, owner("nodepool", "Ready"): STEADY},
    ),
    "ReconcilerOmitsOwners": (15, {}, {series("reconciler_owners_omitted"): STEADY}),
}


def test_the_rules_load(promtool):
    promtool.run("check", "rules", ALERTS)


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_fires_after_its_wait_and_alone(promtool, rule):
    minute, labels, inputs = TROUBLES[rule]
    promtool.test(LEADS | inputs, firing(minute - 1), firing(minute, (rule, labels)), firing(120, (rule, labels)))


def test_an_operator_that_is_not_scraped_has_no_leader(promtool):
    promtool.test({}, firing(2, ("ReconcilerHasNoLeader", {})))


def test_a_failover_and_a_new_reason_neither_resolve_an_alert_nor_delay_it(promtool):
    inputs = {
        owner("controlplane", "ComponentsAvailable"): "1x5 stale",
        owner("controlplane", "ComponentsAvailable", reason="ReconciliationError", instance="b"): "_x7 1x10 stale",
    }
    promtool.test(LEADS | inputs, firing(10, ("ReconcilerTenantIsDown", ACME)), firing(21))


def test_a_long_rollout_is_halted_only_once_it_gets_no_further_even_if_a_tenant_flaps(promtool):
    slowly = " ".join(f"{count}x19" for count in range(6))
    inputs = {ROLLING: STEADY, reached(): f"{slowly} {'4 4 5 ' * 20}"}
    quiet = (firing(minute) for minute in range(0, 135, 5))
    promtool.test(LEADS | inputs, *quiet, firing(136, ("ReconcilerRolloutIsHalted", SHOP)))


def test_a_long_soak_is_no_halt(promtool):
    soaking = owner("controlplane.blueprint", "RolloutComplete", reason="Soaking")
    promtool.test(LEADS | {ROLLING: STEADY, soaking: STEADY, reached(): "2x200"}, firing(120))


def test_what_is_meant_or_out_of_date_fires_nothing(promtool):
    inputs = {
        owner("controlplane", "Ready", reason="Paused"): STEADY,
        owner("controlplane", "ComponentsAvailable", reason="Paused"): STEADY,
        owner("nodepool", "Degraded", "Unknown", "NotChecked"): STEADY,
        # A tenant broke long after the rollout had ended.
        owner("controlplane.blueprint", "RolloutComplete", reason="Progressing"): STEADY,
        series("leader_election_master_status", name="reconciler", instance="b"): "0x200",
        series("reconciler_aws_orphans", instance="b"): STEADY,
        series("reconciler_aws_calls_total", result="throttled"): RISING,
        series("reconciler_dead_watches", job="another"): STEADY,
    }
    promtool.test(LEADS | inputs, firing(120))
