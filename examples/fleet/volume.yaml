apiVersion: coppice.dev/v1
kind: Volume
metadata:
  name: results
spec:
  size: 256Mi
