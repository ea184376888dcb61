# coppice apply -f networkpolicy.yaml
# kubectl label sandbox demo network=packages-only
# coppice network explain demo example.org:443
apiVersion: coppice.dev/v1
kind: NetworkPolicy
metadata:
  name: packages-only
spec:
  selector:
    matchLabels: {network: packages-only}
  egress:
    default: Deny
    allow:
    - domains: [pypi.org, files.pythonhosted.org]
      ports: [443]
    - sandboxes:
        matchLabels: {network: packages-only}
      ports: ["8000-8100"]
