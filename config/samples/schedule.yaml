apiVersion: coppice.dev/v1
kind: Schedule
metadata:
  name: nightly
spec:
  cron: "0 3 * * *"
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  sandbox:
    template: base
    command: [python3, -c, "print('report')"]
    lifecycle:
      timeout: 10m
