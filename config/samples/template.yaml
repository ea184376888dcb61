# The files of base, with other limits and two instances kept ready.
# Use it as spec.template of a Sandbox, or as Sandbox.create('small').
apiVersion: coppice.dev/v1
kind: Template
metadata:
  name: small
spec:
  source:
    template: base
  resources:
    cpu: 500m
    memory: 256Mi
  warm: 2
