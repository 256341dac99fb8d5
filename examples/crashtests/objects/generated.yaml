apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: logins}
spec:
  defaults: {users: [database]}
  components:
    - name: logins
      resources:
        - forEach: values.users
          manifest:
            apiVersion: v1
            kind: Secret
            metadata: {name: "${{ item }}"}
            stringData: {password: "${{ generated('password', 24) }}"}
---
apiVersion: reconciler.dev/v1alpha1
kind: ControlPlane
metadata: {name: acme}
spec: {blueprint: logins}
