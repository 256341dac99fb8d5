apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: shop}
spec:
  defaults: {metrics: false}
  components:
    - name: page
      resources:
        - manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: page}, data: {text: hello}}

    - name: metrics
      when: values.metrics
      resources:
        - manifest: {apiVersion: v1, kind: Secret, metadata: {name: metrics}, stringData: {token: not-a-real-one}}
        - manifest: {apiVersion: v1, kind: Service, metadata: {name: metrics}, spec: {ports: [{port: 9090}]}}
