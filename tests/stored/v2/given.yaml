# A stack with generated values, a Job that is gone once it has run, and a rollout.
apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: stored-v2}
spec:
  rollout: {maxConcurrent: 1}
  defaults: {greeting: hello, archive: true}
  components:
    - name: database
      resources:
        - manifest:
            apiVersion: v1
            kind: Secret
            metadata: {name: "${{ metadata.name }}-login"}
            stringData: {user: postgres, password: "throwaway-${{ generated('throwaway', 12) }}"}
        - manifest:
            apiVersion: apps/v1
            kind: StatefulSet
            metadata: {name: "${{ metadata.name }}-database"}
            spec:
              serviceName: database
              selector: {matchLabels: {database: "${{ metadata.name }}"}}
              template:
                metadata: {labels: {database: "${{ metadata.name }}"}}
                spec:
                  containers:
                    - name: main
                      image: example.com/database:1
                      envFrom: [{secretRef: {name: "${{ metadata.name }}-login"}}]
    - name: archive
      when: values.archive
      resources:
        - manifest:
            apiVersion: v1
            kind: PersistentVolumeClaim
            metadata: {name: "${{ metadata.name }}-archive"}
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
    - name: migration
      dependsOn: [database]
      resources:
        - manifest:
            apiVersion: batch/v1
            kind: Job
            metadata: {name: "${{ metadata.name }}-migration"}
            spec:
              ttlSecondsAfterFinished: 0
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
            metadata: {name: "${{ metadata.name }}-api"}
            spec:
              selector: {matchLabels: {api: "${{ metadata.name }}"}}
              template:
                metadata: {labels: {api: "${{ metadata.name }}"}}
                spec:
                  containers:
                    - name: main
                      image: example.com/api:1
                      env:
                        - {name: GREETING, value: "${{ values.greeting }}"}
                        - {name: TOKEN, value: "${{ secret('outside', 'token') }}"}
---
apiVersion: v1
kind: Secret
metadata: {name: outside, namespace: stored-v2}
stringData: {token: throwaway-token}
---
apiVersion: reconciler.dev/v1alpha1
kind: ControlPlane
metadata: {name: w, namespace: stored-v2}
spec: {blueprint: stored-v2}
---
apiVersion: reconciler.dev/v1alpha1
kind: ControlPlane
metadata: {name: pinned, namespace: stored-v2}
spec: {blueprint: stored-v2, revision: 1}
---
# A rollout that is left waiting for approval.
apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: stored-v2-halted}
spec:
  rollout: {maxConcurrent: 1}
  defaults: {notes: true}
  components:
    - name: notes
      when: values.notes
      resources:
        - manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: notes}, data: {text: keep me}}
---
apiVersion: reconciler.dev/v1alpha1
kind: ControlPlane
metadata: {name: halted, namespace: stored-v2}
spec: {blueprint: stored-v2-halted}
---
# Only cluster-scoped objects, and no namespaceSelector.
apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: stored-v2-open}
spec:
  allowClusterScope: true
  defaults: {extra: true}
  components:
    - name: roles
      resources:
        - manifest: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: stored-v2}}
        - when: values.extra
          manifest: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: stored-v2-extra}}
---
apiVersion: reconciler.dev/v1alpha1
kind: ControlPlane
metadata: {name: open, namespace: stored-v2}
spec: {blueprint: stored-v2-open}
---
# Every field that has a default is left to it.
apiVersion: reconciler.dev/v1alpha1
kind: NodePool
metadata: {name: w, namespace: stored-v2}
spec:
  replicas: 2
  platform:
    aws:
      instanceType: c8i.24xlarge
      ami: ami-0123456789abcdef0
      subnets: [{id: subnet-0123456789abcdef0}]
