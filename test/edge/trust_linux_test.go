package edge

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func injecting(site harness.Site, authorization string) v1.SandboxNetwork {
	return v1.SandboxNetwork{Inject: []v1.HeaderInjection{{Domain: site.Name, Headers: map[string]string{"Authorization": authorization}}}}
}

// credentialEcho answers with the Authorization header, and notes it under the first part of the path.
type credentialEcho struct{ seen sync.Map }

func (e *credentialEcho) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.seen.Store(strings.Split(r.URL.Path, "/")[1], r.Header.Get("Authorization"))
	_, _ = fmt.Fprintf(w, "%q", r.Header.Get("Authorization"))
}

func TestToolsTrustTheHostsCAWithNoSetUp(t *testing.T) {
	t.Parallel()
	putSecret(t, "trust-tools", "open sesame")
	site, echo := internet.NewSite(t), &credentialEcho{}
	site.ServeTLS(t, 443, echo)
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Network: injecting(site, "${e2b.secrets.trust-tools}")})
	python := `python3 -c 'import sys, urllib.request as u; u.urlopen(sys.argv[1])' $url`
	node := `node --use-bundled-ca -e 'require("https").get(process.argv[1], r => r.resume())' $url`
	for name, command := range map[string]string{
		"curl": "curl -sS $url", "python": python, "node": node, "git": "git ls-remote $url",
		"sudo-curl": "sudo curl -sS $url", "sudo-python": "sudo " + python, "sudo-node": "sudo " + node, "sudo-git": "sudo git ls-remote $url",
		"pip": "pip download --retries 0 -i $url none",
		"npm": "npm ping --fetch-retries 0 --no-update-notifier --registry $url",
		"apt": "sudo /usr/lib/apt/apt-helper download-file $url /tmp/got",
	} {
		// What the tool makes of the reply does not matter, since it sends no request unless it trusts the certificate.
		result, err := daemon.Shell(t.Context(), sandbox, "url=https://"+site.Name+"/"+name+"/; "+command)
		if seen, _ := echo.seen.Load(name); err != nil || seen != "open sesame" {
			t.Errorf("%s: the site saw %v: %v\n%s", name, seen, err, result)
		}
	}
	for i := range 3 {
		putSecret(t, "trust-tools", fmt.Sprint("round", i))
		wantPrinted(t, sandbox, "curl -sS https://"+site.Name, fmt.Sprintf(`"round%d"`, i))
	}
}

func TestTrustFollowsTheRulesKeepsOtherRootsAndStaysOffTheDisk(t *testing.T) {
	t.Parallel()
	opened, other := internet.NewSite(t), internet.NewSite(t)
	opened.ServeTLS(t, 443, &credentialEcho{})
	other.ServeTLS(t, 443, sayHello)
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Env: map[string]string{"NODE_EXTRA_CA_CERTS": "mine"}})
	const variables = `echo "$NODE_EXTRA_CA_CERTS $SSL_CERT_FILE $(sudo printenv SSL_CERT_FILE 2>&1)"`
	wantPrinted(t, sandbox, variables, "mine  \n")

	route := "/sandboxes/" + sandbox.Status.SandboxID + "/network"
	daemon.MustCall(t, "PUT", route, fmt.Sprintf(`{"rules":{%q:[{"transform":{"headers":{"Authorization":"late"}}}]}}`, opened.Name), 204)
	wantPrinted(t, sandbox, variables, "mine /run/coppice/ca-bundle.pem /run/coppice/ca-bundle.pem\n")
	wantPrinted(t, sandbox, "curl -sS https://"+opened.Name, `"late"`)
	wantPrinted(t, sandbox, `cat /run/coppice/ca.pem /etc/ssl/certs/ca-certificates.crt | cmp - $SSL_CERT_FILE &&
		! sudo grep -rlF "$(tail -n 3 /run/coppice/ca.pem | head -n 1)" /etc /usr/local/share /home`, "")

	daemon.MustShell(t, sandbox, "echo '"+string(internet.Authority.PEM())+"' | sudo tee -a /etc/ssl/certs/ca-certificates.crt")
	wantPrinted(t, sandbox, "curl -sS https://"+other.Name, "hello")

	daemon.MustCall(t, "PUT", route, `{}`, 204)
	wantPrinted(t, sandbox, variables, "mine  \n")
}

func TestANetworkPolicyThatOpensHTTPSReachesARunningSandboxsTrust(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	site.ServeTLS(t, 443, sayHello)
	sandbox := &v1.Sandbox{}
	sandbox.Labels = map[string]string{"trust": "by-policy"}
	daemon.Create(t, sandbox)
	daemon.AwaitReady(t, sandbox)
	policy := &v1.NetworkPolicy{}
	policy.Spec.Selector.MatchLabels = sandbox.Labels
	policy.Spec.Egress.HTTP = []v1.HTTPRule{{Domain: site.Name, Allow: []v1.HTTPMatch{{Methods: []string{"GET"}}}}}
	daemon.Create(t, policy)
	daemon.AwaitReady(t, policy)
	wantPrinted(t, sandbox, "curl -sS https://"+site.Name, "hello")
}

func TestACloneUsesAnInjectedCredentialAndObeysTheNetworkRules(t *testing.T) {
	t.Parallel()
	basic := base64.StdEncoding.EncodeToString([]byte("x-access-token:injected"))
	putSecret(t, "clone-injected", basic)
	forge, site := newGitForge(t), internet.NewSite(t)
	site.ServeTLS(t, 443, forge.overHTTP(t, "Basic "+basic))
	repo := "https://" + site.Name + "/project.git"
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{Network: injecting(site, "Basic ${e2b.secrets.clone-injected}")})
	mustClone(t, sandbox, cloneOptions{"repo": repo, "recurseSubmodules": true}, "/home/user/project", forge.main)

	daemon.MustCall(t, "PUT", "/sandboxes/"+sandbox.Status.SandboxID+"/network", `{"allow_internet_access":false}`, 204)
	mustNotClone(t, sandbox, cloneOptions{"repo": repo, "path": "again"}, 422, "unable to access")
}
