apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: controlplanes.reconciler.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    reconciler.dev/guarded-by: reconciler
spec:
  group: reconciler.dev
  names:
    kind: ControlPlane
    plural: controlplanes
    singular: controlplane
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: One copy of a Blueprint's stack, in this namespace.
        required:
        - spec
        type: object
        properties:
          metadata:
            type: object
          status:
            description: What the operator last reported, or None for a new object.
            type: object
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              conditions:
                description: Ready, and any others that the controller reports.
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  description: One aspect of the current state.
                  required:
                  - type
                  - status
                  - reason
                  type: object
                  properties:
                    type:
                      description: What the condition is about, such as Ready.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      description: The reason for the status, as one CamelCase word for programs.
                      type: string
                    message:
                      default: ""
                      description: The reason for the status, as a sentence for people.
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that this was judged against.
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When the status last changed.
              components:
                description: The enabled components, and those still being pruned.
                type: array
                items:
                  description: The state of one component.
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: The component's name.
                      type: string
                    conditions:
                      description: Available and RolloutComplete.
                      type: array
                      x-kubernetes-list-map-keys:
                      - type
                      x-kubernetes-list-type: map
                      items:
                        description: One aspect of the current state.
                        required:
                        - type
                        - status
                        - reason
                        type: object
                        properties:
                          type:
                            description: What the condition is about, such as Ready.
                            type: string
                          status:
                            description: Whether the condition is true.
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          reason:
                            description: The reason for the status, as one CamelCase word for programs.
                            type: string
                          message:
                            default: ""
                            description: The reason for the status, as a sentence for people.
                            type: string
                          observedGeneration:
                            type: integer
                            description: The generation of the spec that this was judged against.
                          lastTransitionTime:
                            format: date-time
                            type: string
                            description: When the status last changed.
                    resources:
                      description: What exists for this component now.
                      type: array
                      items:
                        description: A live resource.
                        required:
                        - kind
                        - name
                        type: object
                        properties:
                          apiVersion:
                            type: string
                            description: The API version, for a Kubernetes object.
                          kind:
                            description: The kind of resource.
                            type: string
                          name:
                            description: The resource's name or id.
                            type: string
                          namespace:
                            type: string
                            description: The resource's namespace, if it has one.
                    omittedResources:
                      type: integer
                      description: How many more resources exist than are listed.
              journal:
                type: object
                description: Where the operator looks for its resources, and its creates in flight. Do not edit.
                x-kubernetes-preserve-unknown-fields: true
              revision:
                type: integer
                description: The revision of the Blueprint that is being run.
              revisionDigest:
                type: string
                description: A digest of that revision's content.
              version:
                type: string
                description: That revision's spec.version.
              revisionTime:
                format: date-time
                type: string
                description: When the ControlPlane began to run that revision, if the rollout has waves or a deadline.
              previousRevision:
                type: integer
                description: The revision before the update, until the ControlPlane is Ready again. 0 if that is unknown.
              served:
                description: What the operator has granted to this ControlPlane so far.
                type: object
                properties:
                  blueprint:
                    description: The Blueprint that the other fields are about.
                    type: string
                  revision:
                    type: string
                    description: The revision that it runs, as NUMBER/DIGEST. The number is 0 for an edit that is not stored as a revision.
                  version:
                    type: string
                    description: The spec.version of that revision.
                  clusterScope:
                    description: Whether the ControlPlane has been allowed objects outside its namespace.
                    type: boolean
                  unreadValues:
                    type: array
                    description: The keys in spec.values that the Blueprint does not read, but that the ControlPlane may keep.
                    items:
                      type: string
              podsUpdated:
                type: object
                description: 'For each component that keeps old Pods, as under OnDelete: whether each workload has an up-to-date Pod.'
                additionalProperties:
                  type: boolean
              outputs:
                type: object
                description: The Blueprint's outputs.
                x-kubernetes-preserve-unknown-fields: true
              valuesSchema:
                type: string
                description: The JSON Schema that spec.values must fit, as JSON, with no secret's default. A large one is abridged.
          spec:
            description: Which stack is wanted, and how it differs from the Blueprint's defaults.
            required:
            - blueprint
            type: object
            properties:
              blueprint:
                description: The name of the Blueprint.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              revision:
                minimum: 1
                type: integer
                description: |-
                  Pin this revision of the Blueprint. It must be one that this ControlPlane has run, or that a new one
                  could get.
              version:
                pattern: ^[A-Za-z0-9][A-Za-z0-9_.+-]{0,62}(@[0-9a-f]{16})?$
                type: string
                description: Pin the revision that has this spec.version. NAME@DIGEST also requires that its content has that digest.
              values:
                description: Values that are merged over the Blueprint's defaults. Maps are merged by key, and anything else is replaced.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              pausedUntil:
                maxLength: 40
                pattern: ^(true|false|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d))$
                type: string
                x-kubernetes-validations:
                - message: there is no such time
                  rule: self in ['true', 'false'] || timestamp(self) >= timestamp('0001-01-01T00:00:00Z')
                description: Change nothing until this RFC 3339 time or, if "true", until further notice. Deletion is not paused.
          apiVersion:
            type: string
          kind:
            type: string
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Blueprint
      type: string
      jsonPath: .spec.blueprint
    - name: Paused Until
      type: string
      jsonPath: .spec.pausedUntil
      priority: 1
    - name: Revision
      type: integer
      jsonPath: .status.revision
      priority: 1
    - name: Version
      type: string
      jsonPath: .status.version
      priority: 1
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: blueprints.reconciler.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    reconciler.dev/guarded-by: reconciler
spec:
  group: reconciler.dev
  names:
    kind: Blueprint
    plural: blueprints
    singular: blueprint
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A stack of conditional components, described once by an administrator.
        required:
        - spec
        type: object
        properties:
          metadata:
            type: object
          status:
            description: What the operator last reported, or None for a new object.
            type: object
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              conditions:
                description: Ready, and any others that the controller reports.
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  description: One aspect of the current state.
                  required:
                  - type
                  - status
                  - reason
                  type: object
                  properties:
                    type:
                      description: What the condition is about, such as Ready.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      description: The reason for the status, as one CamelCase word for programs.
                      type: string
                    message:
                      default: ""
                      description: The reason for the status, as a sentence for people.
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that this was judged against.
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When the status last changed.
              components:
                description: The enabled components, and those still being pruned.
                type: array
                items:
                  description: The state of one component.
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: The component's name.
                      type: string
                    conditions:
                      description: Available and RolloutComplete.
                      type: array
                      x-kubernetes-list-map-keys:
                      - type
                      x-kubernetes-list-type: map
                      items:
                        description: One aspect of the current state.
                        required:
                        - type
                        - status
                        - reason
                        type: object
                        properties:
                          type:
                            description: What the condition is about, such as Ready.
                            type: string
                          status:
                            description: Whether the condition is true.
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          reason:
                            description: The reason for the status, as one CamelCase word for programs.
                            type: string
                          message:
                            default: ""
                            description: The reason for the status, as a sentence for people.
                            type: string
                          observedGeneration:
                            type: integer
                            description: The generation of the spec that this was judged against.
                          lastTransitionTime:
                            format: date-time
                            type: string
                            description: When the status last changed.
                    resources:
                      description: What exists for this component now.
                      type: array
                      items:
                        description: A live resource.
                        required:
                        - kind
                        - name
                        type: object
                        properties:
                          apiVersion:
                            type: string
                            description: The API version, for a Kubernetes object.
                          kind:
                            description: The kind of resource.
                            type: string
                          name:
                            description: The resource's name or id.
                            type: string
                          namespace:
                            type: string
                            description: The resource's namespace, if it has one.
                    omittedResources:
                      type: integer
                      description: How many more resources exist than are listed.
              journal:
                type: object
                description: Where the operator looks for its resources, and its creates in flight. Do not edit.
                x-kubernetes-preserve-unknown-fields: true
              revision:
                type: integer
                description: The newest revision.
              revisionDigest:
                type: string
                description: A digest of the newest revision's content.
              version:
                type: string
                description: The newest revision's spec.version.
              charts:
                type: array
                description: The charts that the newest revision has fetched from repositories.
                items:
                  description: A chart from a repository, as a revision holds it.
                  type: object
                  properties:
                    component:
                      description: The component that renders the chart.
                      type: string
                    repository:
                      description: The repository that the chart came from.
                      type: string
                    name:
                      description: The chart's name.
                      type: string
                    version:
                      description: The chart's version.
                      type: string
                    digest:
                      description: The archive's SHA-256, as sha256:HEX.
                      type: string
              lastGoodRevision:
                type: integer
                description: The latest revision that is known to work. With `rollout`, new ControlPlanes start on it.
              controlPlanes:
                type: integer
                description: How many ControlPlanes use this Blueprint.
              readyControlPlanes:
                type: integer
                description: How many ControlPlanes are Ready, on any revision.
              updatedControlPlanes:
                type: integer
                description: How many ControlPlanes are Ready on the newest revision.
              movingControlPlanes:
                type: integer
                description: How many ControlPlanes are updating, and so count against rollout.maxConcurrent.
              heldControlPlanes:
                type: integer
                description: How many ControlPlanes stay on their revision because they are pinned, paused, deleted or not permitted.
              revisions:
                type: array
                description: The revisions that are kept.
                items:
                  description: The ControlPlanes that run one revision.
                  type: object
                  properties:
                    revision:
                      description: The revision's number.
                      type: integer
                    controlPlanes:
                      description: How many ControlPlanes run the revision.
                      type: integer
                    ready:
                      description: How many of those ControlPlanes are Ready.
                      type: integer
              waves:
                type: array
                description: One entry for each of rollout.waves, and a last entry for the other ControlPlanes.
                items:
                  description: How far the newest revision has come in one wave.
                  type: object
                  properties:
                    state:
                      description: Waiting, Progressing, Soaking, Stalled, Failed, Done or Empty.
                      type: string
                    controlPlanes:
                      description: How many ControlPlanes are in the wave.
                      type: integer
                    updated:
                      description: How many of those ControlPlanes are Ready on the newest revision.
                      type: integer
                    soakEnds:
                      format: date-time
                      type: string
                      description: When the next wave begins, if this wave's ControlPlanes all stay Ready.
              waitingFor:
                type: array
                description: The first of the ControlPlanes that the rollout waits for.
                items:
                  description: A ControlPlane that the rollout waits for.
                  type: object
                  properties:
                    namespace:
                      description: The ControlPlane's namespace.
                      type: string
                    name:
                      description: The ControlPlane's name.
                      type: string
                    reason:
                      description: Why the rollout waits for it, as one word.
                      type: string
                    message:
                      description: Why the rollout waits for it, as a sentence.
                      type: string
          spec:
            description: The stack that this Blueprint describes.
            type: object
            properties:
              allowClusterScope:
                default: false
                description: Allow cluster-scoped objects, and objects outside the ControlPlane's namespace.
                type: boolean
              namespaceSelector:
                description: The namespaces whose ControlPlanes may use this Blueprint. By default all or, with allowClusterScope, none.
                type: object
                properties:
                  matchLabels:
                    description: Labels and their values.
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    description: Further conditions.
                    type: array
                    items:
                      description: A condition on one label.
                      required:
                      - key
                      - operator
                      type: object
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How it relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          type: array
                          items:
                            type: string
              rollout:
                description: Update a few ControlPlanes at a time. By default, all of them follow an edit at once.
                type: object
                properties:
                  maxConcurrent:
                    x-kubernetes-int-or-string: true
                    default: 1
                    description: 'How many ControlPlanes may be updating at once: a number, or a percentage (rounded down, but at least 1).'
                    x-kubernetes-validations:
                    - message: must be a number above 0, or a percentage such as 10%
                      rule: 'type(self) == int ? self > 0 : self.matches(''^([1-9][0-9]?|100)%$'')'
                  waves:
                    maxItems: 20
                    type: array
                    description: The order in which ControlPlanes are updated. Those that match no wave go last.
                    items:
                      description: ControlPlanes that get a new revision before those of later waves.
                      required:
                      - selector
                      type: object
                      properties:
                        selector:
                          description: Selects ControlPlanes by their labels. A ControlPlane belongs to the first wave that matches it.
                          type: object
                          properties:
                            matchLabels:
                              description: Labels and their values.
                              type: object
                              additionalProperties:
                                type: string
                            matchExpressions:
                              description: Further conditions.
                              type: array
                              items:
                                description: A condition on one label.
                                required:
                                - key
                                - operator
                                type: object
                                properties:
                                  key:
                                    description: The label.
                                    type: string
                                  operator:
                                    description: How it relates to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: For In and NotIn.
                                    type: array
                                    items:
                                      type: string
                        soak:
                          maxLength: 32
                          pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                          type: string
                          description: How long the wave's ControlPlanes must all stay Ready before the next wave begins, such as 30m.
                  progressDeadline:
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be above 0
                      rule: duration(self) > duration('0s')
                    description: How long an updated ControlPlane may stay unready. The default is no limit or, with onFailure, 10m.
                  onFailure:
                    enum:
                    - Halt
                    - Rollback
                    type: string
                    description: What a missed deadline does. Halt, the default, updates no more. Rollback returns to the last good revision.
              prunePolicy:
                enum:
                - Guarded
                - Automatic
                type: string
                description: With Guarded, the default, a revision needs approval if it removes data or, with `rollout`, deletes anything.
              version:
                pattern: ^[A-Za-z0-9][A-Za-z0-9_.+-]{0,62}$
                type: string
                description: A name for this revision, by which ControlPlanes can pin it. Changed content needs a new name.
              schema:
                type: object
                description: A JSON Schema for the values. Keys that it does not name are errors.
                x-kubernetes-preserve-unknown-fields: true
              defaults:
                description: The values that a ControlPlane gets unless it sets its own.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              include:
                description: Other Blueprints, whose components and defaults become part of this one's revisions.
                type: array
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  type: string
              batch:
                type: string
                description: 'Makes Blueprints change together: no revision is made while an included Blueprint names another batch.'
              components:
                description: The parts of the stack.
                type: array
                items:
                  description: Objects that are enabled, ordered and reported on together.
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: has either chart or resources
                    rule: '!has(self.chart) || !has(self.resources) || size(self.resources) == 0'
                  properties:
                    name:
                      description: The component's name, unique within the Blueprint and those that it includes.
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$
                      type: string
                    when:
                      type: string
                      description: A CEL expression. While it is false, the component's objects are pruned.
                    dependsOn:
                      description: Components that must be ready before this one is applied, and that are pruned after it.
                      type: array
                      items:
                        type: string
                    resources:
                      description: The component's objects.
                      type: array
                      items:
                        description: One object of a component or, with forEach, one for each item.
                        required:
                        - manifest
                        type: object
                        properties:
                          id:
                            pattern: ^[A-Za-z_][A-Za-z0-9_-]{0,62}$
                            type: string
                            description: 'The name under which outputs, and components that depend on this one, read the live object: `live.ID`.'
                          when:
                            type: string
                            description: A CEL expression. While it is false, the object is not wanted.
                          forEach:
                            type: string
                            description: A CEL expression that results in a list or a map. The manifest is rendered for each item or key, as `item`.
                          readyWhen:
                            type: string
                            description: A CEL expression over the live object, `self`, in place of the usual rules of readiness.
                          manifest:
                            description: The object. Any string in it but apiVersion and kind may hold `${{ CEL }}`.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                    chart:
                      description: A chart that gives the component's objects, in place of resources.
                      type: object
                      x-kubernetes-validations:
                      - message: name, version and secretRef go with repository
                        rule: has(self.repository) || !(has(self.name) || has(self.version) || has(self.secretRef))
                      - message: needs either archive or repository
                        rule: has(self.archive) != has(self.repository)
                      properties:
                        archive:
                          type: string
                          description: The packaged chart, in base64.
                        repository:
                          type: string
                          description: The URL of a chart repository, or oci://HOST/PATH for a registry.
                        name:
                          type: string
                          description: The chart's name in the repository.
                        version:
                          type: string
                          description: The chart's exact version in the repository.
                        secretRef:
                          description: A Secret with username and password, or .dockerconfigjson, and with ca.crt for a private CA.
                          required:
                          - namespace
                          - name
                          type: object
                          properties:
                            namespace:
                              description: The Secret's namespace.
                              type: string
                            name:
                              description: The Secret's name.
                              type: string
                        digest:
                          pattern: ^sha256:[0-9a-f]{64}$
                          type: string
                          description: The archive's SHA-256, as sha256:HEX. Any other archive is refused.
                        releaseName:
                          type: string
                          description: The release's name, which may hold `${{ CEL }}`. By default it is the ControlPlane's.
                        values:
                          type: object
                          description: The chart's values. Any string may hold `${{ CEL }}`.
                          x-kubernetes-preserve-unknown-fields: true
              outputs:
                description: Values for each ControlPlane's status.outputs. Any string may hold `${{ CEL }}`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
          apiVersion:
            type: string
          kind:
            type: string
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Revision
      type: integer
      jsonPath: .status.revision
    - name: Version
      type: string
      jsonPath: .status.version
      priority: 1
    - name: Planes
      type: integer
      jsonPath: .status.controlPlanes
    - name: Available
      type: integer
      jsonPath: .status.readyControlPlanes
    - name: Up-to-date
      type: integer
      jsonPath: .status.updatedControlPlanes
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.reconciler.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    reconciler.dev/guarded-by: reconciler
spec:
  group: reconciler.dev
  names:
    kind: NodePool
    plural: nodepools
    singular: nodepool
    shortNames:
    - rnp
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A set of identical EC2 instances, optionally on Dedicated Hosts.
        required:
        - spec
        type: object
        properties:
          metadata:
            type: object
          status:
            description: What the operator last reported, or None for a new object.
            type: object
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              conditions:
                description: Ready, and any others that the controller reports.
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  description: One aspect of the current state.
                  required:
                  - type
                  - status
                  - reason
                  type: object
                  properties:
                    type:
                      description: What the condition is about, such as Ready.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      description: The reason for the status, as one CamelCase word for programs.
                      type: string
                    message:
                      default: ""
                      description: The reason for the status, as a sentence for people.
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that this was judged against.
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When the status last changed.
              components:
                description: The enabled components, and those still being pruned.
                type: array
                items:
                  description: The state of one component.
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: The component's name.
                      type: string
                    conditions:
                      description: Available and RolloutComplete.
                      type: array
                      x-kubernetes-list-map-keys:
                      - type
                      x-kubernetes-list-type: map
                      items:
                        description: One aspect of the current state.
                        required:
                        - type
                        - status
                        - reason
                        type: object
                        properties:
                          type:
                            description: What the condition is about, such as Ready.
                            type: string
                          status:
                            description: Whether the condition is true.
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          reason:
                            description: The reason for the status, as one CamelCase word for programs.
                            type: string
                          message:
                            default: ""
                            description: The reason for the status, as a sentence for people.
                            type: string
                          observedGeneration:
                            type: integer
                            description: The generation of the spec that this was judged against.
                          lastTransitionTime:
                            format: date-time
                            type: string
                            description: When the status last changed.
                    resources:
                      description: What exists for this component now.
                      type: array
                      items:
                        description: A live resource.
                        required:
                        - kind
                        - name
                        type: object
                        properties:
                          apiVersion:
                            type: string
                            description: The API version, for a Kubernetes object.
                          kind:
                            description: The kind of resource.
                            type: string
                          name:
                            description: The resource's name or id.
                            type: string
                          namespace:
                            type: string
                            description: The resource's namespace, if it has one.
                    omittedResources:
                      type: integer
                      description: How many more resources exist than are listed.
              journal:
                type: object
                description: Where the operator looks for its resources, and its creates in flight. Do not edit.
                x-kubernetes-preserve-unknown-fields: true
              replicas:
                type: integer
                description: Instances that are not terminating.
              desiredReplicas:
                type: integer
                description: The last spec.replicas. It is put back if that field is removed.
              readyReplicas:
                type: integer
                description: Instances that are ready, and not being drained.
              updatedReplicas:
                type: integer
                description: Instances with the current launch settings.
              hosts:
                type: integer
                description: Dedicated Hosts that the pool has allocated.
              slotsUsed:
                type: integer
                description: Slots that are taken on the pool's allocated or supplied hosts, by anyone's instances.
              slotsFree:
                type: integer
                description: How many more of the pool's instances those hosts could take. A host is billed whole.
              ami:
                type: string
                description: With amiParameter, the AMI that the pool launches.
              latestAmi:
                type: string
                description: The value of amiParameter when it was last read.
              amiRevisions:
                type: array
                description: The amiRevision in use, and then the last four, to which the pool can go back.
                items:
                  description: The AMI that amiParameter gave for one amiRevision.
                  type: object
                  properties:
                    revision:
                      description: The value of amiRevision.
                      type: integer
                    ami:
                      description: The image's id.
                      type: string
                    source:
                      description: A digest of the parameter, the revision, the account and the region.
                      type: string
              selector:
                type: string
                description: The label selector of the pool's Nodes, which an autoscaler needs.
          spec:
            description: The instances that are wanted.
            required:
            - platform
            type: object
            x-kubernetes-validations:
            - message: a key of nodeLabels is not a label key, such as tier or example.com/tier
              rule: '!has(self.nodeLabels) || self.nodeLabels.all(key, size(key) <= 253 && key.matches(''^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$''))'
            - message: keys of nodeLabels that start with reconciler.dev/ are reserved
              rule: '!has(self.nodeLabels) || self.nodeLabels.all(key, !key.startsWith(''reconciler.dev/''))'
            - message: nodeLabels has a key that the kubelet or the cloud provider sets
              rule: '!has(self.nodeLabels) || self.nodeLabels.all(key, !key.matches(''^((beta[.]|node[.])?kubernetes[.]io/(hostname|os|arch|instance-type)$|topology[.]kubernetes[.]io/)''))'
            - message: taints has the same key and effect twice
              rule: '!has(self.taints) || self.taints.all(a, self.taints.exists_one(b, a.key == b.key && a.effect == b.effect))'
            properties:
              replicas:
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
                description: 'The number of instances. Leave it out for an autoscaler: the operator then sets the pool''s present size, or 1.'
              arch:
                default: amd64
                description: The architecture that the instance type and the AMI must have.
                enum:
                - amd64
                - arm64
                type: string
              userDataSecretRef:
                description: The Secret that holds the instances' user data.
                required:
                - name
                type: object
                properties:
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  key:
                    default: value
                    description: The key within the Secret.
                    maxLength: 253
                    pattern: ^[-._a-zA-Z0-9]+$
                    type: string
                  replaceOnChange:
                    default: true
                    description: With false, only new instances get changed content, so that a join token can rotate with no replacement.
                    type: boolean
              nodeRegistration:
                description: If set, an instance counts as ready only once it is a Ready Node. Otherwise it only has to be running.
                type: object
                x-kubernetes-validations:
                - message: timeout must be longer than 0, or every instance would be replaced as soon as it starts
                  rule: self.timeout.matches('[1-9]')
                properties:
                  timeout:
                    default: 15m
                    description: How long an instance may take to become a Ready Node.
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  kubeconfigSecretRef:
                    description: 'The cluster that they join, if it is not this one. The credentials must be inline: no exec, and no file paths.'
                    required:
                    - name
                    type: object
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        default: value
                        description: The key within the Secret.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
              nodeLabels:
                description: Labels for the pool's Nodes, besides reconciler.dev/nodepool. A change replaces no instance.
                maxProperties: 100
                type: object
                additionalProperties:
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                  type: string
              taints:
                description: Taints for the pool's Nodes. A change replaces no instance.
                maxItems: 50
                type: array
                items:
                  description: A taint for the pool's Nodes.
                  required:
                  - key
                  - effect
                  type: object
                  x-kubernetes-validations:
                  - message: Kubernetes itself manages node.kubernetes.io/ taints
                    rule: '!self.key.startsWith(''node.kubernetes.io/'')'
                  properties:
                    key:
                      description: The taint's key, such as dedicated or example.com/gpu.
                      maxLength: 253
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    value:
                      default: ""
                      description: The taint's value, of up to 63 characters.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    effect:
                      description: What happens to Pods that do not tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
              nodeDrainTimeout:
                default: 10m
                description: How long a drain may take when the pool is deleted, or the Node is unready or repaired. 0s is no limit.
                maxLength: 32
                pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                type: string
              readyNodeDrainTimeout:
                maxLength: 32
                pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                type: string
                description: How long a Ready Node's drain may take in a roll or a scale-down. By default, and with 0s, there is no limit.
              management:
                description: How instances are replaced.
                type: object
                x-kubernetes-validations:
                - message: maxUnhealthy must be a number from 0 up, or a percentage
                  rule: '!has(self.maxUnhealthy) || (type(self.maxUnhealthy) == string ? self.maxUnhealthy.matches(''^(0|[1-9][0-9]?[0-9]?)%$'') : self.maxUnhealthy >= 0)'
                properties:
                  autoRepair:
                    default: false
                    description: Replace instances that are stopped, fail status checks, are about to be retired, or have no Ready Node.
                    type: boolean
                  maxUnhealthy:
                    x-kubernetes-int-or-string: true
                    description: While more instances than this are unhealthy, none is repaired. A percentage is rounded up.
                    maxLength: 4
                  replace:
                    description: What happens to instances when their launch settings change.
                    type: object
                    properties:
                      strategy:
                        default: RollingUpdate
                        description: With OnDelete, an instance is replaced only once something else terminates it.
                        enum:
                        - RollingUpdate
                        - OnDelete
                        type: string
                      rollingUpdate:
                        description: The bounds of a rolling replacement.
                        type: object
                        x-kubernetes-validations:
                        - message: maxSurge must be a number from 0 up, or a percentage
                          rule: 'type(self.maxSurge) == string ? self.maxSurge.matches(''^(0|[1-9][0-9]?[0-9]?)%$'') : self.maxSurge >= 0'
                        - message: maxUnavailable must be a number from 0 up, or a percentage
                          rule: 'type(self.maxUnavailable) == string ? self.maxUnavailable.matches(''^(0|[1-9][0-9]?[0-9]?)%$'') : self.maxUnavailable >= 0'
                        - message: maxSurge and maxUnavailable cannot both be 0
                          rule: '!((type(self.maxSurge) == string ? self.maxSurge == ''0%'' : self.maxSurge == 0) && (type(self.maxUnavailable) == string ? self.maxUnavailable == ''0%'' : self.maxUnavailable == 0))'
                        properties:
                          maxSurge:
                            x-kubernetes-int-or-string: true
                            default: 1
                            description: How many instances above replicas there may be. A percentage is rounded up.
                            maxLength: 4
                          maxUnavailable:
                            x-kubernetes-int-or-string: true
                            default: 0
                            description: How many fewer than replicas may be ready. A percentage is rounded down.
                            maxLength: 4
              pausedUntil:
                maxLength: 40
                pattern: ^(true|false|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d))$
                type: string
                x-kubernetes-validations:
                - message: there is no such time
                  rule: self in ['true', 'false'] || timestamp(self) >= timestamp('0001-01-01T00:00:00Z')
                description: Change nothing until this RFC 3339 time or, if "true", until further notice. Deletion is not paused.
              platform:
                description: Where the instances run.
                required:
                - aws
                type: object
                properties:
                  aws:
                    description: What to launch in EC2, and where.
                    required:
                    - instanceType
                    - subnets
                    type: object
                    x-kubernetes-validations:
                    - message: give either ami or amiParameter
                      rule: has(self.ami) != has(self.amiParameter)
                    - message: amiRevision and followAmiParameter need amiParameter
                      rule: has(self.amiParameter) || !(has(self.amiRevision) || has(self.followAmiParameter))
                    - message: tenancy cannot go with hostPlacement, which puts instances on Dedicated Hosts
                      rule: '!has(self.tenancy) || !has(self.hostPlacement)'
                    - message: capacityReservation cannot go with hostPlacement, since EC2 reserves no capacity on Dedicated Hosts
                      rule: '!has(self.capacityReservation) || !has(self.hostPlacement)'
                    properties:
                      account:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The name of the AWSAccount to launch in. By default, the operator's own account and region.
                      instanceType:
                        description: The EC2 instance type, such as m5.large.
                        pattern: ^[a-z0-9-]+\.[a-z0-9-]+$
                        type: string
                      ami:
                        maxLength: 32
                        pattern: ^ami-([0-9a-f]{8}|[0-9a-f]{17})$
                        type: string
                        description: The image's id. Give this or amiParameter.
                      amiParameter:
                        maxLength: 1011
                        pattern: ^(arn:aws[a-z-]*:ssm:[a-z0-9-]+:([0-9]{12})?:parameter/)?[A-Za-z0-9_./-]+(:[A-Za-z0-9_.-]+)?$
                        type: string
                        description: The name or ARN of an SSM parameter that holds the image's id. The pool keeps the value that it first reads.
                      amiRevision:
                        maximum: 9007199254740992
                        minimum: 0
                        type: integer
                        description: Raise this to roll the pool to the parameter's present value, and set it back to undo that. By default, 0.
                      followAmiParameter:
                        type: boolean
                        description: With true, the pool rolls to each new value of the parameter within five minutes.
                      subnets:
                        description: Instances are spread over these subnets' zones.
                        maxItems: 30
                        minItems: 1
                        type: array
                        items:
                          description: A subnet, or several.
                          type: object
                          x-kubernetes-validations:
                          - message: give either id or filters
                            rule: has(self.id) != has(self.filters)
                          properties:
                            id:
                              maxLength: 32
                              pattern: ^subnet-([0-9a-f]{8}|[0-9a-f]{17})$
                              type: string
                              description: The subnet's id.
                            filters:
                              maxItems: 20
                              minItems: 1
                              type: array
                              x-kubernetes-list-map-keys:
                              - name
                              x-kubernetes-list-type: map
                              description: Selects everything that matches all of these EC2 filters.
                              items:
                                description: An EC2 filter.
                                required:
                                - name
                                - values
                                type: object
                                properties:
                                  name:
                                    description: The filter's name, such as tag:tier or vpc-id.
                                    minLength: 1
                                    type: string
                                  values:
                                    description: The values, any of which may match. As in EC2, * and ? are wildcards unless a backslash precedes them.
                                    maxItems: 200
                                    minItems: 1
                                    type: array
                                    items:
                                      type: string
                      securityGroups:
                        description: The instances' security groups. By default, the VPC's default group.
                        maxItems: 16
                        type: array
                        items:
                          description: A security group, or several.
                          type: object
                          x-kubernetes-validations:
                          - message: give either id or filters
                            rule: has(self.id) != has(self.filters)
                          properties:
                            id:
                              maxLength: 32
                              pattern: ^sg-([0-9a-f]{8}|[0-9a-f]{17})$
                              type: string
                              description: The group's id.
                            filters:
                              maxItems: 20
                              minItems: 1
                              type: array
                              x-kubernetes-list-map-keys:
                              - name
                              x-kubernetes-list-type: map
                              description: Selects everything that matches all of these EC2 filters.
                              items:
                                description: An EC2 filter.
                                required:
                                - name
                                - values
                                type: object
                                properties:
                                  name:
                                    description: The filter's name, such as tag:tier or vpc-id.
                                    minLength: 1
                                    type: string
                                  values:
                                    description: The values, any of which may match. As in EC2, * and ? are wildcards unless a backslash precedes them.
                                    maxItems: 200
                                    minItems: 1
                                    type: array
                                    items:
                                      type: string
                      instanceProfile:
                        minLength: 1
                        type: string
                        description: The name or ARN of an IAM instance profile.
                      rootVolume:
                        description: The root volume. By default it is as in the AMI, but encrypted.
                        type: object
                        x-kubernetes-validations:
                        - message: iops is required for io1 and io2, and allowed only for those and gp3
                          rule: 'has(self.iops) ? has(self.type) && self.type in [''gp3'', ''io1'', ''io2''] : !has(self.type) || !self.type.startsWith(''io'')'
                        - message: throughput needs type gp3
                          rule: '!has(self.throughput) || (has(self.type) && self.type == ''gp3'')'
                        - message: 'kmsKey cannot go with encrypted: false'
                          rule: '!has(self.kmsKey) || !has(self.encrypted) || self.encrypted'
                        properties:
                          iops:
                            minimum: 100
                            type: integer
                            description: The provisioned IOPS. Required for io1 and io2, and optional for gp3.
                          throughput:
                            minimum: 125
                            type: integer
                            description: The throughput in MiB/s, for gp3.
                          encrypted:
                            type: boolean
                            description: Unless this is false, the volume is encrypted with kmsKey, or with the account's default key.
                          kmsKey:
                            maxLength: 2048
                            pattern: ^(arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:(key|alias)/[!-~]+|alias/[!-~]+|(mrk-)?[0-9a-f-]{32,36})$
                            type: string
                            description: The id, alias/NAME or ARN of the KMS key to encrypt with.
                          size:
                            maximum: 65536
                            minimum: 8
                            type: integer
                            description: The size in GiB. By default, the AMI's.
                          type:
                            enum:
                            - gp2
                            - gp3
                            - io1
                            - io2
                            type: string
                            description: The EBS volume type. By default, the AMI's.
                      dataVolumes:
                        description: Further EBS volumes for each instance.
                        maxItems: 20
                        type: array
                        x-kubernetes-list-map-keys:
                        - deviceName
                        x-kubernetes-list-type: map
                        items:
                          description: A further EBS volume, which is deleted with its instance. Your user data must format and mount it.
                          required:
                          - deviceName
                          - size
                          type: object
                          x-kubernetes-validations:
                          - message: iops is required for io1 and io2, and allowed only for those and gp3
                            rule: 'has(self.iops) ? has(self.type) && self.type in [''gp3'', ''io1'', ''io2''] : !has(self.type) || !self.type.startsWith(''io'')'
                          - message: throughput needs type gp3
                            rule: '!has(self.throughput) || (has(self.type) && self.type == ''gp3'')'
                          - message: 'kmsKey cannot go with encrypted: false'
                            rule: '!has(self.kmsKey) || !has(self.encrypted) || self.encrypted'
                          properties:
                            iops:
                              minimum: 100
                              type: integer
                              description: The provisioned IOPS. Required for io1 and io2, and optional for gp3.
                            throughput:
                              minimum: 125
                              type: integer
                              description: The throughput in MiB/s, for gp3.
                            encrypted:
                              type: boolean
                              description: Unless this is false, the volume is encrypted with kmsKey, or with the account's default key.
                            kmsKey:
                              maxLength: 2048
                              pattern: ^(arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:(key|alias)/[!-~]+|alias/[!-~]+|(mrk-)?[0-9a-f-]{32,36})$
                              type: string
                              description: The id, alias/NAME or ARN of the KMS key to encrypt with.
                            deviceName:
                              description: The device's name, such as /dev/sdf.
                              maxLength: 32
                              pattern: ^(/dev/)?[a-z]+[0-9]*$
                              type: string
                            size:
                              description: The size in GiB.
                              maximum: 65536
                              minimum: 1
                              type: integer
                            type:
                              default: gp3
                              description: The EBS volume type.
                              enum:
                              - gp2
                              - gp3
                              - io1
                              - io2
                              - st1
                              - sc1
                              type: string
                      resourceTags:
                        description: Tags for instances, their volumes and interfaces, and dynamic hosts. A change replaces no instance.
                        maxItems: 45
                        type: array
                        x-kubernetes-list-map-keys:
                        - key
                        x-kubernetes-list-type: map
                        items:
                          description: A tag.
                          required:
                          - key
                          - value
                          type: object
                          x-kubernetes-validations:
                          - message: 'tag keys that start with aws: or reconciler.dev/ are reserved'
                            rule: '!self.key.lowerAscii().startsWith(''aws:'') && !self.key.startsWith(''reconciler.dev/'')'
                          properties:
                            key:
                              description: The tag's key, of up to 127 characters.
                              maxLength: 127
                              minLength: 1
                              type: string
                            value:
                              description: The tag's value, of up to 256 characters.
                              maxLength: 256
                              type: string
                      cpuOptions:
                        description: Processor options.
                        type: object
                        properties:
                          nestedVirtualization:
                            enum:
                            - enabled
                            - disabled
                            type: string
                            description: Whether the instances may run hypervisors of their own. Only some types can.
                      metadataOptions:
                        description: The instance metadata service.
                        type: object
                        properties:
                          hopLimit:
                            maximum: 64
                            minimum: 1
                            type: integer
                            description: |-
                              The hop limit, 1 by default. With 2, Pods off the host's network reach the service and get the
                              instance's role.
                      hostPlacement:
                        description: Puts the instances on Dedicated Hosts.
                        required:
                        - affinity
                        type: object
                        x-kubernetes-validations:
                        - message: dedicatedHost is required with affinity DedicatedHost and allocationStrategy UserProvided
                          rule: '!(self.affinity == ''DedicatedHost'' && self.allocationStrategy == ''UserProvided'') || (has(self.dedicatedHost) && size(self.dedicatedHost) > 0)'
                        - message: dedicatedHost is allowed only with affinity DedicatedHost and allocationStrategy UserProvided
                          rule: (self.affinity == 'DedicatedHost' && self.allocationStrategy == 'UserProvided') || !has(self.dedicatedHost)
                        - message: allocationStrategy Dynamic needs affinity DedicatedHost
                          rule: self.affinity == 'DedicatedHost' || self.allocationStrategy != 'Dynamic'
                        - message: minZones needs allocationStrategy Dynamic
                          rule: '!has(self.minZones) || self.allocationStrategy == ''Dynamic'''
                        properties:
                          affinity:
                            description: DedicatedHost puts each instance on a known host. AnyAvailable lets EC2 pick one that has auto-placement on.
                            enum:
                            - DedicatedHost
                            - AnyAvailable
                            type: string
                          allocationStrategy:
                            default: UserProvided
                            description: Dynamic allocates and releases hosts as needed. UserProvided uses those in dedicatedHost.
                            enum:
                            - UserProvided
                            - Dynamic
                            type: string
                          dedicatedHost:
                            maxItems: 100
                            type: array
                            x-kubernetes-list-map-keys:
                            - id
                            x-kubernetes-list-type: map
                            description: Your hosts. They are never tagged or released.
                            items:
                              description: A host of yours.
                              required:
                              - id
                              type: object
                              properties:
                                id:
                                  description: The host's id.
                                  maxLength: 32
                                  pattern: ^h-([0-9a-f]{8}|[0-9a-f]{17})$
                                  type: string
                          minZones:
                            maximum: 30
                            minimum: 1
                            type: integer
                            description: Spread new instances evenly over this many of the subnets' zones, with a host in each. By default, 1.
                      tenancy:
                        enum:
                        - default
                        - dedicated
                        type: string
                        description: With dedicated, instances run on hardware that no other account uses, and there are no hosts to manage.
                      capacityReservation:
                        description: Launch only into this reservation, and so only in its zone.
                        required:
                        - id
                        type: object
                        properties:
                          id:
                            description: The reservation's id.
                            maxLength: 32
                            pattern: ^cr-([0-9a-f]{8}|[0-9a-f]{17})$
                            type: string
          apiVersion:
            type: string
          kind:
            type: string
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Type
      type: string
      jsonPath: .spec.platform.aws.instanceType
    - name: Desired
      type: integer
      jsonPath: .spec.replicas
    - name: Available
      type: integer
      jsonPath: .status.readyReplicas
    - name: Up-to-date
      type: integer
      jsonPath: .status.updatedReplicas
    - name: Hosts
      type: integer
      jsonPath: .status.hosts
    - name: Slots-used
      type: integer
      jsonPath: .status.slotsUsed
    - name: Slots-free
      type: integer
      jsonPath: .status.slotsFree
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: awsaccounts.reconciler.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    reconciler.dev/guarded-by: reconciler
spec:
  group: reconciler.dev
  names:
    kind: AWSAccount
    plural: awsaccounts
    singular: awsaccount
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: One region of an AWS account, in which the NodePools of some namespaces may launch.
        required:
        - spec
        type: object
        properties:
          metadata:
            type: object
          status:
            description: What the operator last reported, or None for a new object.
            type: object
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              conditions:
                description: Ready, and any others that the controller reports.
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  description: One aspect of the current state.
                  required:
                  - type
                  - status
                  - reason
                  type: object
                  properties:
                    type:
                      description: What the condition is about, such as Ready.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      description: The reason for the status, as one CamelCase word for programs.
                      type: string
                    message:
                      default: ""
                      description: The reason for the status, as a sentence for people.
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that this was judged against.
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When the status last changed.
              components:
                description: The enabled components, and those still being pruned.
                type: array
                items:
                  description: The state of one component.
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: The component's name.
                      type: string
                    conditions:
                      description: Available and RolloutComplete.
                      type: array
                      x-kubernetes-list-map-keys:
                      - type
                      x-kubernetes-list-type: map
                      items:
                        description: One aspect of the current state.
                        required:
                        - type
                        - status
                        - reason
                        type: object
                        properties:
                          type:
                            description: What the condition is about, such as Ready.
                            type: string
                          status:
                            description: Whether the condition is true.
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          reason:
                            description: The reason for the status, as one CamelCase word for programs.
                            type: string
                          message:
                            default: ""
                            description: The reason for the status, as a sentence for people.
                            type: string
                          observedGeneration:
                            type: integer
                            description: The generation of the spec that this was judged against.
                          lastTransitionTime:
                            format: date-time
                            type: string
                            description: When the status last changed.
                    resources:
                      description: What exists for this component now.
                      type: array
                      items:
                        description: A live resource.
                        required:
                        - kind
                        - name
                        type: object
                        properties:
                          apiVersion:
                            type: string
                            description: The API version, for a Kubernetes object.
                          kind:
                            description: The kind of resource.
                            type: string
                          name:
                            description: The resource's name or id.
                            type: string
                          namespace:
                            type: string
                            description: The resource's namespace, if it has one.
                    omittedResources:
                      type: integer
                      description: How many more resources exist than are listed.
              journal:
                type: object
                description: Where the operator looks for its resources, and its creates in flight. Do not edit.
                x-kubernetes-preserve-unknown-fields: true
              accountID:
                type: string
                description: The AWS account's twelve digits.
              instances:
                type: integer
                description: How many instances this cluster has there.
              hosts:
                type: integer
                description: How many Dedicated Hosts this cluster has allocated there.
              orphans:
                type: integer
                description: How many of those instances and hosts belong to a NodePool that no longer exists.
          spec:
            description: The account and region, and which namespaces may launch there.
            required:
            - region
            type: object
            x-kubernetes-validations:
            - message: externalID needs roleARN
              rule: has(self.roleARN) || !has(self.externalID)
            - message: the AWS account of roleARN cannot be changed, since machines may be there; create another AWSAccount, or delete this one first
              rule: '(has(self.roleARN) ? self.roleARN.split('':'')[4] : '''') == (has(oldSelf.roleARN) ? oldSelf.roleARN.split('':'')[4] : '''')'
            properties:
              roleARN:
                maxLength: 2048
                pattern: ^arn:aws[a-z-]*:iam::[0-9]{12}:role/[!-~]+$
                type: string
                description: The role that the operator assumes. By default it uses its own credentials.
              externalID:
                maxLength: 1224
                pattern: ^[A-Za-z0-9_+=,.@:/-]{2,}$
                type: string
                description: What the role's trust policy asks for in sts:ExternalId.
              region:
                description: The AWS region, such as eu-west-1.
                maxLength: 40
                pattern: ^[a-z]+(-[a-z]+)+-[0-9]+$
                type: string
                x-kubernetes-validations:
                - message: cannot be changed, since machines may be there; create another AWSAccount, or delete this one first
                  rule: self == oldSelf
              namespaceSelector:
                description: The namespaces whose pools may use the account. By default none may, and {} allows all.
                type: object
                properties:
                  matchLabels:
                    description: Labels and their values.
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    description: Further conditions.
                    type: array
                    items:
                      description: A condition on one label.
                      required:
                      - key
                      - operator
                      type: object
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How it relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          type: array
                          items:
                            type: string
              instanceProfiles:
                description: The names of the instance profiles that those pools may use.
                maxItems: 100
                type: array
                items:
                  maxLength: 128
                  pattern: ^[A-Za-z0-9_+=,.@-]+$
                  type: string
              limits:
                description: Limits on what each namespace may have.
                type: object
                properties:
                  instances:
                    maximum: 1000000
                    minimum: 0
                    type: integer
                    description: The most instances that a namespace may have. By default, there is no limit.
                  hosts:
                    maximum: 1000000
                    minimum: 0
                    type: integer
                    description: The most Dedicated Hosts that a namespace's pools may allocate. By default, there is no limit.
          apiVersion:
            type: string
          kind:
            type: string
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Account
      type: string
      jsonPath: .status.accountID
    - name: Region
      type: string
      jsonPath: .spec.region
    - name: Instances
      type: integer
      jsonPath: .status.instances
    - name: Hosts
      type: integer
      jsonPath: .status.hosts
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: blueprintrevisions.reconciler.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    reconciler.dev/guarded-by: reconciler
spec:
  group: reconciler.dev
  names:
    kind: BlueprintRevision
    plural: blueprintrevisions
    singular: blueprintrevision
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A Blueprint as it was at one time. The operator creates and deletes these objects itself.
        required:
        - spec
        type: object
        properties:
          metadata:
            type: object
          spec:
            description: The stored revision, which cannot be changed.
            required:
            - blueprint
            - revision
            - digest
            - content
            type: object
            x-kubernetes-validations:
            - message: cannot be changed
              rule: self == oldSelf
            properties:
              blueprint:
                description: The name of the Blueprint.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              revision:
                description: The revision's number, counted from 1.
                type: integer
              digest:
                description: A digest of the content.
                maxLength: 64
                type: string
              version:
                maxLength: 63
                type: string
                description: The spec.version in the content.
              content:
                description: 'The specs of the Blueprint and those that it includes: JSON, compressed by gzip, as base64.'
                maxLength: 1500000
                type: string
          apiVersion:
            type: string
          kind:
            type: string
    subresources: {}
    additionalPrinterColumns:
    - name: Blueprint
      type: string
      jsonPath: .spec.blueprint
    - name: Revision
      type: integer
      jsonPath: .spec.revision
    - name: Version
      type: string
      jsonPath: .spec.version
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
---
apiVersion: v1
kind: Namespace
metadata:
  name: reconciler-system
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    reconciler.dev/guarded-by: reconciler
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reconciler
  namespace: reconciler-system
  labels:
    app.kubernetes.io/name: reconciler
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: reconciler-guard
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers:
  - reconciler.dev/guard
  labels:
    app.kubernetes.io/name: reconciler
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      resources:
      - namespaces
      operations:
      - DELETE
      scope: '*'
    - apiGroups:
      - apiextensions.k8s.io
      apiVersions:
      - v1
      resources:
      - customresourcedefinitions
      operations:
      - DELETE
      scope: '*'
  matchConditions:
  - name: guarded
    expression: 'oldObject.metadata.name in (request.kind.kind == ''Namespace'' ? ["reconciler-system"] : ["awsaccounts.reconciler.dev", "blueprintrevisions.reconciler.dev", "blueprints.reconciler.dev", "controlplanes.reconciler.dev", "nodepools.reconciler.dev"]) || oldObject.metadata.?annotations[?''reconciler.dev/guarded-by''].orValue('''') == ''reconciler'''
  validations:
  - expression: has(oldObject.metadata.deletionTimestamp) || oldObject.metadata.?annotations[?'reconciler.dev/allow-deletion'].orValue('') == 'true'
    reason: Forbidden
    message: it is kept, because every object in it would be deleted too; if you want that, run the operator's `uninstall`, or annotate it with reconciler.dev/allow-deletion=true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: reconciler-guard
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers:
  - reconciler.dev/guard
  labels:
    app.kubernetes.io/name: reconciler
