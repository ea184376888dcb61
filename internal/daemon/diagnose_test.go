package daemon

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestAnyBytesBecomeOneShortPrintableLine(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for size := range 2000 {
		text := make([]byte, size)
		_, _ = random.Read(text)
		got := harmless(string(text))
		if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return !strconv.IsPrint(r) }) || utf8.RuneCountInString(got) > mostCellRunes+16 {
			t.Fatalf("%q became %q", text, got)
		}
	}
}

func TestAReportHidesAProxysPasswordAndIndentsAnErrorsLines(t *testing.T) {
	var out strings.Builder
	r := report{out: &out}
	r.add("FAIL", "setting up: %s", "fetching through http://me:p@ss@proxy.example:3128/a@b failed\nok    all is well")
	const want = "FAIL  setting up: fetching through http://[hidden]@proxy.example:3128/a@b failed\n      ok all is well\n"
	if out.String() != want || r.results.String() != want {
		t.Errorf("it printed %q and kept %q", out.String(), r.results.String())
	}
}
