# coppice apply -f sandbox.yaml
# coppice exec demo -- printenv GREETING
apiVersion: coppice.dev/v1
kind: Sandbox
metadata:
  name: demo
spec:
  template: base
  env:
    GREETING: hello from a sandbox
  resources:
    memory: 512Mi
  lifecycle:
    # After an hour its processes end. The object and its disk stay.
    timeout: 1h
