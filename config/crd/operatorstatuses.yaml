apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operatorstatuses.condctl.io
spec:
  group: condctl.io
  scope: Namespaced
  names:
    kind: OperatorStatus
    plural: operatorstatuses
    singular: operatorstatus
    shortNames: [opstatus]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Available
          type: string
          jsonPath: .status.conditions[?(@.type=="Available")].status
        - name: Progressing
          type: string
          jsonPath: .status.conditions[?(@.type=="Progressing")].status
        - name: Degraded
          type: string
          jsonPath: .status.conditions[?(@.type=="Degraded")].status
        # Ready sums up the other three, and carries the most telling reason.
        - name: Since
          type: date
          jsonPath: .status.conditions[?(@.type=="Ready")].lastTransitionTime
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
        - name: Message
          type: string
          priority: 1
          jsonPath: .status.conditions[?(@.type=="Ready")].message
      schema:
        openAPIV3Schema:
          description: The health of a set of workloads in one namespace, as judged by condctl.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            # No defaults here: they would show as drift. They are recorded in the status.
            spec:
              type: object
              properties: &spec
                workloads:
                  description: >-
                    Unset means the workloads labelled app.kubernetes.io/instance={name}, or made
                    by the Helm release {name}.
                    An empty list means none.
                  type: array
                  maxItems: 100
                  x-kubernetes-list-type: atomic
                  items:
                    description: One of name, selector, owned and helmRelease.
                    type: object
                    oneOf:
                      - required: [name]
                      - anyOf: [{required: [selector]}, {required: [helmRelease]}]
                      - required: [owned]
                        properties:
                          owned: {enum: [true]}
                    properties:
                      kind:
                        description: Unset means Deployment, or with helmRelease every kind.
                        type: string
                        enum: [Deployment, StatefulSet, DaemonSet, Pod, "*"]
                      helmRelease:
                        description: The workloads that this Helm release made.
                        type: string
                        minLength: 1
                        maxLength: 253
                      pool:
                        description: Judges the workloads as one, by their sums.
                        type: boolean
                      versionName:
                        description: Its name in status.versions.
                        type: string
                        maxLength: 253
                      through: &through
                        description: With owned, the kinds of the owners in between.
                        type: array
                        maxItems: 8
                        x-kubernetes-list-type: atomic
                        items:
                          type: object
                          required: [apiVersion, kind]
                          properties:
                            apiVersion: &text {type: string, maxLength: 253}
                            kind: *text
                      name: &name
                        description: "{name} and {namespace} stand for this object's."
                        type: string
                        minLength: 1
                        maxLength: 253
                      selector: &selector
                        description: A label selector, as text or as matchLabels and matchExpressions.
                        x-kubernetes-preserve-unknown-fields: true
                      owned: &owned
                        description: The workloads that have an ownerReference to this object.
                        type: boolean
                      namespace: &namespace
                        description: If given, it must be this object's own.
                        type: string
                        maxLength: 63
                      optional: &optional
                        description: May be missing, and never affects Available.
                        type: boolean
                      policy: &policy
                        type: object
                        properties:
                          degradedAfter:
                            description: How long a fault must last to be Degraded, such as 2m.
                            type: string
                            maxLength: 64
                            pattern: &duration ^(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ms|s|m|h))+$
                          progressDeadline:
                            description: For workloads that have no deadline of their own.
                            type: string
                            maxLength: 64
                            pattern: *duration
                          minAvailable:
                            description: How many pods a workload needs to be Available. A count, or such as 51%.
                            x-kubernetes-int-or-string: true
                            minimum: 1
                            pattern: ^(100|[1-9]?[0-9])%$
                          scaledToZero:
                            description: What zero replicas means.
                            type: string
                            enum: [Available, Unavailable]
                          maxUnavailable:
                            description: Pods whose absence is no fault. A count, or such as 10%.
                            x-kubernetes-int-or-string: true
                            minimum: 0
                            pattern: ^(100|[1-9]?[0-9])%$
                          unavailableAfter:
                            description: Available stays True through a gap shorter than this.
                            type: string
                            maxLength: 64
                            pattern: *duration
                          rolloutDeadline:
                            description: Caps a Deployment's own deadline for a rollout.
                            type: string
                            maxLength: 64
                            pattern: *duration
                          reconcileDeadline:
                            description: How long a workload's observedGeneration may lag.
                            type: string
                            maxLength: 64
                            pattern: *duration
                needs:
                  description: Other objects that it depends on, of the kinds that are allowed.
                  type: array
                  maxItems: 100
                  x-kubernetes-list-type: atomic
                  items:
                    description: One of name, selector and owned.
                    type: object
                    required: [apiVersion, kind]
                    properties:
                      apiVersion: *text
                      kind: *text
                      name: *name
                      selector: *selector
                      owned: *owned
                      through: *through
                      namespace: *namespace
                      optional: *optional
                      policy: *policy
                policy: *policy
            status:
              type: object
              # Makes Helm and Flux wait until condctl has judged the object once.
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {type: integer, format: int64}
                defaults:
                  description: What condctl filled in. It stays so when a release changes a default.
                  type: object
                  properties: *spec
                computed:
                  description: The spec with the defaults filled in.
                  type: object
                  properties: *spec
                workloads:
                  description: Up to 50 of the workloads, worst first.
                  type: array
                  maxItems: 50
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    properties:
                      kind: {type: string}
                      name: {type: string}
                      available: {type: string}
                      progressing: {type: string}
                      degraded: {type: string}
                      reason: {type: string}
                versions:
                  description: The version that each workload has finished rolling out.
                  type: array
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      version: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, minLength: 1, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
