# A pool's Node is labelled, drained of a Pod and replaced, and then the pool is deleted.
command: [reconciler, run, --no-leader-elect, --controllers=nodepool, --settle-window=20s]
preload: [adapters.aws.ec2.preload, controllers.preload, reconciler.cli.preload]
# The simulator has no TLS, and each of the SDK's clients would still parse every public authority.
env: {AWS_CA_BUNDLE: "{scratch}/credentials/authority.pem"}
setup:
  - run: [reconciler, install, --install-scope, crds]
services:
  ec2: {register_nodes: true, pending_seconds: 0, shutting_down_seconds: 0}
settle: {patience: 30s}
waitFor: {object: nodepool/workers}
steps:
  - apply: objects/nodes.yaml
  - apply: objects/tenant.yaml
    waitFor: {object: pod/tenant-0}
  - patch: {object: nodepool/workers, merge: {spec: {platform: {aws: {instanceType: m5.xlarge}}}}}
  - delete: nodepool/workers
