package egress

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/test/harness"
)

func injecting(domain, value string) netpolicy.Injection {
	return netpolicy.Injection{Domain: netpolicy.Domain(domain), Headers: map[string]string{"X-Api-Key": value}}
}

func denyingAdmin(domain string) []netpolicy.HTTPRule {
	return []netpolicy.HTTPRule{{Name: "http[0]", Domain: netpolicy.Domain(domain), Deny: []netpolicy.HTTPMatch{{PathPrefix: "/admin"}}}}
}

func TestEveryRequestOfAPlainConnectionIsJudged(t *testing.T) {
	t.Parallel()
	site, other := newSite(t, mirror), newSite(t, mirror)
	r := newRig(t, netpolicy.Policy{Own: onlyDomains(site.Name)})
	conn := r.dial(site.IPv4, 80)
	for _, c := range [][2]string{
		{"GET /a?b=%zz;c HTTP/1.1\r\nHost: SITE.:80\r\nX-Forwarded-For: me", "/a?b=%zz;c map[X-Forwarded-For:[me]]"},
		{"GET / HTTP/1.1\r\nHost: OTHER", "403"},
		{"GET http://OTHER/ HTTP/1.1\r\nHost: SITE", "403"},
		{"GET http://SITE/ HTTP/1.1\r\nHost: OTHER", "GET " + site.Name + " / map[]"},
		{"GET / HTTP/1.1\r\nHost: SITE:80.OTHER", "400"},
		{"CONNECT OTHER:80 HTTP/1.1\r\nHost: SITE", "403"},
		{"CONNECT SITE:80 HTTP/1.1\r\nHost: SITE", "403"},
		{"GET / HTTP/1.1\r\nHost: SITE\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA", " / map[]"},
		{"GET / HTTP/1.1\r\nHost: SITE\r\nConnection: Upgrade\r\nUpgrade: websocket", "200"},
		{"GET / HTTP/1.1\r\nHost: OTHER", "403"},
		{"GET / HTTP/1.1\r\nHost: SITE\r\nHost: OTHER", "400"},
	} {
		expect(t, say(conn, strings.NewReplacer("SITE", site.Name, "OTHER", other.Name).Replace(c[0])+"\r\n\r\n"), c[1])
	}
	expect(t, fetch(r.client(site.IPv4, true), "GET", "http://"+other.Name), "403")

	halfClosed := r.dial(site.IPv4, 80)
	_, _ = io.WriteString(halfClosed, "GET / HTTP/1.0\r\nHost: "+site.Name+"\r\n\r\n")
	harness.Must(t, halfClosed.CloseWrite())
	expect(t, say(halfClosed, ""), "200")
}

func TestConnectReachesAProxyThatIsAllowedByAddress(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	serveRaw(listenAt(t, site.IPv4, 3128), func(conn net.Conn) {
		reader := bufio.NewReader(conn)
		if request, err := http.ReadRequest(reader); err == nil && request.RequestURI == "good.example:443" {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		} else if err == nil {
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 405 No\r\nContent-Length: %d\r\n\r\n%s", len(request.RequestURI), request.RequestURI)
		}
		_, _ = io.Copy(conn, reader)
	})
	r := newRig(t, denyingDomain("bad.example"))
	connect := func(target string) net.Conn {
		conn := r.dial(site.IPv4, 3128)
		_, _ = io.WriteString(conn, "CONNECT "+target+" HTTP/1.1\r\nHost: "+target+"\r\n\r\nearly")
		return conn
	}
	conn := connect("good.example:443")
	expectRead(t, conn, "HTTP/1.1 200 OK\r\n\r\nearly")
	expectEcho(t, conn, "late")
	expect(t, say(connect("bad.example:443"), ""), "403")
	if declined, _ := io.ReadAll(connect("other.example:443")); !strings.HasSuffix(string(declined), "\r\n\r\nother.example:443") {
		t.Errorf("got %q", declined)
	}
	expect(t, say(r.dial(site.IPv4, 3128), "GET http://good.example/a HTTP/1.1\r\nHost: good.example\r\n\r\n"), "405 http://good.example/a")
}

