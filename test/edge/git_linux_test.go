package edge

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

type cloneOptions map[string]any

func (o cloneOptions) String() string {
	text, _ := json.Marshal(o)
	return string(text)
}

func clonePath(sandbox *v1.Sandbox) string {
	return "/sandboxes/" + sandbox.Status.SandboxID + "/git/clone"
}

func mustClone(t *testing.T, sandbox *v1.Sandbox, options cloneOptions, path, commit string) {
	t.Helper()
	var result struct{ Path, Commit string }
	if daemon.MustCall(t, "POST", clonePath(sandbox), options.String(), http.StatusOK, &result); result.Path != path || result.Commit != commit {
		t.Errorf("%s: got %+v, want %s at %s", options, result, commit, path)
	}
}

func mustNotClone(t *testing.T, sandbox *v1.Sandbox, options cloneOptions, status int, mention string) string {
	t.Helper()
	reply := daemon.MustCall(t, "POST", clonePath(sandbox), options.String(), status)
	if !strings.Contains(reply, mention) {
		t.Errorf("%s: %q is missing from %s", options, mention, reply)
	}
	return reply
}

func TestACloneHonoursItsOptionsAndReturnsTheCommit(t *testing.T) {
	t.Parallel()
	forge, site := newGitForge(t), internet.NewSite(t)
	site.Serve(t, 80, forge.overHTTP(t, ""))
	repo := "http://" + site.Name + "/project.git"
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})

	mustClone(t, sandbox, cloneOptions{"repo": " " + repo + "/\n"}, "/home/user/project", forge.main)
	wantPrinted(t, sandbox, "cd project; stat -c '%U %a' .; git rev-list --count HEAD; ls part; git status --short; git branch -r | wc -l", "user 755\n2\n3\n")
	odd := "-a b/$(touch x)'/c"
	mustClone(t, sandbox, cloneOptions{"repo": repo, "path": odd + "/", "depth": 1, "recurseSubmodules": true}, "/home/user/"+odd, forge.main)
	wantPrinted(t, sandbox, "test ! -e x && cd ./-a*/*/c && git rev-list --count HEAD && git -C part ls-files && git branch -r | grep -c side || :", "1\npart.txt\n0\n")
	mustClone(t, sandbox, cloneOptions{"repo": repo, "path": "/code", "branch": "side", "singleBranch": true}, "/code", forge.side)
	wantPrinted(t, sandbox, "ls -A /code; git -c safe.directory=/code -C /code config -f .git/config remote.origin.fetch", ".git\nREADME\n+refs/heads/side:refs/remotes/origin/side\n")
	mustClone(t, sandbox, cloneOptions{"repo": repo, "path": "~/../user/tag/", "branch": "v1"}, "/home/user/tag", forge.side)
	mustClone(t, sandbox, cloneOptions{"repo": "http://" + site.Name + "/empty.git"}, "/home/user/empty", "")

	lines := strings.Split(strings.TrimSpace(daemon.MustCall(t, "POST", clonePath(sandbox), cloneOptions{"repo": repo, "path": "streamed", "stream": true}.String(), http.StatusOK)), "\n")
	want := fmt.Sprintf(`{"type":"done","path":"/home/user/streamed","commit":%q,"branch":"main"}`, forge.main)
	if lines[len(lines)-1] != want || !strings.Contains(strings.Join(lines, "\n"), `{"type":"progress","message":"remote: Counting objects: 100%`) {
		t.Errorf("the stream was:\n%s", strings.Join(lines, "\n"))
	}
	events := daemon.Command(t.Context(), "curl", "-sS", "-H", "X-API-Key: "+daemon.APIKey, "-H", "Accept: text/event-stream",
		"-d", cloneOptions{"repo": repo, "path": "none", "branch": "none"}.String(), daemon.URL+clonePath(sandbox)).Must(t)
	if !strings.HasPrefix(events, "event: progress\n") || !strings.Contains(events, "}\n\nevent: error\ndata: {") || !strings.Contains(events, `"code":422`) {
		t.Errorf("the stream was:\n%s", events)
	}
}

