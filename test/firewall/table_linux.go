package firewall

import (
	"fmt"
	"strings"
)

// A tableCase gives the instance "self" its rules, and says what becomes of flows. "peer" and "stranger" are instances too.
// rules and flowsOf describe the notation, and places names the other machines.
type tableCase struct {
	name string
	rules
	// peer is the rules of that instance.
	peer rules
	outcomes
}

// outcomes are lists of flows, separated by commas. Those that are resolved arrive at the driver's DNS sockets.
type outcomes struct {
	direct, proxied, resolved, refused string
}

const (
	toResolver = "udp gateway:53, tcp gateway:53"
	toPrivate  = "tcp office:80, udp office:53, icmp office, other office, tcp lab:80, tcp branch:80, tcp home:80, tcp carrier:80, tcp linklocal:80"
	toHost     = "tcp host:8080, udp host:8080, icmp host, other host, tcp host:53, udp host:53, tcp officehost:8080, udp officehost:8080, tcp gateway:8080, udp gateway:8080, udp gateway:80"
	toOthers   = "tcp peer:80, udp peer:80, icmp peer, other peer, tcp stranger:80, udp stranger:80"
	fromOthers = "tcp peer>self:80, udp peer>self:80, icmp peer>self, tcp site>self:80, udp site>self:80, icmp site>self"
	fromHost   = "tcp host>self:80, udp host>self:80, icmp host>self"
	toClosed   = toPrivate + "," + toHost + "," + toOthers
)

