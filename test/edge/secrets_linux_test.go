package edge

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func putSecret(t *testing.T, name, value string) {
	t.Helper()
	body, err := json.Marshal(map[string]string{"value": value})
	harness.Must(t, err)
	if status, reply, err := daemon.Call(t.Context(), "PUT", "/secrets/"+name, string(body)); err != nil || status/100 != 2 {
		t.Fatalf("storing %s: %d %s %v", name, status, reply, err)
	}
}

func wantPrinted(t *testing.T, sandbox *v1.Sandbox, script, want string) {
	t.Helper()
	if got := daemon.MustShell(t, sandbox, script); got != want {
		t.Errorf("%s\ngot  %.1000q\nwant %.1000q", script, got, want)
	}
}

func awaitPrinted(t *testing.T, sandbox *v1.Sandbox, script, want string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if got, err := daemon.Shell(t.Context(), sandbox, script); err != nil || got.Stdout != want {
			return errors.Join(err, fmt.Errorf("%s: got %s, want %q", script, got, want))
		}
		return nil
	})
}

func secretObject(name string, data map[string]string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, StringData: data}
}

func TestTheSecretsAPIShowsNoValueAndLeavesOtherSecretsAlone(t *testing.T) {
	t.Parallel()
	const value = "7355608424242"
	var shown strings.Builder
	call := func(method, path, body string, status int, mention string) {
		t.Helper()
		reply := daemon.MustCall(t, method, path, body, status)
		if shown.WriteString(reply); !strings.Contains(reply, mention) {
			t.Errorf("%s %s: %q is missing from %s", method, path, mention, reply)
		}
	}
	good := `{"value":"` + value + `"}`
	call("PUT", "/secrets/Api_Put", `{"value":"`+value+`","metadata":{"a":"b"}}`, 201, `"name":"api_put","currentVersion":1,"metadata":{"a":"b"}`)
	call("PUT", "/secrets/API_PUT", good, 200, `"currentVersion":2,"metadata":{}`)
	call("PUT", "/secrets/api-put", good, 201, `"currentVersion":1`)
	call("PUT", "/secrets/api-largest", `{"value":"`+strings.Repeat("x", 64<<10)+`"}`, 201, "api-largest")
	for body, mention := range map[string]string{
		`{"name":"a","value":` + value + `}`:                           "strings",
		`{"name":"a","value":"` + value:                                "JSON",
		`{"name":"a","value":"` + value + "\xff" + `"}`:                "UTF-8",
		`{"name":"a","value":"` + value + `\u0000"}`:                   "NUL",
		`{"name":"` + value + `!","value":"a"}`:                        "name",
		`{"name":"sec_a","value":"a"}`:                                 "sec_",
		`{"name":"a"}`:                                                 "value is required",
		`{"name":"a","value":"` + strings.Repeat("x", 64<<10+1) + `"}`: "65536",
	} {
		call("POST", "/secrets", body, 400, mention)
	}

	daemon.Kubectl(t.Context(), "apply", "-f", "-").Input("{apiVersion: v1, kind: Secret, metadata: {name: api-declared}, stringData: {value: '" + value + "'}}").Must(t)
	call("GET", "/secrets/api-declared", "", 200, `"currentVersion":1`)
	call("POST", "/secrets/api-declared", good, 200, `"currentVersion":2`)

	bucket := secretObject("api-bucket", map[string]string{v1.SecretAccessKeyID: "id", v1.SecretSecretAccessKey: value, "value": value})
	daemon.Create(t, bucket)
	version := bucket.ResourceVersion
	call("GET", "/secrets/api-bucket", "", 404, "")
	call("GET", "/secrets/sec_"+strings.ReplaceAll(string(bucket.UID), "-", ""), "", 404, "")
	call("POST", "/secrets/api-bucket", good, 404, "")
	call("DELETE", "/secrets/api-bucket", "", 404, "")
	call("PUT", "/secrets/api-bucket", good, 409, "another end")
	call("POST", "/sandboxes", `{"templateID":"base","secretNames":["api-bucket"]}`, 400, "does not exist")
	listed := daemon.MustCall(t, "GET", "/secrets", "", 200)
	if harness.Must(t, daemon.Reread(t.Context(), bucket)); bucket.ResourceVersion != version || strings.Contains(listed, "api-bucket") || !strings.Contains(listed, "api-declared") {
		t.Errorf("the bucket's Secret went from version %s to %s, and the list is %s", version, bucket.ResourceVersion, listed)
	}
	if strings.Contains(shown.String()+listed+daemon.Log(), value) {
		t.Errorf("the value is in a reply or the log: %s", shown.String())
	}
}