spec:
  policyName: reconciler-guard
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: reconciler-kept
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers:
  - reconciler.dev/guard
  labels:
    app.kubernetes.io/name: reconciler
spec:
  failurePolicy: Ignore
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector:
      matchExpressions:
      - key: reconciler.dev/owner-kind
        operator: In
        values:
        - AWSAccount.reconciler.dev
        - Blueprint.reconciler.dev
        - ControlPlane.reconciler.dev
        - NodePool.reconciler.dev
    resourceRules:
    - apiGroups:
      - '*'
      apiVersions:
      - '*'
      resources:
      - '*'
      operations:
      - DELETE
      scope: '*'
  matchConditions:
  - name: by-the-garbage-collector
    expression: request.userInfo.username in ["system:serviceaccount:kube-system:generic-garbage-collector", "system:kube-controller-manager"]
  - name: marked
    expression: oldObject.metadata.?labels[?'reconciler.dev/prune'].orValue('enabled') != 'enabled' || oldObject.metadata.?annotations[?'reconciler.dev/prune'].orValue('enabled') != 'enabled'
  - name: not-yet-released
    expression: 'oldObject.metadata.?ownerReferences.orValue([]).exists(each, (each.apiVersion.contains(''/'') ? each.kind + ''.'' + each.apiVersion.split(''/'')[0] : each.kind) in ["AWSAccount.reconciler.dev", "Blueprint.reconciler.dev", "ControlPlane.reconciler.dev", "NodePool.reconciler.dev"] || each.name.startsWith(''teardown-anchor-''))'
  validations:
  - expression: has(oldObject.metadata.deletionTimestamp) || (namespaceObject != null && has(namespaceObject.metadata.deletionTimestamp))
    reason: Forbidden
    message: it is marked with reconciler.dev/prune to be kept
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: reconciler-kept
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers:
  - reconciler.dev/guard
  labels:
    app.kubernetes.io/name: reconciler
