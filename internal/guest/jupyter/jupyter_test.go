package jupyter

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"testing"
)

func reading(wire io.Reader) *socket { return &socket{reader: bufio.NewReader(wire)} }

func TestAnAnnouncedSizeIsNotAllocated(t *testing.T) {
	for _, size := range []uint64{MaxMessageBytes + 1, math.MaxInt64, math.MaxUint64} {
		wire := binary.BigEndian.AppendUint64([]byte{longFlag}, size)
		if _, body, _, err := reading(bytes.NewReader(wire)).readFrame(MaxMessageBytes); body != nil || !errors.Is(err, io.EOF) {
			t.Errorf("for %d bytes: kept %d, %v", size, len(body), err)
		}
	}
}

func TestOnlySignedMessagesAreTaken(t *testing.T) {
	const key = signer("key")
	for name, c := range map[string]struct {
		frames [][]byte
		taken  bool
	}{
		"signed":        {key.pack("id", "stream", "text"), true},
		"with a topic":  {append([][]byte{[]byte("topic")}, key.pack("id", "stream", "text")...), true},
		"with buffers":  {append(key.pack("id", "stream", "text"), make([][]byte, 100)...), true},
		"another's key": {signer("other").pack("id", "stream", "text"), false},
		"cut short":     {key.pack("id", "stream", "text")[:5], false},
	} {
		wire := appendFrame(nil, commandFlag, []byte("\x04PING"))
		for _, frame := range c.frames[:len(c.frames)-1] {
			wire = appendFrame(wire, moreFlag, frame)
		}
		frames, size, err := reading(bytes.NewReader(appendFrame(wire, 0, c.frames[len(c.frames)-1]))).receive()
		if m, taken := key.unpack(frames, size); err != nil || taken != c.taken || taken && (m.Type != "stream" || string(m.Content) != `"text"`) {
			t.Errorf("%s: %+v, %v, %v", name, m, taken, err)
		}
	}
}

func TestAKernelspecHidesThoseLaterInTheSearch(t *testing.T) {
	dir := t.TempDir()
	for place, language := range map[string]string{"home/.local/share": "first", "venv/share": "second"} {
		for _, name := range []string{"both", language} {
			folder := filepath.Join(dir, place, "jupyter/kernels", name)
			spec := `{"argv":["a"],"language":"` + language + `"}`
			if err := errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(folder+"/kernel.json", []byte(spec), 0o644)); err != nil {
				t.Fatal(err)
			}
		}
	}
	specs := Specs(map[string]string{"HOME": dir + "/home", "PATH": dir + "/venv/bin"}, func(path string, _ int64) ([]byte, error) { return os.ReadFile(path) })
	var got string
	for _, spec := range specs[:min(len(specs), 3)] {
		got += spec.Name + "=" + spec.Language + " "
	}
	if got != "both=first first=first second=second " {
		t.Error(got)
	}
}