func TestASandboxHasItsSecretsExactlyAndFollowsEachChange(t *testing.T) {
	t.Parallel()
	const awkward = "it's \"$(touch /tmp/ran)\" `id` \\ é\n'\\''\n"
	putSecret(t, "live-one", awkward)
	putSecret(t, "live_two", "second")
	var made struct{ SandboxID string }
	daemon.MustCall(t, "POST", "/sandboxes", `{"templateID":"base","timeout":600,"envVars":{"LIVE_ENV":"a"},"secretNames":["Live-One","live-one"]}`, 201, &made)
	sandbox, route := &v1.Sandbox{Status: v1.SandboxStatus{SandboxID: made.SandboxID}}, "/sandboxes/"+made.SandboxID
	defer daemon.MustCall(t, "DELETE", route, "", 204)
	const both = `printf %s "$LIVE_ONE|$LIVE_TWO|"; env -i sh -c '[ ! -e /run/coppice/secrets.env ] || . /run/coppice/secrets.env; printf %s "$LIVE_ONE|$LIVE_TWO"'`
	want := func(one, two string) {
		t.Helper()
		wantPrinted(t, sandbox, both, one+"|"+two+"|"+one+"|"+two)
	}
	want(awkward, "")
	wantPrinted(t, sandbox, "test ! -e /tmp/ran; stat -c '%U %a' /run/coppice/secrets.env; stat -fc %T /run/coppice/secrets.env", "user 400\ntmpfs\n")

	putSecret(t, "live-env", "x")
	putSecret(t, "live_one", "x")
	for names, mention := range map[string]string{
		`"live_two","live-missing"`: "live-missing", `"live-env"`: "LIVE_ENV", `"live_one"`: "both be the variable LIVE_ONE",
		`"path"`: "PATH", `"1st"`: "digit", `"a b"`: "secretNames[0]", ``: "secretNames",
	} {
		if reply := daemon.MustCall(t, "POST", route+"/secrets", `{"secretNames":[`+names+`]}`, 400); !strings.Contains(reply, mention) {
			t.Errorf("%s: %q is missing from %s", names, mention, reply)
		}
	}
	want(awkward, "")
	if reply := daemon.MustCall(t, "POST", route+"/secrets", `{"secretNames":["LIVE_TWO"]}`, 200); reply != `{"secretNames":["live-one","live_two"]}` {
		t.Errorf("got %s", reply)
	}
	for i := range 5 {
		putSecret(t, "live-one", fmt.Sprint("round", i))
		want(fmt.Sprint("round", i), "second")
	}
	for _, pause := range []string{`{}`, `{"memory":false}`} {
		daemon.MustCall(t, "POST", route+"/pause", pause, 204)
		putSecret(t, "live-one", pause)
		daemon.MustCall(t, "POST", route+"/connect", `{"timeout":600}`, 201)
		want(pause, "second")
	}
	daemon.MustCall(t, "DELETE", "/secrets/live-one", "", 204)
	want("", "second")
	daemon.MustCall(t, "DELETE", route+"/secrets/live_two", "", 204)
	daemon.MustCall(t, "DELETE", route+"/secrets/live_two", "", 404)
	wantPrinted(t, sandbox, both+"; ls /run/coppice/secrets* 2>/dev/null || :", "|||")
}

func TestADeclaredSandboxWaitsForItsSecretAndOutlivesIt(t *testing.T) {
	t.Parallel()
	sandbox := &v1.Sandbox{Spec: v1.SandboxSpec{Secrets: []string{"declared"}}}
	daemon.Create(t, sandbox)
	if message := daemon.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonSecretNotFound); sandbox.Status.Phase != v1.SandboxPending || !strings.Contains(message, `"declared"`) {
		t.Errorf("it is %s: %s", sandbox.Status.Phase, message)
	}
	secret := secretObject("declared", nil)
	secret.Data = map[string][]byte{"value": []byte("not\xffutf8")}
	daemon.Create(t, secret)
	daemon.AwaitCondition(t, sandbox, v1.ConditionReady, v1.ReasonRunning)
	wantPrinted(t, sandbox, "printenv DECLARED", "not\xffutf8\n")

	secret.Data["value"] = []byte("second")
	harness.Must(t, daemon.Client.Update(t.Context(), secret))
	awaitPrinted(t, sandbox, "printenv DECLARED", "second\n")
	daemon.Delete(t, secret)
	if daemon.AwaitCondition(t, sandbox, v1.ConditionReconciling, v1.ReasonSecretNotFound); !meta.IsStatusConditionTrue(sandbox.Status.Conditions, v1.ConditionReady) {
		t.Errorf("it is not ready: %+v", sandbox.Status.Conditions)
	}
	wantPrinted(t, sandbox, `echo "[$DECLARED]"`, "[]\n")
}

