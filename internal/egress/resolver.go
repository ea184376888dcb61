package egress

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"coppice.dev/coppice/internal/netpolicy"
)

const (
	dnsWriteTimeout = 5 * time.Second
	// maxRuleInReply leaves room for the question in the smallest reply.
	maxRuleInReply = 200
)

// serveDNS answers on both sockets until they are closed.
func (e *Edge) serveDNS() {
	handler := dns.HandlerFunc(e.answerQuery)
	for _, server := range []*dns.Server{
		{PacketConn: e.options.DNSPackets, Handler: handler, UDPSize: dns.DefaultMsgSize},
		{Listener: dnsListener{e.options.DNSStreams, e.limits.dnsStreams}, Handler: handler},
	} {
		go func() { _ = server.ActivateAndServe() }()
	}
}

func (e *Edge) answerQuery(w dns.ResponseWriter, query *dns.Msg) {
	from := addressOf(w.RemoteAddr()).Addr()
	reply := new(dns.Msg).SetRcode(query, dns.RcodeRefused)
	reply.RecursionAvailable = true
	size := dns.MinMsgSize
	if options := query.IsEdns0(); options != nil {
		size = int(options.UDPSize())
		reply.SetEdns0(datagramSize, options.Do())
	}
	if holder := from.String(); isLookup(query) && e.limits.queries.take(holder) {
		if subject, found := e.subjectAt(e.ctx, from); found {
			e.fillReply(e.ctx, subject, query, reply)
		}
		e.limits.queries.release(holder)
	}
	if w.RemoteAddr().Network() == "tcp" {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	if w.WriteMsg(reply) != nil && w.RemoteAddr().Network() == "tcp" {
		_ = w.Close()
	}
}

// isLookup keeps out updates and zone transfers, which a server may allow because they come from the host.
func isLookup(query *dns.Msg) bool {
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return false
	}
	question := query.Question[0]
	return question.Qclass == dns.ClassINET && question.Qtype != dns.TypeAXFR && question.Qtype != dns.TypeIXFR
}

func (e *Edge) fillReply(ctx context.Context, subject Subject, query, reply *dns.Msg) {
	policy, question := subject.Policy, query.Question[0]
	name := strings.ToLower(question.Name)
	refuse := func(rule string) {
		e.options.Denied(subject.UID, Denial{Flow: netpolicy.Flow{Protocol: netpolicy.UDP, Name: strings.TrimSuffix(name, ".")}, Rule: rule})
		// After REFUSED, some C libraries wait out their timeout.
		reply.Rcode = dns.RcodeNameError
		if options := reply.IsEdns0(); options != nil {
			options.Option = append(options.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: rule[:min(len(rule), maxRuleInReply)]})
		}
	}
	if decision := policy.DecideLookup(judgedName(name)); !decision.Allowed {
		refuse(decision.Rule)
		return
	}
	servers, rule := ownNameservers(policy)
	if rule != "" {
		refuse(rule)
		return
	}
	// These records would tell a client to encrypt the TLS name, or to try QUIC.
	if (question.Qtype == dns.TypeHTTPS || question.Qtype == dns.TypeSVCB) && readsNames(policy) {
		reply.Rcode = dns.RcodeSuccess
		return
	}
	answer, err := exchange(ctx, servers, name, question.Qtype, reply.IsEdns0() != nil && reply.IsEdns0().Do())
	if err != nil {
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	reply.Rcode, reply.AuthenticatedData, reply.Answer, reply.Ns = answer.Rcode, answer.AuthenticatedData, answer.Answer, answer.Ns
	reply.Extra = append(slices.DeleteFunc(answer.Extra, func(record dns.RR) bool { return record.Header().Rrtype == dns.TypeOPT }), reply.Extra...)
}

// judgedName is a query's name as rules see it. A label with an escaped byte, such
// as a dot, becomes one that only a wildcard above it can match.
func judgedName(name string) string {
	labels := dns.SplitDomainName(name)
	for i, label := range labels {
		if strings.Contains(label, `\`) {
			labels[i] = "?"
		}
	}
	return strings.Join(labels, ".")
}

// dnsListener bounds each sandbox's connections.
type dnsListener struct {
	net.Listener
	quota *quota
}

func (l dnsListener) Accept() (net.Conn, error) {
	for {
		conn, err := acceptPatiently(l.Listener)
		if err != nil {
			return nil, err
		}
		if holder := addressOf(conn.RemoteAddr()).Addr().String(); l.quota.take(holder) {
			return &dnsStream{conn, sync.OnceFunc(func() { l.quota.release(holder) })}, nil
		}
		reset(conn)
	}
}

type dnsStream struct {
	net.Conn
	release func()
}

// Write does not wait for ever for a client that never reads.
func (s *dnsStream) Write(data []byte) (int, error) {
	_ = s.SetWriteDeadline(time.Now().Add(dnsWriteTimeout))
	return s.Conn.Write(data)
}

func (s *dnsStream) Close() error {
	s.release()
	return s.Conn.Close()
}
