apiVersion: coppice.dev/v1
kind: Snapshot
metadata:
  name: demo-clean
spec:
  sandbox: demo