func TestAFailedOrCancelledCloneLeavesNothingAndHarmsNothing(t *testing.T) {
	t.Parallel()
	forge, site := newGitForge(t), internet.NewSite(t)
	site.Serve(t, 80, forge.overHTTP(t, ""))
	stalled := make(chan struct{}, 8)
	site.Serve(t, 81, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		stalled <- struct{}{}
		<-r.Context().Done()
	}))
	repo, silent := "http://"+site.Name+"/project.git", "http://"+site.Name+":81/project.git"
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})
	const state = "find ~ /code /tmp | sort; pgrep -l 'git|timeout' || :"
	before := daemon.MustShell(t, sandbox, "mkdir full && touch full/mine file && "+state)

	mustNotClone(t, sandbox, cloneOptions{"repo": repo, "path": "new/deep/er", "branch": "none"}, 422, "Remote branch none not found")
	mustNotClone(t, sandbox, cloneOptions{"repo": repo + "x", "path": "/code"}, 422, "not found")
	for _, path := range []string{"full", "file", "file/in", ".", "/"} {
		mustNotClone(t, sandbox, cloneOptions{"repo": repo, "path": path}, http.StatusConflict, "is taken")
	}
	mustNotClone(t, sandbox, cloneOptions{"repo": repo, "path": "/etc/new"}, http.StatusBadRequest, "Permission denied")
	for _, bad := range []string{
		"", "--upload-pack=touch x", "ext::sh -c touch% x", "/etc", "file:///etc", "ssh://-oProxyCommand=x/a", "-oProxyCommand=x:a", site.Name + "/project",
		"me:hunter22@" + site.Name + "/project", "ssh://me:hunter22@" + site.Name + "/a", repo + "\nx",
		"http://me:hunter22@" + site.Name + ".helper=!id;/a", "ssh://$(id)/a",
	} {
		if reply := mustNotClone(t, sandbox, cloneOptions{"repo": bad}, http.StatusBadRequest, "repo"); strings.Contains(reply, "hunter22") {
			t.Errorf("the password is in %s", reply)
		}
	}
	for name, value := range map[string]any{"branch": "--orphan", "depth": -1, "path": "a\nb", "timeout": 3601, "single_branch": true, "deployKey": "key"} {
		mustNotClone(t, sandbox, cloneOptions{"repo": repo, name: value}, http.StatusBadRequest, name)
	}
	mustNotClone(t, sandbox, cloneOptions{"repo": silent, "path": "slow/er", "timeout": 1}, http.StatusGatewayTimeout, "raise timeout")
	wantPrinted(t, sandbox, state, before)

	for len(stalled) > 0 {
		<-stalled
	}
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	go func() { <-stalled; leave() }()
	if status, reply, err := daemon.Call(ctx, "POST", clonePath(sandbox), cloneOptions{"repo": silent, "path": "/code"}.String()); err == nil {
		t.Fatalf("the clone ended by itself: %d %s", status, reply)
	}
	awaitPrinted(t, sandbox, state, before)

	daemon.MustShell(t, sandbox, `printf '#!/bin/sh\n[ $1 = config ] || yes >&2' >/usr/local/bin/git; chmod +x /usr/local/bin/git`)
	mustNotClone(t, sandbox, cloneOptions{"repo": repo}, http.StatusInternalServerError, "far more than git does")
	daemon.MustShell(t, sandbox, "sudo rm /usr/local/bin/git /usr/bin/ssh")
	mustNotClone(t, sandbox, cloneOptions{"repo": "git@" + site.Name + ":project.git"}, http.StatusBadRequest, "has no ssh")
	daemon.MustShell(t, sandbox, "sudo rm /usr/bin/git")
	mustNotClone(t, sandbox, cloneOptions{"repo": repo}, http.StatusBadRequest, "has no git")
}

func TestAPasswordInAClonesAddressIsUsedAndNotKept(t *testing.T) {
	t.Parallel()
	const password = "p@ss w0rd-in-url"
	forge, site := newGitForge(t), internet.NewSite(t)
	site.Serve(t, 80, forge.overHTTP(t, "Basic "+base64.StdEncoding.EncodeToString([]byte("me:"+password))))
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})
	daemon.MustShell(t, sandbox, "git config --global credential.helper store")

	mustNotClone(t, sandbox, cloneOptions{"repo": "http://" + site.Name + "/project.git"}, 422, "could not read Username")
	shown := mustNotClone(t, sandbox, cloneOptions{"repo": "http://me:wrong-in-url@" + site.Name + "/project.git"}, 422, "Authentication failed")
	mustClone(t, sandbox, cloneOptions{"repo": "http://me:p%40ss%20w0rd-in-url@" + site.Name + "/project.git", "recurseSubmodules": true}, "/home/user/project", forge.main)
	if shown += daemon.MustCall(t, "GET", "/v2/sandboxes/"+sandbox.Status.SandboxID+"/logs", "", http.StatusOK); strings.Contains(shown, "in-url") {
		t.Errorf("a password is in %s", shown)
	}
	wantPrinted(t, sandbox, "grep -rl in-url ~; cat project/part/part.txt", "part\n")
}

