//go:build linux

package packages

import (
	"log"
	"strings"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

var daemon *harness.Daemon

func TestMain(m *testing.M) {
	trust, err := trustRoots()
	if err != nil {
		log.Fatal(err)
	}
	harness.Main(m, harness.Options{Env: []string{trust}}, &daemon)
}

// newSandbox points pip and npm at the test host by their environment, so that the commands stay plain.
func newSandbox(t *testing.T) (shell func(script string) string) {
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Env: map[string]string{
		"PIP_INDEX_URL":       repositories + "/simple",
		"PIP_TRUSTED_HOST":    "packages.test",
		"npm_config_registry": repositories + "/npm",
	}})
	return func(script string) string {
		t.Helper()
		return strings.TrimSpace(daemon.MustShell(t, sandbox, "set -e; "+script))
	}
}

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAptInstallsThroughSudoAndStartsNoService(t *testing.T) {
	serve(t, aptRepository(t))
	shell := newSandbox(t)
	want(t, shell(`grep -q '^deb .* http.* main$' /etc/apt/sources.list
		echo 'deb [trusted=yes] `+repositories+`/apt ./' | sudo tee /etc/apt/sources.list >/dev/null
		sudo apt-get update 2>&1 >/dev/null`), "")
	shell("sudo apt-get install -y greeter")
	want(t, shell("greeter; stat -c '%U %a' /var/lib/greeter; ls /tmp"), "hello from apt\ngreeter 2750")
	shell("sudo apt-get purge -y greeter; ! command -v greeter")
}

func TestPipInstallsAsUser(t *testing.T) {
	serve(t, pipRepository(t))
	shell := newSandbox(t)
	want(t, shell("pip install greeter 2>&1 >/dev/null"), "")
	want(t, shell("greeter; python -c 'import greeter; greeter.main()'"), "hello from pip\nhello from pip")
	want(t, shell("python3 -m venv v; v/bin/pip install -q greeter; v/bin/greeter"), "hello from pip")
}

func TestNpmInstallsGloballyAsUser(t *testing.T) {
	serve(t, npmRepository(t))
	shell := newSandbox(t)
	shell("npm install -g greeter")
	want(t, shell("greeter"), "hello from npm")
}

func TestClonedSourceCompilesAndRuns(t *testing.T) {
	serve(t, gitRepository(t))
	shell := newSandbox(t)
	shell("cd /code; git clone " + repositories + "/greeter.git")
	want(t, shell("cd /code/greeter; make -s greeter; ./greeter"), "hello from git and gcc")
}

func TestBaseIsReadyForEverydayCommands(t *testing.T) {
	serve(t, map[string]string{"page": "hello from curl"})
	shell := newSandbox(t)
	for script, output := range map[string]string{
		`echo "$(id -un) $(id -u) $HOME $(hostname)"`: "user 1000 /home/user sandbox",
		`sudo id -u 2>&1`:                                             "0",
		`word=né; echo "$LANG ${#word}"`:                              "C.UTF-8 2",
		`PATH=/mine:$PATH bash -lc 'echo "${PATH%%:*}"'`:              "/mine",
		`curl -sS ` + repositories + `/page`:                          "hello from curl",
		`ping -c 1 packages.test | grep -o '1 received'`:              "1 received",
		`ps -o comm= -p $$; true`:                                     "bash",
		`python3 -c 'import sqlite3, ssl; print(6 * 7)'`:              "42",
		`node -p '6 * 7'`:                                             "42",
		`g++ -xc++ - <<<'int main() { throw 1; }' -c -o a.o; ls a.o`:  "a.o",
		`grep -m 1 -c CERTIFICATE /etc/ssl/certs/ca-certificates.crt`: "1",
		`cat /etc/machine-id`:                                         "",
	} {
		if got := shell(script); got != output {
			t.Errorf("%s: got %q, want %q", script, got, output)
		}
	}
}
