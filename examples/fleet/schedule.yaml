apiVersion: coppice.dev/v1
kind: Schedule
metadata:
  name: report
spec:
  cron: "@hourly"
  sandboxLabels: {role: worker}
  sandbox:
    template: worker
    command: [sh, /home/user/work/tools/report.sh, /results]
    volumes:
    - {name: results, path: /results, readOnly: true}
    lifecycle: {timeout: 5m}
