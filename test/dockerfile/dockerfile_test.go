// Package dockerfile_test builds templates with bin/coppice against the real daemon.
package dockerfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

var daemon *harness.Daemon

func TestMain(m *testing.M) { harness.Main(m, harness.Options{}, &daemon) }

// A project is a folder in which coppice runs.
type project struct {
	*testing.T
	dir string
}

func newProject(t *testing.T, files map[string]string) project {
	t.Parallel()
	p := project{t, t.TempDir()}
	for name, content := range files {
		p.write(name, content)
	}
	return p
}

func (p project) write(name, content string) {
	p.Helper()
	path := filepath.Join(p.dir, name)
	harness.Must(p, os.MkdirAll(filepath.Dir(path), 0o755))
	harness.Must(p, os.WriteFile(path, []byte(content), 0o644))
}

func (p project) coppice(args ...string) *harness.Cmd {
	cmd := daemon.Coppice(p.Context(), args...)
	cmd.Dir = p.dir
	return cmd
}

func (p project) fails(args ...string) harness.Result {
	p.Helper()
	result, err := p.coppice(args...).Result()
	if err != nil || result.ExitCode != 1 {
		p.Fatalf("coppice %q: %v\n%s", args, err, result)
	}
	return result
}

func (p project) inSandbox(template, script, want string) {
	p.Helper()
	if got := daemon.MustShell(p, daemon.NewSandbox(p, v1.SandboxSpec{Template: template}), script); got != want {
		p.Errorf("%s\ngot  %q\nwant %q", script, got, want)
	}
}

func (p project) ready(name string) *v1.Template {
	p.Helper()
	template := &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	daemon.AwaitReady(p, template)
	return template
}

func (p project) mentions(text string, parts ...string) {
	p.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			p.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestDockerfileGivesASandboxWithItsFilesDefaultsAndService(t *testing.T) {
	const archive = "\x1f\x8b\x00\xff\r\n"
	p := newProject(t, map[string]string{
		"site/index.html": "hello\n", "site/.env": "secret", "data.tar.gz": archive, ".dockerignore": "**/.env\r\n",
		"Dockerfile": `FROM base
ARG WORD=unset
ENV PATH=/opt/tools:$PATH PRICE='$5'
COPY --chmod=755 <<"END" /opt/tools/greet
#!/bin/sh
echo "$WORD from $(id -un) in $PWD"
END
RUN greet | tee /greeting
USER app
WORKDIR /srv/app
COPY --chown=app site *.gz ./
EXPOSE 8000
CMD ["python3", "-m", "http.server", "8000", "--bind", "127.0.0.1"]
HEALTHCHECK CMD curl -sf 127.0.0.1:8000
`})
	harness.Must(t, os.Symlink("index.html", p.dir+"/site/link"))
	log := p.coppice("template", "build", "site", "--build-arg", "WORD=it's built", "--memory", "256Mi", "--warm", "0").Must(t)
	p.mentions(log, "it's built from root in /\n", "template/site built: sha256:")
	p.inSandbox("site", `curl -s 127.0.0.1:8000; cat /greeting; greet; echo $PRICE; stat -c '%n %U %F' * .[e]* 2>/dev/null; cat data.tar.gz`,
		"hello\nit's built from root in /\n from app in /srv/app\n$5\n"+
			"data.tar.gz app regular file\nindex.html app regular file\nlink app symbolic link\n"+archive)
	if spec := p.ready("site").Spec; spec.Resources.Memory.String() != "256Mi" || spec.Warm != 0 {
		t.Errorf("the flags gave %+v", spec)
	}
}