spec:
  policyName: reconciler-kept
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: reconciler-nodepool-rights
  labels:
    app.kubernetes.io/name: reconciler
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - reconciler.dev
      apiVersions:
      - v1alpha1
      resources:
      - nodepools
      operations:
      - CREATE
      - UPDATE
      scope: '*'
  variables:
  - name: newControl
    expression: oldObject == null || object.?spec.?platform.?aws.?ami.orValue('') != oldObject.?spec.?platform.?aws.?ami.orValue('') || object.?spec.?platform.?aws.?amiParameter.orValue('') != oldObject.?spec.?platform.?aws.?amiParameter.orValue('') || object.?spec.?platform.?aws.?account.orValue('') != oldObject.?spec.?platform.?aws.?account.orValue('') || object.?spec.?userDataSecretRef.?name.orValue('') != oldObject.?spec.?userDataSecretRef.?name.orValue('') || object.?spec.?userDataSecretRef.?key.orValue('') != oldObject.?spec.?userDataSecretRef.?key.orValue('') || object.?spec.?platform.?aws.?amiRevision.orValue(0) != oldObject.?spec.?platform.?aws.?amiRevision.orValue(0) || (object.?spec.?platform.?aws.?followAmiParameter.orValue(false) && !oldObject.?spec.?platform.?aws.?followAmiParameter.orValue(false)) || object.?spec.?platform.?aws.?metadataOptions.?hopLimit.orValue(1) > oldObject.?spec.?platform.?aws.?metadataOptions.?hopLimit.orValue(1)
  - name: newCluster
    expression: oldObject == null || object.?spec.?nodeRegistration.?kubeconfigSecretRef.?name.orValue('') != oldObject.?spec.?nodeRegistration.?kubeconfigSecretRef.?name.orValue('') || object.?spec.?nodeRegistration.?kubeconfigSecretRef.?key.orValue('') != oldObject.?spec.?nodeRegistration.?kubeconfigSecretRef.?key.orValue('')
  - name: profileParts
    expression: object.?spec.?platform.?aws.?instanceProfile.orValue('').split('/')
  - name: profile
    expression: variables.profileParts[size(variables.profileParts) - 1]
  - name: labels
    expression: object.?spec.?nodeLabels.orValue({}).filter(key, key.matches('^([^/]*[.])?(kubernetes|k8s)[.]io/') && !key.matches('^(([^/]*[.])?(kubelet|node)[.]kubernetes[.]io/|node-role[.]kubernetes[.]io/worker$)') && (variables.newControl || variables.newCluster || !(key in oldObject.?spec.?nodeLabels.orValue({})) || oldObject.?spec.?nodeLabels.orValue({})[key] != object.?spec.?nodeLabels.orValue({})[key]))
  - name: isOperator
    expression: authorizer.group('reconciler.dev').resource('controlplanes').namespace(request.namespace).subresource('status').check('patch').allowed()
  - name: anyLabel
    expression: authorizer.group('reconciler.dev').resource('nodelabels').namespace(request.namespace).check('use').allowed()
  validations:
  - expression: object.?spec.?platform.?aws.?instanceProfile.orValue('') == '' || !(variables.newControl || object.?spec.?platform.?aws.?instanceProfile.orValue('') != oldObject.?spec.?platform.?aws.?instanceProfile.orValue('')) || object.?spec.?platform.?aws.?account.orValue('') != '' || authorizer.group('reconciler.dev').resource('instanceprofiles').namespace(request.namespace).name(variables.profile).check('use').allowed() || variables.isOperator
    messageExpression: '''spec.platform.aws.instanceProfile: to choose what runs under '' + variables.profile + '', you need the verb use on instanceprofiles.reconciler.dev of that name in this namespace'''
    reason: Forbidden
  - expression: object.?spec.?userDataSecretRef.?name.orValue('') == '' || !variables.newControl || authorizer.group('').resource('secrets').namespace(request.namespace).name(object.?spec.?userDataSecretRef.?name.orValue('')).check('get').allowed()
    messageExpression: '''spec.userDataSecretRef: to put the Secret '' + object.?spec.?userDataSecretRef.?name.orValue('''') + '' to a new use, you need the verb get on it'''
    reason: Forbidden
  - expression: object.?spec.?nodeRegistration.?kubeconfigSecretRef.?name.orValue('') == '' || !variables.newCluster || authorizer.group('').resource('secrets').namespace(request.namespace).name(object.?spec.?nodeRegistration.?kubeconfigSecretRef.?name.orValue('')).check('get').allowed()
    messageExpression: '''spec.nodeRegistration.kubeconfigSecretRef: to put the Secret '' + object.?spec.?nodeRegistration.?kubeconfigSecretRef.?name.orValue('''') + '' to a new use, you need the verb get on it'''
    reason: Forbidden
  - expression: size(variables.labels) <= 8 || variables.anyLabel || variables.isOperator
    messageExpression: '''spec.nodeLabels: to set over 8 reserved labels, you need the verb use on nodelabels.reconciler.dev of every name'''
    reason: Forbidden
  - expression: size(variables.labels) <= 0 || variables.anyLabel || variables.isOperator || authorizer.group('reconciler.dev').resource('nodelabels').namespace(request.namespace).name(variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 0)[0]).check('use').allowed()
    messageExpression: '''spec.nodeLabels: to put '' + variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 0)[0] + '' on Nodes, you need the verb use on nodelabels.reconciler.dev of that name in this namespace'''
    reason: Forbidden
  - expression: size(variables.labels) <= 1 || variables.anyLabel || variables.isOperator || authorizer.group('reconciler.dev').resource('nodelabels').namespace(request.namespace).name(variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 1)[0]).check('use').allowed()
    messageExpression: '''spec.nodeLabels: to put '' + variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 1)[0] + '' on Nodes, you need the verb use on nodelabels.reconciler.dev of that name in this namespace'''
    reason: Forbidden
  - expression: size(variables.labels) <= 2 || variables.anyLabel || variables.isOperator || authorizer.group('reconciler.dev').resource('nodelabels').namespace(request.namespace).name(variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 2)[0]).check('use').allowed()
    messageExpression: '''spec.nodeLabels: to put '' + variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 2)[0] + '' on Nodes, you need the verb use on nodelabels.reconciler.dev of that name in this namespace'''
    reason: Forbidden
  - expression: size(variables.labels) <= 3 || variables.anyLabel || variables.isOperator || authorizer.group('reconciler.dev').resource('nodelabels').namespace(request.namespace).name(variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 3)[0]).check('use').allowed()
    messageExpression: '''spec.nodeLabels: to put '' + variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 3)[0] + '' on Nodes, you need the verb use on nodelabels.reconciler.dev of that name in this namespace'''
    reason: Forbidden
  - expression: size(variables.labels) <= 4 || variables.anyLabel || variables.isOperator || authorizer.group('reconciler.dev').resource('nodelabels').namespace(request.namespace).name(variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 4)[0]).check('use').allowed()
    messageExpression: '''spec.nodeLabels: to put '' + variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 4)[0] + '' on Nodes, you need the verb use on nodelabels.reconciler.dev of that name in this namespace'''
    reason: Forbidden
  - expression: size(variables.labels) <= 5 || variables.anyLabel || variables.isOperator || authorizer.group('reconciler.dev').resource('nodelabels').namespace(request.namespace).name(variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 5)[0]).check('use').allowed()
    messageExpression: '''spec.nodeLabels: to put '' + variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 5)[0] + '' on Nodes, you need the verb use on nodelabels.reconciler.dev of that name in this namespace'''
    reason: Forbidden
  - expression: size(variables.labels) <= 6 || variables.anyLabel || variables.isOperator || authorizer.group('reconciler.dev').resource('nodelabels').namespace(request.namespace).name(variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 6)[0]).check('use').allowed()
    messageExpression: '''spec.nodeLabels: to put '' + variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 6)[0] + '' on Nodes, you need the verb use on nodelabels.reconciler.dev of that name in this namespace'''
    reason: Forbidden
  - expression: size(variables.labels) <= 7 || variables.anyLabel || variables.isOperator || authorizer.group('reconciler.dev').resource('nodelabels').namespace(request.namespace).name(variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 7)[0]).check('use').allowed()
    messageExpression: '''spec.nodeLabels: to put '' + variables.labels.filter(key, size(variables.labels.filter(other, other < key)) == 7)[0] + '' on Nodes, you need the verb use on nodelabels.reconciler.dev of that name in this namespace'''
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: reconciler-nodepool-rights
  labels:
    app.kubernetes.io/name: reconciler