func TestHTTPRulesHoldUnderAFalseNameOrNone(t *testing.T) {
	t.Parallel()
	site, other := newSite(t, mirror), newSite(t, mirror)
	policy := netpolicy.Policy{HTTP: denyingAdmin(site.Name)}
	r := newRig(t, policy)
	for _, url := range []string{"http://" + site.Name, "https://" + site.Name} {
		expect(t, fetch(r.client(site.IPv4, false), "GET", url+"/v1"), "200")
		expect(t, fetch(r.client(site.IPv4, false), "GET", url+"/admin/x?key=value"), "403", "http[0].deny[0]")
	}
	r.expectDenial("GET /admin/x http[0].deny[0]")
	expect(t, fetch(r.client(site.IPv4, true), "GET", "https://"+site.Name+"/admin"), "403")
	expect(t, fetch(r.client(site.IPv4, false), "GET", "https://"+site.Name+"/admin", "Host", other.Name), "403", "TLS name")
	expect(t, fetch(r.client(site.IPv4, false), "GET", "http://"+site.IPv4.String()+"/admin"), "403")
	expect(t, fetch(r.client(other.IPv4, false), "GET", "http://"+other.IPv4.String()+"/admin"), "200")
	for _, scheme := range []string{"http://", "https://"} {
		expect(t, fetch(r.client(site.IPv4, false), "GET", scheme+other.Name+"/admin"), "200 "+other.IPv4.String())
	}
	nameless := func(address netip.Addr) error {
		return tls.Client(r.dial(address, 443), &tls.Config{InsecureSkipVerify: true}).Handshake()
	}
	if nameless(site.IPv4) == nil || nameless(other.IPv4) == nil {
		t.Error("TLS without a name passed")
	}
	policy.Shared.Rules = []netpolicy.Rule{addressRule("", true, site.IPv4), addressRule("", true, other.IPv4)}
	if r.change(&policy); nameless(site.IPv4) == nil || nameless(other.IPv4) != nil {
		t.Error("TLS without a name must pass to a listed address, unless a ruled domain is there")
	}
}

func TestNoRequestIsSmuggledInsideAnother(t *testing.T) {
	t.Parallel()
	site := newSite(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			t.Errorf("the server was asked for %s", r.URL)
		}
	}))
	r := newRig(t, netpolicy.Policy{HTTP: denyingAdmin(site.Name)})
	inner := "0\r\n\r\nGET /admin HTTP/1.1\r\nHost: " + site.Name + "\r\n\r\n"
	length := fmt.Sprint("Content-Length: ", len(inner))
	for _, framing := range []string{
		length + "\r\nTransfer-Encoding: chunked", length + "\r\nTransfer-Encoding: xchunked", length + "\r\nTransfer-Encoding : chunked",
		length + "\r\nContent-Length: 5", length + "\r\nConnection: Content-Length", "Content-Length: 5\r\nConnection: upgrade\r\nUpgrade: websocket",
	} {
		conn := r.dial(site.IPv4, 80)
		_, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: "+site.Name+"\r\n"+framing+"\r\n\r\n"+inner)
		_ = conn.CloseWrite()
		replies, _ := io.ReadAll(conn)
		expect(t, string(replies), "HTTP/1.1 ")
	}
}

