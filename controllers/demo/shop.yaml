apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata:
  name: shop
spec:
  # The demo drops a component that has a claim. By default, that edit would wait for approval.
  prunePolicy: Automatic
  defaults:
    replicas: 2
    metrics: false
    greeting: Welcome
  components:
    - name: database
      resources:
        - manifest:
            apiVersion: v1
            kind: Service
            metadata: {name: db}
            spec:
              clusterIP: None
              selector: {app: db}
        - manifest:
            apiVersion: apps/v1
            kind: StatefulSet
            metadata: {name: db}
            spec:
              serviceName: db
              selector:
                matchLabels: {app: db}
              template:
                metadata:
                  labels: {app: db}
                spec:
                  securityContext: &pod
                    runAsNonRoot: true
                    seccompProfile: {type: RuntimeDefault}
                  containers:
                    - name: db
                      # A stand-in that any kubelet can run, also at the restricted Pod Security level.
                      image: &image nginxinc/nginx-unprivileged:1.28-alpine
                      securityContext: &container
                        allowPrivilegeEscalation: false
                        capabilities: {drop: [ALL]}

    - name: api
      dependsOn: [database]
      resources:
        - manifest:
            apiVersion: v1
            kind: ConfigMap
            metadata: {name: api}
            data:
              GREETING: "${{ values.greeting }} to ${{ metadata.name }}"
        - manifest:
            apiVersion: apps/v1
            kind: Deployment
            metadata: {name: "${{ metadata.name }}-api"}
            spec:
              replicas: "${{ values.replicas }}"
              selector:
                matchLabels: {app: api}
              template:
                metadata:
                  labels: {app: api}
                spec:
                  securityContext: *pod
                  containers:
                    - name: api
                      image: *image
                      securityContext: *container
                      envFrom:
                        - configMapRef: {name: api}

    - name: metrics
      when: values.metrics
      dependsOn: [api]
      resources:
        - manifest:
            apiVersion: v1
            kind: Service
            metadata: {name: metrics}
            spec:
              selector: {app: api}
              ports:
                - {name: metrics, port: 9090}
        - manifest:
            apiVersion: networking.k8s.io/v1
            kind: NetworkPolicy
            metadata: {name: allow-scrapes}
            spec:
              podSelector:
                matchLabels: {app: api}
              ingress:
                - ports: [{port: 9090}]

    - name: reports
      dependsOn: [database]
      resources:
        - manifest:
            apiVersion: v1
            kind: PersistentVolumeClaim
            metadata: {name: reports}
            spec:
              accessModes: [ReadWriteOnce]
              resources:
                requests: {storage: 1Gi}
        - manifest:
            apiVersion: batch/v1
            kind: CronJob
            metadata: {name: reports}
            spec:
              schedule: "0 3 1 1 *"
              jobTemplate:
                spec:
                  template:
                    spec:
                      restartPolicy: Never
                      securityContext: *pod
                      containers:
                        - {name: reports, image: *image, command: ["true"], securityContext: *container}
---
apiVersion: reconciler.dev/v1alpha1
kind: ControlPlane
metadata:
  name: acme
spec:
  blueprint: shop
  values:
    metrics: true
