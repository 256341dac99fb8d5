apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: stored-v1, labels: {test: stored-v1}}
spec:
  allowClusterScope: true
  defaults: {extras: true, greeting: hello}
  components:
    - name: settings
      resources:
        - manifest:
            apiVersion: v1
            kind: ConfigMap
            metadata: {name: settings}
            data: {greeting: "${{ values.greeting }}", absent: "${{ values.?absent }}"}
        - manifest:
            apiVersion: v1
            kind: Secret
            metadata: {name: login}
            stringData: {user: "${{ metadata.name }}"}
        - manifest:
            apiVersion: v1
            kind: PersistentVolumeClaim
            metadata: {name: data}
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
        - manifest:
            apiVersion: rbac.authorization.k8s.io/v1
            kind: ClusterRole
            metadata: {name: stored-v1}
            rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]
    - name: migration
      dependsOn: [settings]
      resources:
        - manifest:
            apiVersion: batch/v1
            kind: Job
            metadata: {name: migration}
            spec:
              template:
                spec:
                  restartPolicy: Never
                  containers: [{name: main, image: "example.com/migration:1"}]
    - name: api
      dependsOn: [migration]
      resources:
        - manifest:
            apiVersion: apps/v1
            kind: Deployment
            metadata: {name: api}
            spec:
              replicas: "${{ values.?replicas }}"
              selector: {matchLabels: {app: api}}
              template:
                metadata: {labels: {app: api}}
                spec:
                  containers:
                    - name: main
                      image: example.com/api:1
                      envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: login}}]
    - name: extras
      when: values.extras
      dependsOn: [api]
      resources:
        - manifest:
            apiVersion: v1
            kind: ServiceAccount
            metadata: {name: extra}
        - manifest:
            apiVersion: rbac.authorization.k8s.io/v1
            kind: ClusterRole
            metadata: {name: stored-v1-extra}
---
apiVersion: reconciler.dev/v1alpha1
kind: ControlPlane
metadata: {name: w, namespace: stored-v1, labels: {test: stored-v1}}
spec: {blueprint: stored-v1}
---
apiVersion: reconciler.dev/v1alpha1
kind: NodePool
metadata: {name: w, namespace: stored-v1, labels: {test: stored-v1}}
spec:
  replicas: 3
  platform:
    aws:
      instanceType: c8i.24xlarge
      ami: ami-0123456789abcdef0
      subnets: [{id: subnet-0123456789abcdef0}]
      securityGroups: [{id: sg-0123456789abcdef0}]
      rootVolume: {size: 50}
      resourceTags: [{key: team, value: a}]
      hostPlacement: {affinity: DedicatedHost, allocationStrategy: Dynamic}
