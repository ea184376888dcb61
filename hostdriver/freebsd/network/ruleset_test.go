package network

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestAMainRulesetThatCouldLetTrafficPastIsRefusedWithItsFix(t *testing.T) {
	translations := []string{`nat-anchor "coppice/*" all`, `rdr-anchor "coppice/*" all`}
	ours := []string{`anchor "coppice/*" all`, "block drop quick on coppice all"}
	before := func(rule string) []string { return append([]string{rule}, ours...) }
	for name, c := range map[string]struct {
		translations, rules, interfaces []string
		// says is empty for a ruleset that is fine.
		says string
	}{
		"ours alone":                   {translations, ours, []string{"all", "lo0 (skip)", "cpsw0 (skip)"}, ""},
		"a pass that ours overrule":    {translations, before("pass all flags S/SA keep state"), nil, ""},
		"a quick pass on the uplink":   {translations, before("pass in quick on em0 proto tcp from any to any port = ssh"), nil, ""},
		"a quick pass after ours":      {translations, append(slices.Clone(ours), "pass quick all"), nil, ""},
		"an anchor on the uplink":      {translations, before(`anchor "blocklistd/*" in on em0 all`), nil, ""},
		"no NAT anchor":                {translations[1:], ours, nil, `add ` + "`" + natAnchorLine},
		"no redirection anchor":        {translations[:1], ours, nil, `add ` + "`" + rdrAnchorLine},
		"no filter anchor":             {translations, ours[1:], nil, "lacks " + anchorLine},
		"an anchor for some packets":   {translations, []string{`anchor "coppice/*" on em0 all`, ours[1]}, nil, "lacks " + anchorLine},
		"no fallback":                  {translations, ours[:1], nil, fallbackLine},
		"the fallback first":           {translations, []string{ours[1], ours[0]}, nil, "after its"},
		"a quick pass everywhere":      {translations, before("pass in quick inet proto icmp all keep state"), nil, "proto icmp"},
		"a quick pass on all but one":  {translations, before("pass in quick on ! em0 all"), nil, "on ! em0"},
		"a quick pass on every epair":  {translations, before("pass quick on epair all"), nil, "on epair"},
		"another anchor first":         {translations, before(`anchor "other/*" all`), nil, "other/*"},
		"a quick pass between the two": {translations, []string{ours[0], "pass quick all", ours[1]}, nil, "pass quick all"},
		"a redirection that passes":    {append([]string{"rdr pass inet proto tcp from any to any port = http -> 127.0.0.1"}, translations...), ours, nil, "rdr pass"},
		"skipped epairs":               {translations, ours, []string{"epair (skip)"}, "set skip on"},
		"a skipped link":               {translations, ours, []string{"cpaaaaabbbbbbbb (skip)"}, "set skip on"},
	} {
		err := judgeRuleset(c.translations, c.rules, c.interfaces)
		_, refused := errors.AsType[*unfiltered](err)
		if refused != (c.says != "") || refused && !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestDoctorNamesARuleOfTheOwnersThatIsInTheWay(t *testing.T) {
	ours := []string{`anchor "coppice/*" all`, "block drop quick on coppice all"}
	for _, c := range []struct {
		translation, above, below string
		conflicts, floats         bool
	}{
		{},
		{translation: "nat on em0 inet from 192.168.0.0/24 to any -> (em0) round-robin"},
		{translation: "rdr on ! coppice inet proto tcp from any to any port = http -> 192.168.0.2"},
		{translation: "rdr inet proto tcp from any to any port = domain -> 127.0.0.1", conflicts: true},
		{translation: "nat on ! lo0 inet from 10.0.0.0/8 to any -> 192.0.2.1", conflicts: true},
		{translation: `rdr-anchor "rdr/*" all`, conflicts: true},
		{translation: `nat-anchor "cni-rdr/*" all`, conflicts: true},
		{translation: `rdr-anchor "rdr/*" on ! coppice all`},
		{translation: `rdr-anchor "coppice/*" all`},
		{above: "match in all tag seen", conflicts: true},
		{above: "block drop in quick inet6 all", conflicts: true},
		{above: "block drop in quick from <banned> to any"},
		{above: "block drop in all"},
		{above: "block drop out on em0 proto tcp from any to any port = 25", floats: true},
		{below: "block drop in quick inet6 all"},
		{below: "pass out on em0 all flags S/SA keep state", floats: true},
		{above: "block drop all", below: "pass out on em0 all flags S/SA keep state (if-bound)"},
	} {
		main := mainRuleset{[]string{`nat-anchor "coppice/*" all`, c.translation}, slices.Concat([]string{c.above}, ours, []string{c.below})}
		names := func(err error) bool {
			return err != nil && strings.Contains(err.Error(), "`"+cmp.Or(c.translation, c.above, c.below)+"`")
		}
		if conflict, floating := main.findConflict(), main.findFloating(); names(conflict) != c.conflicts || names(floating) != c.floats {
			t.Errorf("%+v gave %v and %v", c, conflict, floating)
		}
	}
}
