apiVersion: coppice.dev/v1
kind: GitSource
metadata:
  name: fleet
spec:
  url: https://git.example.org/team/fleet.git
  ref: main
  path: fleet
  interval: 1m
  prune: true
  suspend: true # remove this once url names your repository
