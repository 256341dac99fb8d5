# A pool on dynamic hosts scales up, rolls, scales down and is deleted, while EC2's reads lag.
command: [reconciler, run, --no-leader-elect, --controllers=nodepool, --settle-window=20s]
preload: [adapters.aws.ec2.preload, controllers.preload, reconciler.cli.preload]
# The simulator has no TLS, and each of the SDK's clients would still parse every public authority.
env: {AWS_CA_BUNDLE: "{scratch}/credentials/authority.pem"}
setup:
  - run: [reconciler, install, --install-scope, crds]
services:
  ec2: {read_lag: 0.5, pending_seconds: 0, shutting_down_seconds: 0}
settle: {patience: 30s}
waitFor: {object: nodepool/virt}
steps:
  - apply: objects/pool.yaml
  - patch: {object: nodepool/virt, merge: {spec: {replicas: 2}}}
  - patch: {object: nodepool/virt, merge: {spec: {platform: {aws: {cpuOptions: {nestedVirtualization: enabled}}}}}}
  - patch: {object: nodepool/virt, merge: {spec: {replicas: 1}}}
  - delete: nodepool/virt
