# A component, and with it two whole kinds, is removed from the Blueprint, and a child is renamed.
command: [reconciler, run, --no-leader-elect, --controllers=controlplane, --settle-window=20s]
preload: [controllers.main, kubernetes_asyncio]
setup:
  - run: [reconciler, install, --install-scope, crds]
  - objects/shop-blueprint.yaml
waitFor: {object: controlplane/acme}
steps:
  - apply: objects/shop.yaml
  - patch:
      object: blueprint/shop
      merge:
        spec:
          components:
            - name: page
              resources:
                - manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: renamed}, data: {text: hello}}
