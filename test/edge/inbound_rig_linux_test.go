package edge

import (
	"cmp"
	"context"
	"crypto/tls"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

//go:embed testdata/inbound_servers.mjs
var inboundServers string

const trafficTokenHeader = "E2B-Traffic-Access-Token"

var inboundServerEnv = sync.OnceValue(func() map[string]string {
	certificate, key, err := cert.GenerateSelfSignedCertKey("unrelated.test", nil, nil)
	if err != nil {
		panic(err)
	}
	return map[string]string{"SERVER_CERT": string(certificate), "SERVER_KEY": string(key), "SERVERS": inboundServers}
})

// inbound is a sandbox that runs testdata/inbound_servers.mjs, and the way to its ports.
type inbound struct {
	*testing.T
	daemon *harness.Daemon
	object *v1.Sandbox
	id     string
	// token is the traffic token, if it has one.
	token string
}

func newInbound(t *testing.T, d *harness.Daemon, spec v1.SandboxSpec) inbound {
	t.Helper()
	spec.Env, spec.Command = inboundServerEnv(), []string{"sh", "-c", `exec node --input-type=module -e "$SERVERS"`}
	in := inbound{T: t, daemon: d, object: d.NewSandbox(t, spec)}
	in.id = in.object.Status.SandboxID
	in.token = in.api(http.StatusOK, "GET /sandboxes/"+in.id, "").field("trafficAccessToken")
	in.awaitServers()
	return in
}

func (in inbound) awaitServers() {
	in.Helper()
	harness.Eventually(in, func() error {
		if got := in.visit(in.host(8006), "GET /", "", trafficTokenHeader, in.token); got.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", got.Status, got.body)
		}
		return nil
	})
}

func (in inbound) ok(err error) {
	in.Helper()
	if err != nil {
		in.Fatal(err)
	}
}

func (in inbound) host(port int) string {
	return fmt.Sprintf("%d-%s.%s", port, in.id, in.daemon.Getenv("E2B_DOMAIN"))
}

func (in inbound) address() string {
	_, address, _ := strings.Cut(in.daemon.URL, "://")
	return address
}

// open takes a route such as "GET /", and headers as name, value, name, value.
func (in inbound) open(host, route string, body io.Reader, headers ...string) *http.Response {
	in.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(in.Context(), method, in.daemon.URL+path, body)
	in.ok(err)
	request.Host = cmp.Or(host, request.Host)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := in.daemon.HTTP.Do(request)
	in.ok(err)
	in.Cleanup(func() { _ = response.Body.Close() })
	return response
}

type inboundReply struct {
	*http.Response
	body string
}

func (r inboundReply) field(name string) string {
	var fields map[string]any
	_ = json.Unmarshal([]byte(r.body), &fields)
	text, _ := fields[name].(string)
	return text
}

func (in inbound) visit(host, route, body string, headers ...string) inboundReply {
	in.Helper()
	response := in.open(host, route, strings.NewReader(body), headers...)
	content, err := io.ReadAll(response.Body)
	in.ok(err)
	return inboundReply{response, string(content)}
}

func (in inbound) want(got inboundReply, code int, mentions ...string) inboundReply {
	in.Helper()
	if got.StatusCode != code {
		in.Fatalf("%s gave %s, want %d: %s", got.Request.Host, got.Status, code, got.body)
	}
	for _, mention := range mentions {
		if !strings.Contains(got.body, mention) {
			in.Errorf("%s does not mention %s", got.body, mention)
		}
	}
	return got
}

func (in inbound) api(code int, route, body string) inboundReply {
	in.Helper()
	return in.want(in.visit("", route, body, "X-API-Key", in.daemon.APIKey, "Content-Type", "application/json"), code)
}

func (in inbound) preview(query string) string {
	in.Helper()
	return in.api(http.StatusOK, "GET /sandboxes/"+in.id+"/preview-url?"+query, "").field("host")
}

func (in inbound) patch(spec string) {
	in.Helper()
	in.ok(in.daemon.Client.Patch(in.Context(), in.object, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))))
}

func (in inbound) pause(memory bool) {
	in.Helper()
	in.patch(fmt.Sprintf(`{"paused":true,"pause":{"untilTraffic":true,"memory":%t}}`, memory))
	harness.Eventually(in, func() error {
		if !in.isPaused() || in.object.Status.ObservedGeneration != in.object.Generation || in.object.Status.Phase != v1.SandboxPaused {
			return errors.New("it has not paused")
		}
		return nil
	})
}

func (in inbound) isPaused() bool {
	in.Helper()
	in.ok(in.daemon.Refresh(in.Context(), in.object))
	return in.object.Spec.Paused && in.api(http.StatusOK, "GET /sandboxes/"+in.id, "").field("state") == "paused"
}

// firstEvent reads what a stream has sent, and leaves it open.
func (in inbound) firstEvent(response *http.Response) {
	in.Helper()
	event := make([]byte, len("data: first\n\n"))
	if _, err := io.ReadFull(response.Body, event); err != nil || string(event) != "data: first\n\n" {
		in.Fatalf("got %q, %v", event, err)
	}
}

// dialGRPC connects to address as if host led there. trust is nil for no TLS.
func (in inbound) dialGRPC(address, host string, trust *tls.Config) *grpc.ClientConn {
	in.Helper()
	security := insecure.NewCredentials()
	if trust != nil {
		security = credentials.NewTLS(trust)
	}
	conn, err := grpc.NewClient("passthrough:///"+host, grpc.WithTransportCredentials(security), grpc.WithAuthority(host),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}))
	in.ok(err)
	in.Cleanup(func() { _ = conn.Close() })
	return conn
}

// chat waits for each answer before it sends more, and then looks at the trailers and at a call that has only those.
func (in inbound) chat(conn *grpc.ClientConn, headers ...string) {
	in.Helper()
	ctx := metadata.AppendToOutgoingContext(in.Context(), headers...)
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test.Echo/Chat")
	in.ok(err)
	var answer wrapperspb.StringValue
	for _, text := range []string{"one", strings.Repeat("two", 1<<18), "three"} {
		_ = stream.SendMsg(wrapperspb.String(text)) // RecvMsg reports why.
		in.ok(stream.RecvMsg(&answer))
		if answer.Value != text {
			in.Fatalf("got %.20q", answer.Value)
		}
	}
	in.ok(stream.CloseSend())
	if err := stream.RecvMsg(&answer); !errors.Is(err, io.EOF) || fmt.Sprint(stream.Trailer()["saw-token"]) != "[false]" {
		in.Errorf("it ended with %v and %v", err, stream.Trailer())
	}
	// The server ends this one while the client could still send.
	stream, err = conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test.Echo/Once")
	in.ok(err)
	in.ok(errors.Join(stream.SendMsg(&answer), stream.RecvMsg(&answer)))
	if err := stream.RecvMsg(&answer); status.Code(err) != codes.Aborted {
		in.Errorf("it ended with %v", err)
	}
	for range 20 {
		in.wantGRPC(conn, codes.NotFound, "no such thing", headers...)
	}
}

func (in inbound) wantGRPC(conn *grpc.ClientConn, code codes.Code, mention string, headers ...string) {
	in.Helper()
	err := conn.Invoke(metadata.AppendToOutgoingContext(in.Context(), headers...), "/test.Echo/Other", wrapperspb.String(""), new(wrapperspb.StringValue))
	if status.Code(err) != code || !strings.Contains(err.Error(), mention) {
		in.Fatalf("got %v, want %s with %q", err, code, mention)
	}
}
