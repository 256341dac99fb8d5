apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: fleet}
spec:
  rollout: {maxConcurrent: 1}
  defaults: {text: hello, extra: true}
  components:
    - name: pages
      resources:
        - manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${{ metadata.name }}"}, data: {text: "${{ values.text }}"}}
        - when: values.extra && metadata.name == 'first'
          manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}
---
apiVersion: reconciler.dev/v1alpha1
kind: ControlPlane
metadata: {name: first}
spec: {blueprint: fleet}
---
apiVersion: reconciler.dev/v1alpha1
kind: ControlPlane
metadata: {name: second}
spec: {blueprint: fleet}