func TestACredentialGoesOnlyToItsVerifiedHost(t *testing.T) {
	t.Parallel()
	site, other := newSite(t, mirror), newSite(t, mirror)
	r := newRig(t, netpolicy.Policy{Inject: []netpolicy.Injection{
		injecting("*."+site.Name, "wide"), injecting(site.Name, "Bearer ${e2b.secrets.KEY}"), injecting("exact."+site.Name, "exact"),
	}})
	for _, http2 := range []bool{false, true} {
		client := r.client(site.IPv4, http2)
		for _, value := range []string{"s3cret-1", "s3cret-2"} {
			r.secrets.Store("key", value+"\n")
			got := fetch(client, "GET", "https://"+site.Name, "X-Api-Key", "mine", "x_api_key", "mine")
			if expect(t, got, "X-Api-Key:[Bearer "+value+"]"); strings.Contains(got, "mine") {
				t.Errorf("got %s", got)
			}
		}
	}
	client := r.client(site.IPv4, false)
	expect(t, fetch(client, "GET", "https://"+site.Name, "Connection", "X-Api-Key"), "s3cret")
	expect(t, fetch(client, "GET", "https://exact."+site.Name), "[exact]")
	expect(t, fetch(client, "GET", "https://a."+site.Name), "[wide]")

	var replies string
	check := func(got string, parts ...string) {
		t.Helper()
		expect(t, got, parts...)
		replies += got
	}
	check(fetch(client, "GET", "http://"+site.Name), "200")
	check(fetch(client, "TRACE", "https://"+site.Name), "403")
	check(fetch(client, "POST", "https://"+site.Name, "X-HTTP-Method-Override", "trace"), "403")
	check(fetch(client, "GET", "https://"+site.Name, "Host", other.Name), "403")
	check(fetch(r.client(other.IPv4, false), "GET", "https://"+site.Name), "502", "certificate")
	check(fetch(r.client(other.IPv4, false), "GET", "https://"+other.Name, "Host", site.Name), "200")
	certificate := must(internet.Authority.Issue(time.Hour, site.Name))
	serveRaw(tls.NewListener(listenAt(t, site.IPv4, 8443), &tls.Config{Certificates: []tls.Certificate{*certificate}}), func(conn net.Conn) {
		if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = fmt.Fprintln(conn, request.Header.Get("X-Api-Key"))
		}
	})
	check(fetch(client, "GET", "https://"+site.Name+":8443"), "502")
	r.secrets.Store("key", "s3cret\r\nX: y")
	check(fetch(client, "GET", "https://"+site.Name), "502", "line break")
	r.secrets.Delete("key")
	check(fetch(client, "GET", "https://"+site.Name), "502", `no secret "key"`)
	if strings.Contains(replies+r.denied(), "s3cret") {
		t.Errorf("the credential is in %s or %s", replies, r.denied())
	}

	unopened := tls.Client(r.dial(other.IPv4, 443), r.trust(other.Name))
	harness.Must(t, unopened.Handshake())
	expect(t, unopened.ConnectionState().PeerCertificates[0].Issuer.CommonName, "Test internet")
}

// duplex echoes a body as it comes, and ends with a trailer.
var duplex = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	if r.Header.Get("Upgrade") != "" {
		conn, _, _ := control.Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		echo(conn)
		_ = conn.Close()
		return
	}
	_ = control.EnableFullDuplex()
	for buffer := make([]byte, 32<<10); control.Flush() == nil; {
		count, err := r.Body.Read(buffer)
		if _, _ = w.Write(buffer[:count]); err != nil {
			break
		}
	}
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0 "+r.Proto)
})

func TestBodiesStreamBothWaysAndKeepTheirTrailers(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	site.ServeTLS(t, 443, duplex)
	plain := &http.Server{Handler: duplex, Protocols: new(http.Protocols)}
	plain.Protocols.SetHTTP1(true)
	plain.Protocols.SetUnencryptedHTTP2(true)
	listener := listenAt(t, site.IPv4, 80)
	go func() { _ = plain.Serve(listener) }()
	r := newRig(t, netpolicy.Policy{HTTP: denyingAdmin(site.Name)})
	for _, scheme := range []string{"http://", "https://"} {
		for _, http2 := range []bool{false, true} {
			body, sending := io.Pipe()
			reply := must(r.client(site.IPv4, http2).Post(scheme+site.Name, "application/grpc", body))
			expectEcho(t, struct {
				io.Reader
				io.Writer
			}{reply.Body, sending}, "first")
			go func() {
				_, _ = sending.Write(make([]byte, 4<<20))
				_ = sending.Close()
			}()
			if count, err := io.Copy(io.Discard, reply.Body); err != nil || count != 4<<20 || reply.Trailer.Get("Grpc-Status") != "0 "+reply.Proto {
				t.Errorf("%s %s: %d bytes, %v and %v", scheme, reply.Proto, count, err, reply.Trailer)
			}
		}
	}
}

