# A component, and with it two whole kinds, is removed from the Blueprint, and a child is renamed.
# One of the kinds is Secret, so the revision waits for approval.
command: [reconciler, run, --no-leader-elect, --controllers=controlplane, --settle-window=20s]
preload: [controllers.preload, reconciler.cli.preload]
setup:
  - run: [reconciler, install, --install-scope, crds]
  - objects/shop-blueprint.yaml
waitFor: {object: controlplane/acme}
steps:
  - apply: objects/shop.yaml
  # With this step between, no trial edits the Blueprint before the ControlPlane has its Secret.
  - patch: {object: blueprint/shop, merge: {metadata: {labels: {stage: started}}}}
    waitFor: {object: blueprint/shop, jsonPath: .status.lastGoodRevision, equals: 1}
  - patch:
      object: blueprint/shop
      merge:
        spec:
          components:
            - name: page
              resources:
                - manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: renamed}, data: {text: hello}}
    waitFor: {object: blueprint/shop, jsonPath: ".status.waitingFor[0].reason", equals: WaitingForApproval}
  - patch: {object: blueprint/shop, merge: {metadata: {annotations: {reconciler.dev/approved-revision: "2"}}}}
