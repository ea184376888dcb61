package reconcilers

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/agentapi"
	"coppice.dev/coppice/internal/envd"
)

const (
	// tryPatience bounds one try. A command may take the probe's whole timeout, if that is longer.
	tryPatience         = 5 * time.Second
	maxProbeHeaderBytes = 64 << 10
	maxProbeOutputBytes = 1 << 20
)

// tryProbe makes one try through the agent. Its error is short, and fit for status.
func tryProbe(ctx context.Context, agent *instance, probe *v1.Probe, timeout time.Duration) error {
	patience := tryPatience
	if len(probe.Command) > 0 {
		patience = max(patience, timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var err error
	switch {
	case probe.TCP != nil:
		err = tryPort(ctx, agent, probe.TCP.Port, "")
	case probe.HTTP != nil:
		err = tryPort(ctx, agent, probe.HTTP.Port, cmp.Or(probe.HTTP.Path, "/"))
	case len(probe.Command) > 0:
		err = tryCommand(ctx, agent, probe.Command)
	default:
		err = errors.New("it names nothing to try")
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("a try did not end within %v", patience)
	}
	return errors.New(printableEnd(fmt.Appendf(nil, "%.400s", err), maxCommandErrorBytes))
}

// tryPort connects to a port, and then asks for the page, if there is one.
func tryPort(ctx context.Context, agent hostdriver.Instance, port int32, page string) error {
	line, err := dialAgent(ctx, agent, maxProbeHeaderBytes)
	if err != nil {
		return err
	}
	defer func() { _ = line.Close() }()
	response, err := line.get(fmt.Sprintf("http://agent%s?port=%d", agentapi.DialPath, port), http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}})
	switch {
	case err != nil:
		return err
	case response.StatusCode == http.StatusBadGateway:
		return fmt.Errorf("nothing listens on port %d", port)
	case response.StatusCode != http.StatusSwitchingProtocols:
		return fmt.Errorf("the agent answered with status %d", response.StatusCode)
	case page == "":
		return nil
	}
	response, err = line.get(fmt.Sprintf("http://localhost:%d%s", port, page), http.Header{"Connection": {"close"}, "Accept": {"*/*"}, "User-Agent": {"coppice-probe"}})
	if err != nil {
		return fmt.Errorf("port %d did not answer in plain HTTP with at most 64 KiB of headers: %.100s", port, err)
	}
	if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("port %d answered GET %.100s with status %d", port, page, response.StatusCode)
	}
	return nil
}

func tryCommand(ctx context.Context, agent *instance, argv []string) error {
	transport := &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxAgentHeaderBytes,
		// Run outlives ctx a little to kill the command, so its connections must too.
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialAgent(context.WithoutCancel(ctx), agent, 4*maxProbeOutputBytes)
		},
	}
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	var output probeOutput
	code, err := envd.Run(ctx, client, "http://agent", envd.Command{Path: argv[0], Args: argv[1:], Stdout: &output, Stderr: &output})
	if err == nil && code != 0 {
		return fmt.Errorf("its command exited with %d%s", code, lastWords(agent.credentials.hider().LastOutput(output.end)))
	}
	return err
}

// probeOutput keeps the end of a command's output, and ends a command that floods it.
type probeOutput struct {
	end   []byte
	bytes int
}

func (o *probeOutput) Write(data []byte) (int, error) {
	if o.bytes += len(data); o.bytes > maxProbeOutputBytes {
		return 0, errors.New("it wrote more than 1 MiB")
	}
	o.end = append(o.end, data...)
	o.end = slices.Clone(o.end[max(len(o.end)-agentapi.MaxCommandOutputBytes, 0):])
	return len(data), nil
}

// An agentLine is a connection that gives a bounded number of bytes, and ends with its context.
type agentLine struct {
	net.Conn
	replies *bufio.Reader
	detach  func() bool
}

func dialAgent(ctx context.Context, agent hostdriver.Instance, maxBytes int64) (*agentLine, error) {
	conn, err := agent.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return &agentLine{Conn: conn, replies: bufio.NewReader(io.LimitReader(conn, maxBytes)), detach: context.AfterFunc(ctx, func() { _ = conn.Close() })}, nil
}

func (l *agentLine) Read(buffer []byte) (int, error) { return l.replies.Read(buffer) }

func (l *agentLine) Close() error {
	l.detach()
	return l.Conn.Close()
}

// get returns once the reply's headers have come. Its body needs no closing.
func (l *agentLine) get(url string, header http.Header) (*http.Response, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	if err := request.Write(l); err != nil {
		return nil, err
	}
	for {
		response, err := http.ReadResponse(l.replies, request)
		if err != nil || response.StatusCode >= http.StatusOK || response.StatusCode == http.StatusSwitchingProtocols {
			return response, err
		}
	}
}
