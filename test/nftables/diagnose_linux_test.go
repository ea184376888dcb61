package nftables

import (
	"fmt"
	"testing"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/linux/network"
)

func TestDiagnoseShowsASandboxsFilterAndSaysWhenItIsMissing(t *testing.T) {
	o, i := newOutside(t), newInstallation(t)
	s := i.attachPublished()
	s.hasUsualPolicy(t, o)
	o.reachesPublishedEcho(t)
	diagnose := func() *hostdriver.Diagnosis {
		// The command runs beside the daemon, and knows nothing of it.
		bystander, err := network.Open(i.config, i.leases)
		must(t, err)
		defer func() { must(t, bystander.Close()) }()
		d := hostdriver.NewDiagnosis(i.leases)
		bystander.Diagnose(d, hostdriver.Question{Instance: s.link.ID, Since: time.Now().Add(-time.Minute)})
		return d
	}
	d := diagnose()
	if len(d.Problems) > 0 || d.Instances[0].Sealed {
		t.Errorf("it found %+v and %+v", d.Problems, d.Instances)
	}
	requireText(t, fmt.Sprint(d.Rules), "pass all to 2 IPv4 ranges", "proxy tcp to 198.51.100.12/32", "pass-0123456789abcdef-")
	requireText(t, fmt.Sprint(d.Refusals), "198.51.100.11:7} "+hostdriver.RefusedPolicy)
	requireText(t, fmt.Sprint(d.Connections), "198.51.100.1:20007")

	must(t, i.Close())
	run(t, "nft", "flush ruleset")
	i.start()
	requireText(t, fmt.Sprint(diagnose().Problems), "the filter of instance "+string(s.link.ID)+" is missing")
}
