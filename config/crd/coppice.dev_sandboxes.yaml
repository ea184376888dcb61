---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: sandboxes.coppice.dev
spec:
  group: coppice.dev
  names:
    categories:
    - coppice
    kind: Sandbox
    listKind: SandboxList
    plural: sandboxes
    shortNames:
    - sbx
    singular: sandbox
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template
      name: Template
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.sandboxID
      name: ID
      type: string
    - jsonPath: .status.restarts
      name: Restarts
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.addresses[0]
      name: Address
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Sandbox is an isolated place to run untrusted code.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: Spec is what the sandbox should be.
            properties:
              env:
                additionalProperties:
                  type: string
                description: Env is given to every command. A change reaches commands
                  started after it.
                maxProperties: 256
                type: object
              lifecycle:
                description: Lifecycle bounds the sandbox's life.
                properties:
                  onTimeout:
                    description: |-
                      OnTimeout is Stop (the default), which ends the processes and keeps the
                      object and its disk, or Delete. A stopped sandbox starts again on the same
                      disk if a longer timeout moves its deadline into the future.
                    enum:
                    - Stop
                    - Delete
                    type: string
                  timeout:
                    description: |-
                      Timeout is how long the sandbox lives, counted from status.startedAt, such
                      as 90s or 1h30m. A plain number is refused. Without a timeout the sandbox
                      lives until it is deleted.
                    x-kubernetes-int-or-string: true
                type: object
              metadata:
                additionalProperties:
                  type: string
                description: Metadata is free text that E2B clients read and filter
                  by. It never enters the sandbox.
                maxProperties: 64
                type: object
              network:
                description: Network holds the sandbox's own network rules.
                properties:
                  allowInternetAccess:
                    description: |-
                      AllowInternetAccess set to false refuses every connection and DNS query
                      that the sandbox makes. Commands, files and ports still work. The default is true.
                    type: boolean
                type: object
              resources:
                description: Resources overrides the template's limits. A change applies
                  to the running sandbox.
                properties:
                  cpu:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      CPU is the most processor time it may use, in cores, such as 2, 0.5 or 500m:
                      from 10m to 1024. The default is 2.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  disk:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      Disk is how much it may write on top of its template, such as 10Gi: from
                      16Mi to 64Ti. The default is 4Gi.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    description: 'Memory is the most memory it may use, such as 1Gi:
                      from 32Mi to 16Ti. The default is 512Mi.'
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  processes:
                    description: Processes is how many processes and threads its commands
                      may have at once. The default is 1024.
                    format: int32
                    maximum: 32768
                    minimum: 16
                    type: integer
                type: object
              template:
                default: base
                description: |-
                  Template names the Template to start from: one in this namespace, or a
                  built-in. It cannot be changed.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: 'template cannot be changed: delete the sandbox and create
                    it again'
                  rule: self == oldSelf
            type: object
          status:
            description: Status is what the host last reported.
            properties:
              addresses:
                description: Addresses are the sandbox's IP addresses, IPv4 first.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              conditions:
                description: Conditions are Ready, Reconciling and Stalled.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deadline:
                description: Deadline is when the timeout fires.
                format: date-time
                type: string
              instance:
                description: Instance is the id that this sandbox's host resources
                  carry.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              phase:
                description: Phase is Pending, Running, Stopped, Failed or Terminating.
                type: string
              resources:
                description: Resources are the limits in force.
                properties:
                  cpu:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      CPU is the most processor time it may use, in cores, such as 2, 0.5 or 500m:
                      from 10m to 1024. The default is 2.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  disk:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      Disk is how much it may write on top of its template, such as 10Gi: from
                      16Mi to 64Ti. The default is 4Gi.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    description: 'Memory is the most memory it may use, such as 1Gi:
                      from 32Mi to 16Ti. The default is 512Mi.'
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  processes:
                    description: Processes is how many processes and threads its commands
                      may have at once. The default is 1024.
                    format: int32
                    maximum: 32768
                    minimum: 16
                    type: integer
                type: object
              restarts:
                description: Restarts counts the times that the sandbox started again
                  on its disk, without its processes.
                format: int32
                type: integer
              sandboxID:
                description: SandboxID is the id that E2B clients use.
                type: string
              startedAt:
                description: StartedAt is when the sandbox first ran.
                format: date-time
                type: string
              templateRevision:
                description: TemplateRevision is the digest of the template revision
                  that the sandbox is pinned to.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
