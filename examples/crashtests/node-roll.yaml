# A pool's Node is labelled, drained of a Pod and replaced, and then the pool is deleted.
command: [reconciler, run, --no-leader-elect, --controllers=nodepool, --settle-window=20s]
preload: [aioboto3, controllers.main, kubernetes_asyncio, reconciler.cli.app]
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