spec:
  policyName: reconciler-nodepool-rights
  validationActions:
  - Deny
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler
  labels:
    app.kubernetes.io/name: reconciler
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  - persistentvolumeclaims
  - podtemplates
  - secrets
  - serviceaccounts
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - delete
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - apps
  resources:
  - daemonsets
  - deployments
  - statefulsets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - cronjobs
  - jobs
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - ingresses
  - networkpolicies
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - rolebindings
  - roles
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - reconciler.dev
  resources:
  - awsaccounts
  - blueprints
  - controlplanes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - reconciler.dev
  resources:
  - awsaccounts/finalizers
  - blueprints/finalizers
  - controlplanes/finalizers
  - nodepools/finalizers
  verbs:
  - update
- apiGroups:
  - reconciler.dev
  resources:
  - awsaccounts/status
  - blueprints/status
  - controlplanes/status
  - nodepools/status
  verbs:
  - patch
- apiGroups:
  - reconciler.dev
  resources:
  - blueprintrevisions
  - nodepools
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - storage.k8s.io
  resources:
  - volumeattachments
  verbs:
  - list
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterrolebindings
  resourceNames:
  - reconciler
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconciler
  labels:
    app.kubernetes.io/name: reconciler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: reconciler
subjects:
- kind: ServiceAccount
  name: reconciler
  namespace: reconciler-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-extensions
  labels:
    app.kubernetes.io/name: reconciler
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      reconciler.dev/aggregate-to-reconciler: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconciler-extensions
  labels:
    app.kubernetes.io/name: reconciler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: reconciler-extensions
