# A pool on dynamic hosts scales up, rolls, scales down and is deleted, while EC2's reads lag.
command: [reconciler, run, --no-leader-elect, --controllers=nodepool, --settle-window=20s]
preload: [aioboto3, controllers.main, kubernetes_asyncio, reconciler.cli.app]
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
