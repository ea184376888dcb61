//go:build linux

package network

import (
	"iter"
	"strings"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// loadedRule is a rule as the kernel has it. The nftables package cannot read a chain in which a rule names a connection's address.
type loadedRule struct {
	comment string
	counter expr.Counter
	// expressions leaves out the counter, and has nil for each that is not of a few plain kinds.
	expressions []expr.Any
}

// listRules returns a table's, by chain.
func listRules(family byte, table string) (map[string][]loadedRule, error) {
	messages, err := retryDump(func() ([][]byte, error) {
		request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP)
		request.AddData(&nl.Nfgenmsg{NfgenFamily: family})
		request.AddRawData(text(unix.NFTA_RULE_TABLE, table))
		return request.Execute(unix.NETLINK_NETFILTER, 0)
	})
	chains := map[string][]loadedRule{}
	for _, message := range messages {
		var chain string
		var rule loadedRule
		for kind, value := range attributes(message[genericHeader:]) {
			switch kind {
			case unix.NFTA_RULE_CHAIN:
				chain = unix.ByteSliceToString(value)
			case unix.NFTA_RULE_USERDATA:
				rule.comment, _ = userdata.GetString(value, userdata.TypeComment)
			case unix.NFTA_RULE_EXPRESSIONS:
				for _, expression := range attributes(value) {
					rule.add(family, expression)
				}
			}
		}
		chains[chain] = append(chains[chain], rule)
	}
	return chains, err
}

func (r *loadedRule) add(family byte, encoded []byte) {
	var name string
	var data []byte
	for kind, value := range attributes(encoded) {
		if kind == unix.NFTA_EXPR_NAME {
			name = unix.ByteSliceToString(value)
		} else {
			data = value
		}
	}
	if name == "counter" {
		_ = expr.Unmarshal(family, data, &r.counter)
		return
	}
	expression := map[string]expr.Any{"meta": &expr.Meta{}, "cmp": &expr.Cmp{}, "immediate": &expr.Verdict{}, "reject": &expr.Reject{}, "target": &expr.Target{}}[name]
	if name == "immediate" {
		// Others than verdicts have data.
		if value := new(expr.Immediate); expr.Unmarshal(family, data, value) != nil || value.Register != unix.NFT_REG_VERDICT {
			expression = nil
		}
	}
	if expression != nil && expr.Unmarshal(family, data, expression) != nil {
		expression = nil
	}
	r.expressions = append(r.expressions, expression)
}

func attributes(encoded []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		parsed, _ := nl.ParseRouteAttr(encoded)
		for _, each := range parsed {
			if !yield(each.Attr.Type&^unix.NLA_F_NESTED, each.Value) {
				return
			}
		}
	}
}

// isMissing also reads the message, since the nftables package does not always wrap its errors.
func isMissing(err error) bool {
	return err != nil && strings.HasSuffix(err.Error(), unix.ENOENT.Error())
}
