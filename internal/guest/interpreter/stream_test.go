package interpreter

import (
	"net/http/httptest"
	"regexp"
	"testing"

	"coppice.dev/coppice/internal/guest/jupyter"
)

func TestWhatAKernelSaysBecomesLinesOfASCII(t *testing.T) {
	timestamp := regexp.MustCompile(`,"timestamp":"[^"]*"`)
	for name, c := range map[string]struct {
		kind     string
		contents []string
		want     string
	}{
		"a line in parts": {
			"stream", []string{`{"name":"stdout","text":"a"}`, `{"name":"stdout","text":"\n"}`, `{"name":"stdout","text":"b"}`, `{"name":"stderr","text":"c"}`},
			`{"type":"stdout","text":"a\n"}` + "\n" + `{"type":"stdout","text":"b"}` + "\n" + `{"type":"stderr","text":"c"}` + "\n",
		},
		"bytes that are not UTF-8": {"stream", []string{"{\"text\":\"é🌳\xff\"}"}, `{"type":"stdout","text":"\u00e9\ud83c\udf33\ufffd"}` + "\n"},
		"text that is no string":   {"stream", []string{`{"text":1}`, `{}`}, ""},
		"JSON on several lines": {
			"display_data", []string{"{\"data\":{\"application/vnd.coppice.data+json\":{\n\n\"a\":1}}}"},
			`{"type":"result","is_main_result":false,"data":{"a":1}}` + "\n",
		},
		"one quote": {"execute_result", []string{`{"data":{"text/plain":"'"}}`}, `{"type":"result","is_main_result":true,"text":"'"}` + "\n"},
		"colours": {
			"error", []string{`{"ename":"E","evalue":"v","traceback":["\u001b[0;31ma\u001b[0m","b"]}`},
			`{"type":"error","name":"E","value":"v","traceback":"a\nb"}` + "\n",
		},
	} {
		recorder := httptest.NewRecorder()
		out := newStream(recorder)
		out.timer.Stop() // Only the end flushes.
		for _, content := range c.contents {
			out.translate(jupyter.Message{Type: c.kind, Content: []byte(content)})
		}
		out.close()
		if got := timestamp.ReplaceAllString(recorder.Body.String(), ""); got != c.want+`{"type":"end_of_execution"}`+"\n" {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}
