# A staged rollout reaches two ControlPlanes in turn, and deletes nothing until it is approved.
command: [reconciler, run, --no-leader-elect, --controllers=controlplane, --settle-window=20s]
preload: [controllers.preload, reconciler.cli.preload]
setup:
  - run: [reconciler, install, --install-scope, crds]
  - objects/fleet.yaml
steps:
  # With this step between, no trial edits the Blueprint before its first revision has been rolled out.
  - patch: {object: blueprint/fleet, merge: {metadata: {labels: {stage: started}}}}
    waitFor: {object: blueprint/fleet, jsonPath: .status.updatedControlPlanes, equals: 2}
  - patch: {object: blueprint/fleet, merge: {spec: {defaults: {text: goodbye, extra: false}}}}
    waitFor: {object: blueprint/fleet, jsonPath: ".status.waitingFor[0].reason", equals: WaitingForApproval}
  - patch: {object: blueprint/fleet, merge: {metadata: {annotations: {reconciler.dev/approved-revision: "2"}}}}
    waitFor: {object: blueprint/fleet, jsonPath: .status.lastGoodRevision, equals: 2}