var table = []tableCase{
	{
		name: "without a filter all is open but private ranges, the host and other instances", rules: rules{unfiltered: true},
		outcomes: outcomes{
			direct:   "tcp site:80, udp site:443, udp site:53, tcp site:53, icmp site, other site, tcp far:65535," + fromHost,
			resolved: toResolver, refused: toClosed + "," + fromOthers + ", tcp gateway:80",
		},
	},
	{
		name: "a filter that allows all opens no more than that", rules: rules{shared: "allow 0.0.0.0/0 ::/0", own: "allow"},
		outcomes: outcomes{
			direct:   "tcp site:80, udp site:443, udp site:53, tcp site:53, icmp site, other site, tcp far:65535," + fromHost,
			resolved: toResolver, refused: toClosed + "," + fromOthers + ", tcp gateway:80",
		},
	},
	{
		name: "an instance that is denied all has no DNS, and still answers the host", rules: rules{denyAll: true},
		outcomes: outcomes{
			direct:  fromHost,
			refused: "tcp site:80, udp site:53, tcp site:53, icmp site, other site, tcp gateway:80," + toResolver + "," + toClosed + "," + fromOthers,
		},
	},
	{
		name: "a filter with no passage leaves only the resolver", rules: rules{shared: "default-deny"},
		outcomes: outcomes{direct: fromHost, resolved: toResolver, refused: "tcp site:80, udp site:53, tcp site:53, icmp site, other site, tcp gateway:80"},
	},
	{
		name: "an allowed range ends at its edges", rules: rules{shared: "allow 198.51.100.16/28 2001:db8:1::10/124; default-deny"},
		outcomes: outcomes{
			direct:  "tcp first:80, udp first:80, icmp first, other first, tcp last:80, udp last:80",
			refused: "tcp before:80, udp before:80, icmp before, other before, tcp after:80, udp after:80, tcp far:80",
		},
	},
	{
		name: "a denied range ends at its edges", rules: rules{shared: "deny 198.51.100.16/28 2001:db8:1::10/124"},
		outcomes: outcomes{
			direct:  "tcp before:80, udp before:80, icmp before, other before, tcp after:80, udp after:80, tcp far:80",
			refused: "tcp first:80, udp first:80, icmp first, other first, tcp last:80, udp last:80",
		},
	},
	{
		name: "a range of IPv4 says nothing of IPv6", rules: rules{shared: "allow 0.0.0.0/0; default-deny"},
		outcomes: outcomes{direct: "tcp4 site:80, udp4 site:80, icmp4 site", refused: "tcp6 site:80, udp6 site:80, icmp6 site, other6 site"},
	},
	{
		name: "a range of IPv6 says nothing of IPv4", rules: rules{shared: "allow ::/0; default-deny"},
		outcomes: outcomes{direct: "tcp6 site:80, udp6 site:80, icmp6 site", refused: "tcp4 site:80, udp4 site:80, icmp4 site, other4 site"},
	},
	{
		name: "ports and their ranges include both ends", rules: rules{shared: "allow 1 443 8000-8100 65535; default-deny"},
		outcomes: outcomes{
			direct:  "tcp site:1, tcp site:443, udp site:443, tcp site:8000, tcp site:8050, udp site:8100, tcp site:8100, tcp site:65535",
			refused: "tcp site:2, tcp site:442, udp site:444, tcp site:7999, udp site:7999, tcp site:8101, udp site:65534, icmp site, other site",
		},
	},
	{
		name: "denied ports leave the others, and protocols without ports", rules: rules{shared: "deny tcp 25 6000-6063"},
		outcomes: outcomes{
			direct:  "tcp site:24, tcp site:26, udp site:25, tcp site:5999, tcp site:6064, udp site:6000, icmp site, other site",
			refused: "tcp site:25, tcp far:25, tcp site:6000, tcp site:6063",
		},
	},
	{
		name: "each protocol has its own addresses", rules: rules{shared: "allow tcp site; allow udp far; allow icmp first; default-deny"},
		outcomes: outcomes{
			direct:  "tcp site:80, udp far:80, icmp first",
			refused: "udp site:80, icmp site, other site, tcp far:80, icmp far, other far, tcp first:80, udp first:80, other first",
		},
	},
	{
		name: "protocols without a name pass only where the named ones are told apart", rules: rules{shared: "deny tcp site; deny udp site; deny icmp site far"},
		outcomes: outcomes{direct: "other site, other far, tcp far:80, udp far:80", refused: "tcp site:80, udp site:80, icmp site, icmp far"},
	},
	{
		name: "ports and addresses are allowed only in their pairs", rules: rules{shared: "allow tcp 80 site; allow tcp 443 far; allow udp 53 far; default-deny"},
		outcomes: outcomes{
			direct:  "tcp site:80, tcp far:443, udp far:53",
			refused: "tcp site:443, tcp far:80, udp site:53, udp site:80, tcp far:53, udp far:443",
		},
	},
	{
		name: "a deny makes a hole in a later allow", rules: rules{shared: "deny first; deny tcp 22 site; allow 198.51.100.0/24 2001:db8:1::/64; default-deny"},
		outcomes: outcomes{direct: "tcp site:80, udp site:22, tcp before:22, tcp last:80", refused: "tcp first:80, icmp first, tcp site:22, tcp far:80, tcp host:8080"},
	},
	{
		name: "in own rules an allow beats a deny", rules: rules{own: "allow site; deny 0.0.0.0/0 ::/0"},
		outcomes: outcomes{direct: "tcp site:80, udp site:80, icmp site", resolved: toResolver, refused: "tcp far:80, udp far:53, icmp far"},
	},
	{
		name: "own rules narrow the shared ones and never widen them", rules: rules{shared: "allow 443 site first; default-deny", own: "allow site far office peer; default-deny"},
		outcomes: outcomes{direct: "tcp site:443, udp site:443", refused: "tcp site:80, icmp site, tcp first:443, tcp far:443, tcp office:443, tcp peer:443"},
	},
	{
		name: "no rule opens a private range", rules: rules{shared: "allow 10.0.0.0/8 fc00::/7 branch home carrier linklocal", own: "allow office"},
		outcomes: outcomes{direct: "tcp site:80", refused: toClosed},
	},
	{
		name: "the operator opens a part of the private ranges", rules: rules{opened: "10.1.0.0/16 fd00:1::/64 100.64.0.0/10"},
		outcomes: outcomes{
			direct:  "tcp office:80, udp office:53, icmp office, other office, tcp carrier:80, tcp site:80",
			refused: "tcp lab:80, udp lab:80, tcp branch:80, tcp home:80, tcp linklocal:80," + toHost,
		},
	},
	{
		name: "opening every private range opens neither the host nor other instances", rules: rules{opened: "10.0.0.0/8 fc00::/7", shared: "allow 0.0.0.0/0 ::/0"},
		outcomes: outcomes{direct: "tcp office:80, tcp lab:80", resolved: toResolver, refused: toHost + "," + toOthers + ", tcp gateway:80"},
	},
	{
		name: "rules still apply in an opened range", rules: rules{opened: "10.0.0.0/8 fc00::/7", shared: "allow tcp 80 office; default-deny"},
		outcomes: outcomes{direct: "tcp office:80", refused: "tcp office:443, udp office:80, tcp lab:80"},
	},
	{
		name: "no rule opens the host's own addresses", rules: rules{opened: "10.0.0.0/8 fc00::/7", shared: "allow host officehost gateway site; default-deny"},
		outcomes: outcomes{direct: "tcp site:8080", refused: toHost},
	},
	{
		name: "a peer is reached one way, untranslated, and replies", rules: rules{shared: "allow peer"}, peer: rules{unfiltered: true},
		outcomes: outcomes{direct: "tcp peer:80, udp peer:80, udp peer:53, icmp peer, other peer, tcp site:80", refused: "tcp stranger:80, udp stranger:80, icmp stranger," + fromOthers},
	},
	{
		name: "a peer replies though it may reach nothing", rules: rules{shared: "allow tcp 5432 peer; default-deny"}, peer: rules{shared: "default-deny"},
		outcomes: outcomes{direct: "tcp peer:5432", refused: "tcp peer:80, udp peer:5432, icmp peer, tcp site:5432, tcp peer>self:5432, tcp peer>site:80"},
	},
	{
		name: "peers that allow each other talk both ways", rules: rules{shared: "allow self peer"}, peer: rules{shared: "allow self peer"},
		outcomes: outcomes{
			direct:  "tcp peer:80, udp peer:80, icmp peer, tcp peer>self:80, udp peer>self:80, icmp peer>self",
			refused: "tcp stranger>self:80, udp stranger>peer:80, tcp peer>stranger:80",
		},
	},
	{
		name: "a peer that is denied all is not reached", rules: rules{shared: "allow peer stranger"}, peer: rules{denyAll: true},
		outcomes: outcomes{direct: "tcp stranger:80", refused: "tcp peer:80, udp peer:80, icmp peer, other peer"},
	},
	{
		name: "own rules narrow the peers", rules: rules{shared: "allow peer stranger", own: "deny peer"},
		outcomes: outcomes{direct: "tcp stranger:80, udp stranger:80", refused: "tcp peer:80, udp peer:80"},
	},
	{
		name: "an allowed domain diverts TCP, and leaves no way round by QUIC or another resolver", rules: rules{shared: "allow a.example; default-deny"},
		outcomes: outcomes{
			proxied: "tcp site:80, tcp site:443, tcp far:22, tcp far:53, tcp far:853, tcp far:65535, tcp gateway:80", resolved: toResolver,
			refused: "udp site:443, udp far:53, icmp site, other site," + toClosed + "," + fromOthers, direct: fromHost,
		},
	},
	{
		name: "a domain with ports diverts only those", rules: rules{shared: "allow 443 *.a.example; default-deny"},
		outcomes: outcomes{proxied: "tcp site:443, tcp far:443, tcp gateway:80", refused: "tcp site:80, tcp site:444, udp site:443, tcp host:443, tcp office:443, tcp gateway:443"},
	},
	{
		name: "an allowed address stays direct beside a domain", rules: rules{own: "allow site; allow a.example; default-deny"},
		outcomes: outcomes{direct: "tcp site:443, udp site:443, icmp site", proxied: "tcp far:443", refused: "udp far:443, icmp far"},
	},
	{
		name: "a denied domain diverts TCP and refuses QUIC", rules: rules{shared: "deny first; deny a.example"},
		outcomes: outcomes{
			direct: "udp site:444, udp site:53, icmp site", proxied: "tcp site:443, tcp site:80, tcp far:8080", resolved: toResolver,
			refused: "udp site:443, tcp first:443," + toHost,
		},
	},
	{
		name: "an opened range is diverted too, but never the host's address in it", rules: rules{opened: "10.1.0.0/16 fd00:1::/64", shared: "allow a.example; default-deny"},
		outcomes: outcomes{proxied: "tcp office:443", refused: "tcp lab:443, tcp officehost:443, tcp officehost:80"},
	},
	{
		name: "reading requests diverts all TCP but that to peers", rules: rules{shared: "allow peer", readsRequests: true}, peer: rules{shared: "allow self", readsRequests: true},
		outcomes: outcomes{
			direct:  "tcp peer:443, udp peer:443, tcp peer>self:80, udp site:444, icmp site",
			proxied: "tcp site:443, tcp site:22, tcp peer>site:443, tcp gateway:80, tcp peer>gateway:80", resolved: toResolver,
			refused: "udp site:443, tcp stranger:443, tcp stranger>gateway:80, udp site>gateway:53, tcp site>gateway:53," + toHost,
		},
	},
	{
		name: "a relay takes all TCP, and nothing else leaves", rules: rules{relay: true},
		outcomes: outcomes{proxied: "tcp site:443, tcp far:53", resolved: toResolver, refused: "udp site:443, udp far:53, icmp site, other site, tcp office:80"},
	},
	{
		name: "thousands of allowed addresses are told from their neighbours", rules: rules{shared: "allow " + scattered(2000) + "; default-deny"},
		outcomes: outcomes{direct: "tcp low:80, udp low:80, tcp high:80, icmp high", refused: "tcp between:80, udp between:80, tcp site:80"},
	},
	{
		name: "thousands of denied addresses are told from their neighbours", rules: rules{own: "deny " + scattered(2000)},
		outcomes: outcomes{direct: "tcp between:80, udp between:80, tcp site:80", refused: "tcp low:80, udp low:80, tcp high:80, icmp high"},
	},
	{
		name: "a hundred passages are each kept apart", rules: rules{shared: pairs(100) + "allow tcp 2000 high; default-deny"},
		outcomes: outcomes{direct: "tcp low:1000, tcp high:2000", refused: "tcp low:1001, tcp low:2000, tcp high:1000, tcp between:1000"},
	},
	{
		name: "hundreds of ports are told from their neighbours", rules: rules{shared: "allow site " + everyOtherPort(1000, 200) + "; default-deny"},
		outcomes: outcomes{direct: "tcp site:1000, udp site:1200, tcp site:1398", refused: "tcp site:1001, udp site:1201, tcp site:1400, tcp far:1000"},
	},
}

// scatteredPair is every other address from "low" on, so that no two merge. The 2,000th is "high".
func scatteredPair(i int) string {
	n := 2*i + 2
	return fmt.Sprintf("198.18.%d.%d 2001:db8:18::%x ", n/256, n%256, n)
}

func scattered(count int) string { return repeat(count, scatteredPair) }

func pairs(count int) string {
	return repeat(count, func(i int) string { return fmt.Sprintf("allow tcp %d %s;", 1000+i, scatteredPair(i)) })
}

func everyOtherPort(first, count int) string {
	return repeat(count, func(i int) string { return fmt.Sprint(first+2*i, " ") })
}

func repeat(count int, part func(int) string) string {
	var text strings.Builder
	for i := range count {
		text.WriteString(part(i))
	}
	return text.String()
}
