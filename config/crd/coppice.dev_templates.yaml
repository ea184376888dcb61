---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: templates.coppice.dev
spec:
  group: coppice.dev
  names:
    categories:
    - coppice
    kind: Template
    listKind: TemplateList
    plural: templates
    shortNames:
    - tpl
    singular: template
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.warm
      name: Warm
      type: integer
    - jsonPath: .spec.warm
      name: Wanted
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.revision
      name: Revision
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Template is the files and limits that sandboxes start from, and
          a pool of warm instances.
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
            description: Spec is what the template should be.
            properties:
              isolation:
                description: Isolation is Container (the default) or VM. A host that
                  cannot give it refuses the template.
                enum:
                - Container
                - VM
                type: string
              readinessProbe:
                description: ReadinessProbe must pass before a sandbox is Ready, unless
                  the sandbox has its own.
                properties:
                  command:
                    description: Command is a program and its arguments, and passes
                      when it exits with 0.
                    items:
                      type: string
                    maxItems: 256
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                  http:
                    description: HTTP passes when a GET is answered with a status
                      from 200 to 399.
                    properties:
                      path:
                        description: Path may have a query. The default is /.
                        maxLength: 2048
                        type: string
                      port:
                        format: int32
                        maximum: 65535
                        minimum: 1
                        type: integer
                    required:
                    - port
                    type: object
                  tcp:
                    description: TCP passes when the port takes a connection.
                    properties:
                      port:
                        format: int32
                        maximum: 65535
                        minimum: 1
                        type: integer
                    required:
                    - port
                    type: object
                  timeout:
                    description: Timeout is how long after a start the probe may fail
                      before the sandbox is Stalled. The default is 30s.
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-validations:
                - message: exactly one of the fields in [tcp http command] must be
                    set
                  rule: (has(self.tcp)?1:0)+(has(self.http)?1:0)+(has(self.command)?1:0)
                    == 1
              resources:
                description: Resources are the limits of each sandbox, unless it sets
                  its own.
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
              source:
                description: Source says where the files come from.
                properties:
                  builtin:
                    description: Builtin names a recipe that ships with Coppice, such
                      as base.
                    maxLength: 63
                    minLength: 1
                    type: string
                  template:
                    description: |-
                      Template names another Template: one in this namespace, or a built-in.
                      Its files are used, and its isolation and resources unless set here.
                    maxLength: 253
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - message: exactly one of the fields in [template builtin] must be
                    set
                  rule: (has(self.template)?1:0)+(has(self.builtin)?1:0) == 1
              warm:
                description: Warm is how many instances the host keeps running, ready
                  to hand out. The default is 0.
                format: int32
                maximum: 1000
                minimum: 0
                type: integer
            required:
            - source
            type: object
          status:
            description: Status is what the host last reported.
            properties:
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
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              resources:
                description: Resources are the limits of this revision, with inherited
                  ones filled in.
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
              revision:
                description: Revision is the digest of the files, isolation and resources
                  that new sandboxes get.
                type: string
              warm:
                description: Warm is how many instances are ready. It may trail the
                  pool by a second.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