func TestNoCopyLogOrStatusOfASandboxHoldsItsSecrets(t *testing.T) {
	t.Parallel()
	const value = "copied-nowhere-4711"
	putSecret(t, "uncopied", "first line of it\n"+value)
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Secrets: []string{"uncopied"}, Command: []string{"sh", "-c", `echo "<$UNCOPIED>"`}})
	route := "/sandboxes/" + sandbox.Status.SandboxID
	daemon.Await(t, sandbox, "its command's end", func() bool { return sandbox.Status.Command != nil })
	if output := sandbox.Status.Command.Output; output != "<***\n***>\n" {
		t.Errorf("status has the output %q", output)
	}

	var directory struct{ SnapshotID string }
	daemon.MustShell(t, sandbox, "sudo touch /run/coppice/witness; env")
	daemon.MustCall(t, "POST", route+"/directory-snapshots", `{"path":"/var/run"}`, 201, &directory)
	daemon.MustCall(t, "POST", route+"/directory-snapshots/restore", fmt.Sprintf(`{"snapshotID":%q,"path":"/tmp/run"}`, directory.SnapshotID), 200)
	wantPrinted(t, sandbox, "ls /tmp/run/coppice | grep -e secrets -e witness", "witness\n")

	var forks []struct{ Sandbox struct{ SandboxID string } }
	daemon.MustCall(t, "POST", route+"/fork", `{}`, 201, &forks)
	fork := &v1.Sandbox{Status: v1.SandboxStatus{SandboxID: forks[0].Sandbox.SandboxID}}
	defer daemon.MustCall(t, "DELETE", "/sandboxes/"+fork.Status.SandboxID, "", 204)
	wantPrinted(t, fork, `echo "[$UNCOPIED]"; sudo grep -rlsa `+value+" /run /etc /home /root /tmp || :", "[]\n")

	putSecret(t, "uncopied", "rotated")
	agent, err := daemon.AgentClient(t.Context(), sandbox)
	harness.Must(t, err)
	reply, err := agent.Get(daemon.URL + "/envs")
	harness.Must(t, err)
	defer func() { _ = reply.Body.Close() }()
	var env map[string]string
	if harness.Must(t, json.NewDecoder(reply.Body).Decode(&env)); reply.StatusCode != http.StatusOK || env["UNCOPIED"] != "" {
		t.Errorf("/envs gave %d %v", reply.StatusCode, env)
	}
	logs := daemon.MustCall(t, "GET", "/v2"+route+"/logs", "", 200)
	shown := logs + daemon.MustCall(t, "GET", route, "", 200) + daemon.Log() + daemon.Kubectl(t.Context(), "get", "sandboxes,snapshots,events", "-o", "yaml").Must(t)
	if strings.Contains(shown, value) || !strings.Contains(logs, "UNCOPIED=***") {
		t.Errorf("the value is shown, or its place is not marked in the log: %s", logs)
	}
}

func TestSecretsAreNotWrittenWhereRootHasLedTheirFolderToTheDisk(t *testing.T) {
	t.Parallel()
	putSecret(t, "misled", "for memory only")
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})
	daemon.MustShell(t, sandbox, "sudo mv /run/coppice /run/aside && sudo ln -s /code /run/coppice")
	if reply := daemon.MustCall(t, "POST", "/sandboxes/"+sandbox.Status.SandboxID+"/secrets", `{"secretNames":["misled"]}`, 500); !strings.Contains(reply, "/run/coppice") {
		t.Errorf("got %s", reply)
	}
	wantPrinted(t, sandbox, `ls -A /code; echo "[$MISLED]"`, "[]\n")

	daemon.Patch(t, sandbox, `{"secrets":["misled"]}`)
	daemon.AwaitCondition(t, sandbox, v1.ConditionReconciling, v1.ReasonCredentialsNotGiven)
	// That must not let the sandbox keep its rules.
	daemon.MustCall(t, "PUT", "/sandboxes/"+sandbox.Status.SandboxID+"/network", `{"allow_internet_access":false}`, 204)
}
