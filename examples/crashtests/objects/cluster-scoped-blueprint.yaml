apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: cluster-scoped}
spec:
  allowClusterScope: true
  namespaceSelector: {}
  components:
    - name: access
      resources:
        - manifest: {apiVersion: v1, kind: ServiceAccount, metadata: {name: reader}}
        - manifest: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: acme-reader}}
