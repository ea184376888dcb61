---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gitsources.coppice.dev
spec:
  group: coppice.dev
  names:
    categories:
    - coppice
    kind: GitSource
    listKind: GitSourceList
    plural: gitsources
    shortNames:
    - git
    singular: gitsource
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.healthy
      name: Healthy
      type: string
    - jsonPath: .status.commit
      name: Commit
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.url
      name: URL
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: GitSource keeps the objects in a folder of a git repository applied
          to its own namespace. Deleting it leaves them as they are.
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
            description: Spec is what it should be.
            properties:
              allowPruneAll:
                description: AllowPruneAll lets prune act on a commit that declares
                  none of this source's objects.
                type: boolean
              interval:
                description: Interval is the time between looks at the repository,
                  in whole seconds. The default is 1m.
                x-kubernetes-int-or-string: true
              path:
                description: Path is a folder of YAML, or one with a kustomization.
                  The default is the top of the repository.
                maxLength: 1024
                type: string
              prune:
                description: Prune deletes the objects that this source made once
                  the commit no longer declares them, except Volumes and Snapshots.
                type: boolean
              pruneData:
                description: PruneData has prune delete Volumes and Snapshots too,
                  with their files.
                type: boolean
              ref:
                description: Ref is a branch, a tag, a full name such as refs/tags/v1,
                  or a commit's whole hash. The default is the repository's default
                  branch.
                maxLength: 255
                type: string
              secret:
                description: |-
                  Secret names a Secret in this namespace. For HTTP it has token, and perhaps username
                  and ca.crt. For SSH it has ssh-privatekey and known_hosts.
                maxLength: 253
                type: string
              suspend:
                description: Suspend stops fetching, applying and pruning. Edits by
                  hand then stay.
                type: boolean
              url:
                description: 'URL is the repository''s: https://HOST/PATH, http://HOST/PATH,
                  ssh://USER@HOST/PATH or USER@HOST:PATH.'
                maxLength: 2048
                type: string
              webhookSecret:
                description: WebhookSecret names a Secret whose token signs requests
                  to /gitsources/NAMESPACE/NAME/webhook. Without it they are refused.
                maxLength: 253
                type: string
            required:
            - url
            type: object
          status:
            description: Status is what was last observed.
            properties:
              commit:
                description: Commit is the last one that was applied.
                type: string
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
              fetchedCommit:
                description: FetchedCommit is the latest that the ref was seen at.
                  If it is not commit, the conditions say why.
                type: string
              healthy:
                description: Healthy counts the declared objects that are Ready or
                  Resting, as in 3/4.
                type: string
              objects:
                description: Objects are those that it has applied and that are still
                  its own.
                items:
                  description: SyncedObject is an object that a GitSource has applied.
                  properties:
                    adopted:
                      description: Adopted means that it was there before the source,
                        which therefore never prunes it.
                      type: boolean
                    digest:
                      description: Digest is a checksum of that declaration.
                      type: string
                    expiresAt:
                      description: |-
                        ExpiresAt is the earliest that a Sandbox's timeout can delete it. One that goes
                        after that is not made again until its declaration changes.
                      format: date-time
                      type: string
                    file:
                      description: File is where the repository declares it.
                      type: string
                    health:
                      description: Health is Ready, Resting, Pending, Stalled or Kept.
                      type: string
                    kind:
                      description: Kind is the object's kind.
                      type: string
                    message:
                      description: Message says why it is not Ready.
                      type: string
                    name:
                      description: Name is the object's name.
                      type: string
                    uid:
                      description: UID tells it from a later object of that name,
                        which is never pruned.
                      type: string
                  required:
                  - health
                  - kind
                  - name
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              syncRequest:
                description: SyncRequest is the last value of the annotation coppice.dev/sync-request
                  that was acted on.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name labels its objects, so it can have at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
