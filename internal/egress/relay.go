package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"

	"golang.org/x/net/proxy"

	"coppice.dev/coppice/internal/netpolicy"
)

// dialThroughRelay gives the SOCKS5 server an address and never a name, so that it connects to what was judged.
// It also returns the flow to that server.
func (e *Edge) dialThroughRelay(ctx context.Context, subject Subject, flow netpolicy.Flow) (u *upstream, toRelay netpolicy.Flow, err error) {
	relay := subject.Policy.Relay
	servers, err := e.relayServers(ctx, subject.Policy)
	if err == nil {
		err = tryEach(ctx, servers, func(ctx context.Context, server netpolicy.Flow) error {
			socket, err := dialTCP(ctx, server.To)
			u, toRelay = &upstream{Conn: socket, socket: socket}, server
			return err
		})
	}
	if err == nil {
		if u.Conn, err = e.greetRelay(ctx, subject, u.socket, flow.To); err != nil {
			reset(u.socket)
		}
	}
	if err != nil {
		return nil, toRelay, relayFailure(relay, flow, err)
	}
	return u, toRelay, nil
}

// relayFailure is reported as a denial, since a reset would not tell the sandbox's owner what to repair.
func relayFailure(relay *netpolicy.Relay, flow netpolicy.Flow, err error) *refusal {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refuse(flow, fmt.Sprintf("spec.network.egressProxy %s is refused: %s", relay.Address, refused.Rule))
	}
	return &refusal{Denial{Flow: flow, Rule: fmt.Sprintf("spec.network.egressProxy %s failed: %v", relay.Address, rootCause(err))}, http.StatusBadGateway}
}

func (e *Edge) relayServers(ctx context.Context, policy *netpolicy.Policy) ([]netpolicy.Flow, error) {
	host, portText, _ := net.SplitHostPort(policy.Relay.Address)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, errors.New("its address must be a host and a port")
	}
	flow := netpolicy.Flow{Protocol: netpolicy.TCP, To: netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(port))}
	if address, err := netip.ParseAddr(host); err == nil {
		return allowedAmong([]netip.Addr{address.Unmap()}, flow, policy.DecideShared)
	}
	if flow.Name, err = netpolicy.ParseName(host); err != nil {
		return nil, fmt.Errorf("its host %w", err)
	}
	addresses, err := e.answers.resolve(ctx, nil, flow.Name, 0)
	if err != nil {
		return nil, err
	}
	return allowedAmong(addresses, flow, policy.DecideShared)
}

func (e *Edge) greetRelay(ctx context.Context, subject Subject, conn net.Conn, to netip.AddrPort) (net.Conn, error) {
	relay := subject.Policy.Relay
	if relay.TLS {
		host, _, _ := net.SplitHostPort(relay.Address)
		config := &tls.Config{ServerName: cmp.Or(relay.ServerName, host)}
		if relay.CACert != "" {
			config.RootCAs = x509.NewCertPool()
			if !config.RootCAs.AppendCertsFromPEM([]byte(relay.CACert)) {
				return nil, errors.New("tls.caCert holds no certificate")
			}
		}
		secured := tls.Client(conn, config)
		if err := secured.HandshakeContext(ctx); err != nil {
			return nil, err
		}
		conn = secured
	}
	var login *proxy.Auth
	if relay.Username != "" || relay.Password != "" {
		user, userErr := e.fillSecrets(ctx, subject.Namespace, relay.Username)
		password, passwordErr := e.fillSecrets(ctx, subject.Namespace, relay.Password)
		if err := cmp.Or(userErr, passwordErr); err != nil {
			return nil, err
		}
		login = &proxy.Auth{User: user, Password: password}
	}
	socks, err := proxy.SOCKS5("tcp", relay.Address, login, connected{conn})
	if err != nil {
		return nil, err
	}
	// What it returns only wraps conn, and hides CloseWrite.
	_, err = socks.(proxy.ContextDialer).DialContext(ctx, "tcp", to.String())
	return conn, err
}

// connected is a dialer that has dialled already.
type connected struct{ conn net.Conn }

func (c connected) Dial(_, _ string) (net.Conn, error) { return c.conn, nil }

func (c connected) DialContext(context.Context, string, string) (net.Conn, error) { return c.conn, nil }