subjects:
- kind: ServiceAccount
  name: reconciler
  namespace: reconciler-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reconciler-leader-election
  namespace: reconciler-system
  labels:
    app.kubernetes.io/name: reconciler
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reconciler-leader-election
  namespace: reconciler-system
  labels:
    app.kubernetes.io/name: reconciler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: reconciler-leader-election
subjects:
- kind: ServiceAccount
  name: reconciler
  namespace: reconciler-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-controlplane-viewer
  labels:
    app.kubernetes.io/name: reconciler
    rbac.authorization.k8s.io/aggregate-to-view: "false"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups:
  - reconciler.dev
  resources:
  - controlplanes
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-controlplane-editor
  labels:
    app.kubernetes.io/name: reconciler
rules:
- apiGroups:
  - reconciler.dev
  resources:
  - controlplanes
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-nodepool-viewer
  labels:
    app.kubernetes.io/name: reconciler
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups:
  - reconciler.dev
  resources:
  - nodepools
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-nodepool-editor
  labels:
    app.kubernetes.io/name: reconciler
rules:
- apiGroups:
  - reconciler.dev
  resources:
  - nodepools
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - reconciler.dev
  resources:
  - nodepools/scale
  verbs:
  - get
  - update
  - patch
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: reconciler
  namespace: reconciler-system
  labels:
    app.kubernetes.io/name: reconciler
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: reconciler
      app.kubernetes.io/component: operator
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reconciler
  namespace: reconciler-system
  labels:
    app.kubernetes.io/name: reconciler
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: reconciler
      app.kubernetes.io/component: operator
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reconciler
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: reconciler
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: reconciler
            app.kubernetes.io/component: operator
      containers:
      - name: operator
        image: reconciler:dev
        args:
        - run
        - --leader-elect
        - --metrics-bind-address=:8080
        - --health-probe-bind-address=:8081
        ports:
        - name: metrics
          containerPort: 8080
          protocol: TCP
        - name: health
          containerPort: 8081
          protocol: TCP
        startupProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 60
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 20
          timeoutSeconds: 5
          failureThreshold: 3
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 3
        resources:
          requests:
            cpu: 100m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: tmp
        emptyDir: {}