func TestAWebSocketLastsOnlyAsLongAsItsRules(t *testing.T) {
	t.Parallel()
	site := newSite(t, duplex)
	policy := netpolicy.Policy{Inject: []netpolicy.Injection{injecting(site.Name, "one")}}
	r := newRig(t, policy)
	conn := tls.Client(r.dial(site.IPv4, 443), r.trust(site.Name))
	expect(t, say(conn, "GET / HTTP/1.1\r\nHost: "+site.Name+"\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"), "101")
	same := policy
	r.change(&same)
	expectEcho(t, conn, "frame")
	r.change(&netpolicy.Policy{Inject: []netpolicy.Injection{injecting(site.Name, "two")}})
	expectCut(t, conn)
}

func TestAPooledConnectionServesOneSandboxAndEndsWithItsRules(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	var accepted atomic.Int32
	server := &http.Server{Handler: mirror, ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			accepted.Add(1)
		}
	}}
	listener := listenAt(t, site.IPv4, 80)
	go func() { _ = server.Serve(listener) }()
	internet.Name(site.Name, site.IPv4)
	r := newRig(t, netpolicy.Policy{Own: onlyDomains(site.Name)})
	for _, r.from = range []netip.Addr{firstSandbox, firstSandbox, secondSandbox, secondSandbox} {
		expect(t, fetch(r.client(site.IPv6, false), "GET", "http://"+site.Name), "200")
	}
	if accepted.Load() != 2 {
		t.Errorf("the server had %d connections", accepted.Load())
	}
	r.change(&netpolicy.Policy{Own: onlyDomains(site.Name), Shared: netpolicy.Layer{Rules: []netpolicy.Rule{addressRule("a denied CIDR", false, site.IPv4)}}})
	expect(t, fetch(r.client(site.IPv6, false), "GET", "http://"+site.Name), "403", "a denied CIDR")
}

func TestACredentialURLServesOneSandboxOneUpstreamAndAWhile(t *testing.T) {
	t.Parallel()
	site, other := newSite(t, mirror), newSite(t, mirror)
	site.ServeTLS(t, 8443, http.RedirectHandler("https://"+site.Name+":8443/next?a=b", http.StatusFound))
	r := newRig(t, netpolicy.Policy{Own: onlyDomains(site.Name), HTTP: denyingAdmin(site.Name), Inject: []netpolicy.Injection{injecting(site.Name, "credential")}})
	mint := func(upstream string, life time.Duration) string {
		return must(r.CredentialURL(firstSandbox.String(), upstream, time.Now().Add(life)))
	}
	client, url := r.client(testNameserver, false), mint(site.Name, time.Hour)
	expect(t, fetch(client, "GET", url+"/a%2Fb?c=d", "Host", other.Name), "200 "+site.IPv4.String()+":443", site.Name+" /a%2Fb?c=d", "[credential]")
	expect(t, fetch(client, "GET", mint(" https://"+strings.ToUpper(site.Name)+"/v1/ ", time.Hour)+"/models"), " /v1/models ")
	expect(t, fetch(client, "GET", url+"/admin"), "403", "http[0].deny[0]")
	expect(t, fetch(client, "TRACE", url), "403")
	expect(t, fetch(client, "GET", url[:len(url)-4]+"AAAA"), "403", "token")
	expect(t, fetch(client, "GET", mint(site.Name, -time.Minute)), "403", "expired")
	expect(t, fetch(client, "GET", mint(other.Name, time.Hour)), "403", "the default")
	redirecting := mint(site.Name+":8443", time.Hour)
	if location := must(must(client.Head(redirecting)).Location()).String(); location != redirecting+"/next?a=b" {
		t.Errorf("redirected to %s", location)
	}
	r.from = secondSandbox
	expect(t, fetch(r.client(testNameserver, false), "GET", url), "403", "token")
	if strings.Contains(r.denied(), url[len(url)-20:]) {
		t.Errorf("the token is in %s", r.denied())
	}
	for _, upstream := range []string{"", "http://a.example", "*.example", "192.0.2.1", "a.example:0", "https://me@a.example", "a.example?b"} {
		if url, err := r.CredentialURL("uid", upstream, time.Now()); err == nil {
			t.Errorf("%q gave %s", upstream, url)
		}
	}
}