func TestADeployKeyClonesOverSSHWithoutEnteringTheSandbox(t *testing.T) {
	t.Parallel()
	_, edwards, err := ed25519.GenerateKey(nil)
	harness.Must(t, err)
	_, stranger, err := ed25519.GenerateKey(nil)
	harness.Must(t, err)
	classic, err := rsa.GenerateKey(rand.Reader, 2048)
	harness.Must(t, err)
	store := func(name string, key any, lineBreak string) ssh.PublicKey {
		block, err := ssh.MarshalPrivateKey(key, "")
		harness.Must(t, err)
		putSecret(t, name, strings.ReplaceAll(strings.TrimSpace(string(pem.EncodeToMemory(block))), "\n", lineBreak))
		signer, err := ssh.NewSignerFromKey(key)
		harness.Must(t, err)
		return signer.PublicKey()
	}
	forge, site := newGitForge(t), internet.NewSite(t)
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})
	var during harness.Result
	look := sync.OnceFunc(func() {
		during, _ = daemon.Shell(t.Context(), sandbox, `sudo grep -rlsa 'PRIVATE[ ]KEY' /run /tmp /dev/shm ~ /proc/[0-9]*/environ /proc/[0-9]*/cmdline
			export SSH_AUTH_SOCK=$(echo /run/coppice/signer-*)
			ssh-add -L >/dev/shm/key.pub && echo listed
			echo text | ssh-keygen -Y sign -n git -f /dev/shm/key.pub >/dev/null 2>&1 || echo refused`)
	})
	known := forge.overSSH(t, site, look, store("deploy-ed25519", edwards, "\r\n"), store("deploy-rsa", classic, `\n`))
	store("deploy-stranger", stranger, "\n")
	repo := "git@" + site.Name + ":team/project.git"

	mustClone(t, sandbox, cloneOptions{"repo": repo, "deployKey": "Deploy-Ed25519", "knownHosts": known, "recurseSubmodules": true}, "/home/user/project", forge.main)
	if look(); during.Stdout != "listed\nrefused\n" {
		t.Errorf("during the clone: %s", during)
	}
	mustClone(t, sandbox, cloneOptions{"repo": "ssh://git@" + site.Name + "/project.git", "deployKey": "${e2b.secrets.deploy-rsa}", "path": "second"}, "/home/user/second", forge.main)
	awaitPrinted(t, sandbox, "cat project/part/part.txt; find /run/coppice -type s; find ~ -name known_hosts", "part\n")

	other := site.Name + " " + string(ssh.MarshalAuthorizedKey(store("deploy-stranger", stranger, "\n")))
	mustNotClone(t, sandbox, cloneOptions{"repo": repo, "path": "x", "deployKey": "deploy-rsa", "knownHosts": other}, 422, "Host key verification failed")
	mustNotClone(t, sandbox, cloneOptions{"repo": repo, "path": "x", "deployKey": "deploy-stranger"}, 422, "Permission denied (publickey)")
	mustNotClone(t, sandbox, cloneOptions{"repo": repo, "path": "x"}, 422, "Permission denied (publickey)")
	mustNotClone(t, sandbox, cloneOptions{"repo": repo, "deployKey": "deploy-missing"}, http.StatusBadRequest, "does not exist")
	mustNotClone(t, sandbox, cloneOptions{"repo": repo, "deployKey": "-----BEGIN OPENSSH PRIVATE KEY-----"}, http.StatusBadRequest, "not the key itself")
	mustNotClone(t, sandbox, cloneOptions{"repo": repo, "knownHosts": "SHA256:abc"}, http.StatusBadRequest, "knownHosts")
	locked, err := ssh.MarshalPrivateKeyWithPassphrase(edwards, "", []byte("word"))
	harness.Must(t, err)
	putSecret(t, "deploy-locked", string(pem.EncodeToMemory(locked)))
	mustNotClone(t, sandbox, cloneOptions{"repo": repo, "deployKey": "deploy-locked"}, http.StatusBadRequest, "passphrase")
}
