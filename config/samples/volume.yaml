# coppice apply -f volume.yaml -f sandbox.yaml
# coppice mount demo datasets /data
apiVersion: coppice.dev/v1
kind: Volume
metadata:
  name: datasets
spec:
  # It can be raised later, also while the volume is mounted.
  size: 1Gi
