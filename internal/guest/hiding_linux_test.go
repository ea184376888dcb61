package guest_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"coppice.dev/coppice/internal/agentapi"
)

// giveSecret makes SECRET one line, all along which is the mark that it returns.
func (a *agent) giveSecret(size int) (value, mark string) {
	a.Helper()
	mark = "MARK"
	for len(value) < size {
		value += mark + rand.Text()
	}
	value += `"\` + mark
	given := agentapi.Credentials{Secrets: map[string][]byte{"SECRET": []byte(value)}}
	equal(a, a.http("PUT", agentapi.CredentialsPath, bytes.NewReader(encode(given))).status, http.StatusNoContent)
	return value, mark
}

func TestTheLogShowsNoPartOfASecretThatItCutsOrQuotes(t *testing.T) {
	for name, c := range map[string]struct {
		size, pause int
		script      string
	}{
		"a quoted command line": {1, 0, ": 'VALUE'"},
		"a long command line":   {2000, 0, ": 'VALUE'"},
		"a line in two writes":  {9000, 5000, `printf %s "${SECRET:0:5000}"; read; echo "${SECRET:5000}"`},
		"a start that has gone": {40000, 30000, `printf %s "${SECRET:0:30000}"; read; echo "${SECRET:30000}"; printf %70000s`},
	} {
		t.Run(name, func(t *testing.T) {
			a := startAgent(t)
			value, mark := a.giveSecret(c.size)
			s := a.stream("Start", object{"process": bash(strings.Replace(c.script, "VALUE", value, 1))}).begun()
			if c.pause > 0 {
				s.until(value[c.pause-100 : c.pause])
				s.send("stdin", "\n")
			}
			s.finish()
			log := fmt.Sprint(a.logs())
			contains(t, log, "***")
			equal(t, strings.Count(log, mark), 0)
		})
	}
}

func TestMainCommandsOutputDoesNotBeginWithTheRestOfASecret(t *testing.T) {
	for _, size := range []int{1000, 20000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			a := startAgent(t)
			_, mark := a.giveSecret(size)
			a.startMain("sh", "-c", "for i in $(seq 20); do printenv SECRET; done; echo last")
			output := string(a.awaitMain().Output)
			contains(t, output, "***\nlast\n")
			equal(t, strings.Count(output, mark), 0)
		})
	}
}
