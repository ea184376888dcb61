package kubectl_test

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coppice.dev/coppice/test/harness"
)

// One daemon serves all of these in turn, as they restart it or fill it.
func TestTheDataFolder(t *testing.T) {
	t.Parallel()
	own := harness.New(t, harness.Options{Flags: []string{"--store-quota", "4Mi"}})
	run := func(name string, test func(user)) {
		t.Run(name, func(t *testing.T) { test(user{t, own, "default"}) })
	}
	run("holds no Secret in the clear, and gives it back after a crash", secretsAreEncrypted)
	run("serves one daemon at a time", folderIsLocked)
	run("of a newer format is refused", newerFormatIsRefused)
	run("at its quota refuses new objects until some are deleted", fullStoreRecovers)
}

func secretsAreEncrypted(u user) {
	password, plain := rand.Text(), rand.Text()
	encoded := base64.StdEncoding.EncodeToString([]byte(password))
	// A client-side apply also copies the value to an annotation.
	u.apply("---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: " + password + "}}")
	u.apply(sandbox("box", "{metadata: {note: "+plain+"}}"))
	u.daemon.Kill9()

	filesWith := func(text string) string {
		result, err := harness.Command(u.Context(), "grep", "-rlF", text, filepath.Join(u.daemon.Dir, "store")).Result()
		u.must(err)
		return result.Stdout + result.Stderr
	}
	u.mentions(filesWith(plain), ".wal")
	u.equal(filesWith(password)+filesWith(encoded), "")

	u.must(u.daemon.Restart(u.Context()))
	u.equal(u.field("secret/login", ".data.password"), encoded)
	u.mentions(u.do("describe secret login"), fmt.Sprintf("password: %d bytes", len(password)))
}

func folderIsLocked(u user) {
	instance := u.instanceOf("box")
	for _, line := range []string{"serve --listen 127.0.0.1:0", "prepare", "purge --yes"} {
		u.refused(u.daemon.Coppice(u.Context(), strings.Fields(line)...), fmt.Sprintf("in use by another coppice process (pid %d)", u.daemon.PID()))
	}
	u.equal(u.instanceOf("box"), instance)
}

func newerFormatIsRefused(u user) {
	instance := u.instanceOf("box")
	u.must(u.daemon.Stop())
	path := filepath.Join(u.daemon.Dir, "FORMAT")
	format, err := os.ReadFile(path)
	u.must(err)
	u.must(os.WriteFile(path, []byte("999\n"), 0o600))
	for _, line := range []string{"serve --listen 127.0.0.1:0", "purge --yes"} {
		u.refused(u.daemon.Coppice(u.Context(), strings.Fields(line)...), "has format 999", "use a newer Coppice")
	}
	u.must(os.WriteFile(path, format, 0o600))
	u.must(u.daemon.Restart(u.Context()))
	u.equal(u.instanceOf("box"), instance)
}

func fullStoreRecovers(u user) {
	instance := u.instanceOf("box")
	var secrets strings.Builder
	for i := range 16 {
		fmt.Fprintf(&secrets, "---\napiVersion: v1\nkind: Secret\nmetadata: {name: big-%d}\nstringData: {key: %s}\n", i, strings.Repeat("x", 512<<10))
	}
	u.refused(u.kubectl("create -f -").Input(secrets.String()), "the store is full", "--store-quota")
	u.refused(u.kubectl("apply -f -").Input(sandbox("late", "{}")), "the store is full")
	u.equal(u.daemon.Coppice(u.Context(), "exec", "box", "--", "echo", "alive").Must(u), "alive\n")
	u.do("delete sandbox box")
	u.wantEnded(instance)

	u.do("delete secrets --all")
	harness.Eventually(u.T, func() error {
		_, err := u.kubectl("apply -f -").Input(sandbox("late", "{}")).Text()
		return err
	})
	u.instanceOf("late")
}
