apiVersion: coppice.dev/v1
kind: Sandbox
metadata:
  name: worker-1
  labels: {role: worker}
spec:
  template: worker
  volumes:
  - {name: results, path: /results}
---
apiVersion: coppice.dev/v1
kind: Sandbox
metadata:
  name: worker-2
  labels: {role: worker}
spec:
  template: worker
  volumes:
  - {name: results, path: /results}
  lifecycle: {idleTimeout: 10m, autoResume: true}
