# Docker Hub's nginx, already serving when a sandbox is handed out.
#
#   coppice apply -f examples/nginx-image/template.yaml
#   curl -H "E2b-Sandbox-Id: $(coppice get sandbox web -o jsonpath='{.status.sandboxID}')" -H 'E2b-Sandbox-Port: 80' "$E2B_API_URL"
#
# The image is for Linux, so it cannot run in a FreeBSD jail.
apiVersion: coppice.dev/v1
kind: Template
metadata:
  name: nginx
spec:
  source:
    image: nginx:stable
  steps:
    # The image names no USER, and its nginx expects to start as root.
    - user: root
    - copy:
        content: |
          <h1>Served from a sandbox</h1>
        to: /usr/share/nginx/html/index.html
  start: nginx -g 'daemon off;'
  ready: ': </dev/tcp/127.0.0.1/80'
  warm: 1
---
apiVersion: coppice.dev/v1
kind: Sandbox
metadata:
  name: web
spec:
  template: nginx