func TestAReplyThatComesBeforeTheBodysEndIsNotLost(t *testing.T) {
	t.Parallel()
	site := newSite(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/whole" {
			count, _ := io.Copy(io.Discard, r.Body)
			_, _ = fmt.Fprint(w, count)
			return
		}
		w.WriteHeader(http.StatusRequestEntityTooLarge)
	}))
	client := newRig(t, netpolicy.Policy{HTTP: denyingAdmin(site.Name)}).client(site.IPv4, false)
	for range 5 {
		for _, size := range []int{10, 100 << 10, 2 << 20} {
			for target, want := range map[string]string{"/whole": fmt.Sprint("200 ", size), "/early": "413", "/admin": "403", ":1/": "502"} {
				request := must(http.NewRequest("POST", "http://"+site.Name+target, strings.NewReader(strings.Repeat("x", size))))
				request.Header.Set("Expect", "100-continue")
				expect(t, describe(client.Do(request)), want)
			}
		}
	}
}

func TestEveryFramingOfAReplyArrivesWholeOrIsCut(t *testing.T) {
	t.Parallel()
	site := internet.NewSite(t)
	replies := map[string]string{
		"/sized": "200 OK\r\nContent-Length: 4\r\n\r\nbody", "/chunked": "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n",
		"/closed": "200\r\n\r\nbody", "/hinted": "103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nConnection: Content-Length\r\nContent-Length: 4\r\n\r\nbody",
		"/empty": "204 No Content\r\n\r\n", "/same": "304 Not Modified\r\nContent-Length: 4\r\n\r\n", "/head": "200 OK\r\nContent-Length: 4\r\n\r\n",
		"/switched": "101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n", "/broken": "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n",
	}
	serveRaw(listenAt(t, site.IPv4, 80), func(conn net.Conn) {
		if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 "+strings.Replace(replies[request.URL.Path], "\r\n", "\r\nConnection: close\r\n", 1))
		}
	})
	r := newRig(t, netpolicy.Policy{HTTP: denyingAdmin(site.Name)})
	ask := func(line string) string { return line + "\r\nHost: " + site.Name + "\r\n\r\n" }
	cases := [][2]string{
		{"GET /sized", "200 body"}, {"GET /chunked", "200 body"}, {"GET /closed", "200 body"}, {"GET /empty", "204 "}, {"GET /same", "304 "},
		{"HEAD /head", "200 "}, {"HEAD /admin", "403 "}, {"GET /switched", "502 Coppice"}, {"GET /hinted", "200 body"},
	}
	pipelined := r.dial(site.IPv4, 80)
	for _, c := range cases {
		_, _ = io.WriteString(pipelined, "\r\n"+ask(c[0]+" HTTP/1.1"))
	}
	reader := bufio.NewReader(pipelined)
	for _, c := range cases {
		expect(t, describe(http.ReadResponse(reader, &http.Request{Method: strings.Fields(c[0])[0]})), c[1])
	}
	expect(t, say(r.dial(site.IPv4, 80), ask("GET /chunked HTTP/1.0")), "200 body")
	expect(t, say(r.dial(site.IPv4, 80), ask("GET /sized HTTP/1.1\r\nX: "+strings.Repeat("x", 2*maxHeaderBytes))), "431")
	broken := r.dial(site.IPv4, 80)
	_, _ = io.WriteString(broken, ask("GET /broken HTTP/1.1"))
	if got, err := io.ReadAll(broken); err == nil {
		t.Errorf("a reply that broke off came as %q", got)
	}
}

func TestASlowReplyLeavesItsConnectionFitForTheNextRequest(t *testing.T) {
	t.Parallel()
	site := newSite(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			time.Sleep(watchDelay + patience)
		}
		mirror(w, r)
	}))
	r := newRig(t, netpolicy.Policy{HTTP: denyingAdmin(site.Name)})
	conn := tls.Client(r.dial(site.IPv4, 443), r.trust(site.Name))
	for _, target := range []string{"/slow", "/next"} {
		expect(t, say(conn, "POST "+target+" HTTP/1.1\r\nHost: "+site.Name+"\r\nContent-Length: 2\r\n\r\nhi"), "200", target)
	}
}

