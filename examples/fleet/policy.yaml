apiVersion: coppice.dev/v1
kind: NetworkPolicy
metadata:
  name: workers
spec:
  selector:
    matchLabels: {role: worker}
  egress:
    default: Deny
    allow:
    - sandboxes:
        matchLabels: {role: worker}
