# Prometheus rules. They assume that the operator's Pods are scraped as job "reconciler", as the chart's PodMonitor has it.
groups:
  - name: reconciler
    rules:
      - alert: ReconcilerHasNoLeader
        expr: |
          max by (name) (leader_election_master_status{job="reconciler"}) == 0
            or absent(leader_election_master_status{job="reconciler"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No replica holds the Lease, so nothing is being reconciled."}
      - alert: ReconcilerShardHasNoHolder
        expr: max by (shard) (reconciler_shard_held{job="reconciler"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No replica holds shard {{ $labels.shard }}, so its owners are not being reconciled."}
      - alert: ReconcilerWatchIsDead
        expr: reconciler_dead_watches{job="reconciler"} > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot watch a kind; its /readyz says which, and why."}
      - alert: ReconcilerIsBehind
        expr: workqueue_depth{job="reconciler"} > 100
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Owners of {{ $labels.name }} are waiting for a worker; raise --workers, or use --shards."}
      - alert: ReconcilerKeepsFailing
        expr: rate(controller_runtime_reconcile_errors_total{job="reconciler"}[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Reconciles of {{ $labels.controller }} keep failing; the Ready conditions say why."}
      - alert: ReconcilerDeletionIsStuck
        expr: reconciler_owners{job="reconciler", state="deleting"} > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "An owner of {{ $labels.controller }} has been deleting for an hour."}
      - alert: ReconcilerIntentStaysOpen
        expr: reconciler_open_intents{job="reconciler"} > 0
        for: 20m
        labels: {severity: warning}
        annotations: {summary: Creates have been sent for several settle windows without being seen to land.}
      - alert: ReconcilerPrunesALot
        expr: increase(reconciler_prunes_total{job="reconciler"}[10m]) > 500
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.controller }} has pruned {{ $value }} resources in ten minutes."}
      - alert: ReconcilerHasOrphanedMachines
        # A replica that has lost the Lease keeps its last count.
        expr: |
          reconciler_aws_orphans{job="reconciler"} > 0
            unless on (instance) leader_election_master_status{job="reconciler"} == 0
        for: 30m
        labels: {severity: critical}
        annotations: {summary: Instances or hosts whose NodePool is gone are being paid for; the log has their ids.}
      - alert: ReconcilerIsRefusedByAws
        expr: rate(reconciler_aws_calls_total{job="reconciler", result=~"permission|credentials"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "AWS refuses {{ $labels.action }}; compare the role with `reconciler iam-policy`."}

  # Only the leader has these series. Each rule drops the instance and the reason, and looks back two minutes, so that
  # neither a failover nor a new reason starts its wait again.
  - name: reconciler-owners
    rules:
      - alert: ReconcilerTenantIsDown
        expr: |
          max by (owner_namespace, owner_name) (max_over_time(reconciler_owner_condition{
            job="reconciler", controller="controlplane", type="ComponentsAvailable", reason!="Paused"}[2m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A component of the ControlPlane {{ $labels.owner_namespace }}/{{ $labels.owner_name }} is unavailable.
          description: Run `reconciler status controlplane/{{ $labels.owner_name }} -n {{ $labels.owner_namespace }}`.
      - alert: ReconcilerOwnerIsNotReady
        # It leaves out what is meant to be so, and what another rule tells.
        expr: |
          max by (controller, owner_namespace, owner_name) (max_over_time(reconciler_owner_condition{
            job="reconciler", controller!="controlplane.blueprint", type="Ready",
            reason!~"Deleting|Paused|WaitingForApproval"}[2m]))
          unless on (controller, owner_namespace, owner_name) (
            max_over_time(reconciler_owner_condition{
              job="reconciler", controller="controlplane", type="ComponentsAvailable", reason!="Paused"}[2m])
            or max_over_time(reconciler_owner_condition{
              job="reconciler", controller="nodepool", type="Degraded", status="True"}[2m]))
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.controller }} {{ $labels.owner_namespace }}/{{ $labels.owner_name }} has not been Ready for an hour.
      - alert: ReconcilerRolloutIsHalted
        # A large fleet may take hours, so the wait starts again whenever more ControlPlanes have arrived than before.
        expr: |
          max by (owner_name) (max_over_time(reconciler_owner_condition{
            job="reconciler", controller="controlplane.blueprint", type="Ready"}[2m]))
          unless on (owner_name) max_over_time(reconciler_owner_condition{
            job="reconciler", controller="controlplane.blueprint", type="RolloutComplete",
            reason=~"WaitingForApproval|Soaking|Halted|RollingBack|RolledBack|Stalled"}[2m])
          unless on (owner_name) (
            max by (owner_name) (reconciler_owner_field{
              job="reconciler", controller="controlplane.blueprint", field="updatedControlPlanes"})
            > max by (owner_name) (max_over_time(reconciler_owner_field{
              job="reconciler", controller="controlplane.blueprint", field="updatedControlPlanes"}[15m] offset 5m)))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The newest revision of the Blueprint {{ $labels.owner_name }} has reached no further ControlPlane for 30 minutes.
          description: Run `reconciler rollout status blueprint/{{ $labels.owner_name }}`.
      - alert: ReconcilerRolloutFailed
        expr: |
          max by (owner_name) (max_over_time(reconciler_owner_condition{
            job="reconciler", controller="controlplane.blueprint", type="RolloutComplete",
            reason=~"Halted|RollingBack|RolledBack|Stalled"}[2m]))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The newest revision of the Blueprint {{ $labels.owner_name }} has failed, and goes no further.
          description: Run `reconciler rollout status blueprint/{{ $labels.owner_name }}`, and then fix, revert or retry it.
      - alert: ReconcilerRolloutAwaitsApproval
        expr: |
          max by (owner_name) (max_over_time(reconciler_owner_condition{
            job="reconciler", controller="controlplane.blueprint", type="RolloutComplete", reason="WaitingForApproval"}[2m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The newest revision of the Blueprint {{ $labels.owner_name }} would take something away, and waits for approval.
          description: Run `reconciler rollout status blueprint/{{ $labels.owner_name }}`, and then approve or undo it.
      - alert: ReconcilerPoolIsDegraded
        expr: |
          max by (owner_namespace, owner_name) (max_over_time(reconciler_owner_condition{
            job="reconciler", controller="nodepool", type="Degraded", status="True"}[2m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The NodePool {{ $labels.owner_namespace }}/{{ $labels.owner_name }} cannot get or keep its machines.
          description: Run `reconciler status nodepool/{{ $labels.owner_name }} -n {{ $labels.owner_namespace }}`.
      - alert: ReconcilerOmitsOwners
        expr: max by (controller) (max_over_time(reconciler_owners_omitted{job="reconciler"}[2m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} owners of {{ $labels.controller }} are not as expected, beyond those that alerts can name."