func TestRequestsPastTheLimitAreRefusedAndFreedWhenTheirClientsGo(t *testing.T) {
	t.Parallel()
	site := newSite(t, duplex)
	r := newRig(t, netpolicy.Policy{HTTP: denyingAdmin(site.Name)}, func(e *Edge) { e.limits.requests = newQuota("requests", 1, 8) })
	conn := r.dial(site.IPv4, 80)
	_, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: "+site.Name+"\r\nTransfer-Encoding: chunked\r\n\r\n")
	expectRead(t, conn, "HTTP/1.1 200")
	expect(t, fetch(r.client(site.IPv4, false), "GET", "http://"+site.Name), "429", "may have 1 requests")
	reset(conn)
	harness.Must(t, poll(func() error {
		if got := fetch(r.client(site.IPv4, false), "GET", "http://"+site.Name); got != "200 " {
			return errors.New(got)
		}
		return nil
	}))
}

func TestAnUnfinishedHeadIsRefusedAndAnIdleConnectionIsNot(t *testing.T) {
	t.Parallel()
	site := newSite(t, mirror)
	r := newRig(t, netpolicy.Policy{Own: onlyDomains(site.Name)}, func(e *Edge) { e.limits.head = time.Second })
	// This one takes more than one read.
	long := "GET / HTTP/1.1\r\nHost: " + site.Name + "\r\nX: " + strings.Repeat("x", 8<<10) + "\r\n\r\n"
	idle := r.dial(site.IPv4, 80)
	expect(t, say(idle, long), "200")
	expect(t, say(r.dial(site.IPv4, 80), "GET / HTTP/1.1\r\nHost: a"), "408")
	expect(t, say(idle, long), "200")
}

func TestAnEscapedSlashStaysBesideACharacterThatWasNotEscaped(t *testing.T) {
	t.Parallel()
	site := newSite(t, mirror)
	r := newRig(t, netpolicy.Policy{Own: onlyDomains(site.Name)})
	expect(t, say(r.dial(site.IPv4, 80), "GET /a%2Fb/c|d%3b(é) HTTP/1.1\r\nHost: "+site.Name+"\r\n\r\n"), " /a%2Fb/c%7Cd%3b")
}

func TestOnlyAFewHTTP2RequestsGetALargeWindow(t *testing.T) {
	t.Parallel()
	site, windows := internet.NewSite(t), make(chan uint32, 2)
	serveRaw(listenAt(t, site.IPv4, 80), func(conn net.Conn) {
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		frame, _ := http2.NewFramer(conn, conn).ReadFrame()
		if settings, ok := frame.(*http2.SettingsFrame); ok {
			window, _ := settings.Value(http2.SettingInitialWindowSize)
			windows <- window
		}
		_, _ = io.Copy(io.Discard, conn)
	})
	r := newRig(t, netpolicy.Policy{Own: onlyDomains(site.Name)}, func(e *Edge) { e.limits.wideStreams = newQuota("", 1, 8) })
	client := r.client(site.IPv4, true)
	for _, want := range []uint32{wideWindow, narrowWindow} {
		go func() {
			_ = describe(client.Do(must(http.NewRequestWithContext(t.Context(), "GET", "http://"+site.Name, nil))))
		}()
		select {
		case got := <-windows:
			if got != want {
				t.Errorf("the window is %d, want %d", got, want)
			}
		case <-time.After(testPatience):
			t.Fatal("no connection came")
		}
	}
}

// A gRPC server ends a call in this way.
func TestAnHTTP2ReplyEndsWhileItsRequestIsStillOpen(t *testing.T) {
	t.Parallel()
	site := newSite(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyN(w, r.Body, 5)
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	}))
	client := newRig(t, netpolicy.Policy{HTTP: denyingAdmin(site.Name)}).client(site.IPv4, true)
	body, sending := io.Pipe()
	defer time.AfterFunc(testPatience, func() { t.Error("the reply has not ended"); _ = sending.Close() }).Stop()
	go func() { _, _ = io.WriteString(sending, "first") }()
	reply := must(client.Post("https://"+site.Name, "application/grpc", body))
	if got, err := io.ReadAll(reply.Body); string(got) != "first" || err != nil || reply.Trailer.Get("Grpc-Status") != "0" {
		t.Errorf("got %q, %v and %v", got, err, reply.Trailer)
	}
	_ = sending.Close()
}
