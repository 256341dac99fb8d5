# Example Prometheus rules. They assume that the operator's Pods are scraped as job "reconciler".
groups:
  - name: reconciler
    rules:
      - alert: ReconcilerHasNoLeader
        expr: |
          max by (name) (leader_election_master_status{job="reconciler"}) == 0
            or absent(leader_election_master_status{job="reconciler"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No replica holds the Lease, so nothing is being reconciled.}
      - alert: ReconcilerWatchIsDead
        expr: reconciler_dead_watches{job="reconciler"} > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot watch a kind; its /readyz says which, and why."}
      - alert: ReconcilerIsBehind
        expr: workqueue_depth{job="reconciler"} > 100
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Owners of {{ $labels.name }} are waiting for a worker; raise --workers, or shard."}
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
        expr: reconciler_aws_orphans{job="reconciler"} > 0
        for: 30m
        labels: {severity: critical}
        annotations: {summary: Instances or hosts whose NodePool is gone are being paid for; the log has their ids.}
      - alert: ReconcilerIsRefusedByAws
        expr: rate(reconciler_aws_calls_total{job="reconciler", result=~"permission|credentials"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "AWS refuses {{ $labels.action }}; compare the role with `reconciler iam-policy`."}
