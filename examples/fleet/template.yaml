# Nothing here names a package or a system's path, so it builds on Linux and on FreeBSD, with no network.
apiVersion: coppice.dev/v1
kind: Template
metadata:
  name: worker
spec:
  source:
    template: base
  steps:
  - workdir: /home/user/work
  - copy: {from: tools, to: tools} # a commit that changes these files builds it again
  - run: sh tools/report.sh . # a broken script fails the build, and the last good revision serves on
  resources: {memory: 256Mi}
  warm: 1
