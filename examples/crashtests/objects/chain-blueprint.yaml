apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: chain}
spec:
  defaults: {enabled: true}
  components:
    - name: credentials
      when: values.enabled
      resources:
        - manifest: {apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: not-a-real-one}}

    - name: database
      when: values.enabled
      dependsOn: [credentials]
      resources:
        - manifest:
            apiVersion: apps/v1
            kind: Deployment
            metadata: {name: db}
            spec:
              selector:
                matchLabels: {app: db}
              template:
                metadata:
                  labels: {app: db}
                spec:
                  containers:
                    - {name: db, image: "example.com/db:1", envFrom: [{secretRef: {name: db}}]}

    - name: api
      when: values.enabled
      dependsOn: [database]
      resources:
        - manifest: {apiVersion: v1, kind: Service, metadata: {name: api}, spec: {ports: [{port: 80}]}}
