# Tells kustomize which fields name other objects. A GitSource always uses it.
# For kubectl's kustomize, copy it and list it under configurations.
nameReference:
  - kind: Template
    fieldSpecs:
      - {group: coppice.dev, kind: Sandbox, path: spec/template}
      - {group: coppice.dev, kind: Schedule, path: spec/sandbox/template}
      - {group: coppice.dev, kind: Template, path: spec/source/template}
      - {group: coppice.dev, kind: Volume, path: spec/source/template}
  - kind: Snapshot
    fieldSpecs:
      - {group: coppice.dev, kind: Sandbox, path: spec/snapshot}
      - {group: coppice.dev, kind: Sandbox, path: spec/restore/snapshot}
      - {group: coppice.dev, kind: Schedule, path: spec/sandbox/snapshot}
      - {group: coppice.dev, kind: Template, path: spec/source/snapshot}
      - {group: coppice.dev, kind: Volume, path: spec/source/snapshot}
  - kind: Volume
    fieldSpecs:
      - {group: coppice.dev, kind: Sandbox, path: spec/volumes/name}
      - {group: coppice.dev, kind: Schedule, path: spec/sandbox/volumes/name}
  - kind: Sandbox
    fieldSpecs:
      - {group: coppice.dev, kind: Snapshot, path: spec/sandbox}
  - kind: Secret
    fieldSpecs:
      - {group: coppice.dev, kind: Template, path: spec/source/pullSecret}
      - {group: coppice.dev, kind: Volume, path: spec/source/bucket/secret}
      - {group: coppice.dev, kind: GitSource, path: spec/secret}
      - {group: coppice.dev, kind: GitSource, path: spec/webhookSecret}
