package bucket

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"regexp"
	"strings"
)

// longestLog is where rclone's log starts again. A sandbox can cause errors at will.
const longestLog = 1 << 20

var fetchFailure = regexp.MustCompile(`vfs cache: (failed to download|restart download failed|too many errors)`)

type logLine struct {
	Message string `json:"msg"`
	Path    string `json:"object"`
}

// readLog returns the whole lines after offset, and the offset of the next.
func (m Mount) readLog(offset int64) (lines []logLine, next int64) {
	file, err := os.OpenFile(m.path(logFile), os.O_RDWR, 0)
	if err != nil {
		return nil, 0
	}
	defer func() { _ = file.Close() }()
	size, _ := file.Seek(0, io.SeekEnd)
	if size < offset {
		offset = 0
	}
	text, _ := io.ReadAll(io.NewSectionReader(file, offset, min(size-offset, longestLog)))
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	for raw := range bytes.Lines(text) {
		var line logLine
		if json.Unmarshal(raw, &line) != nil {
			line.Message = string(raw)
		}
		lines = append(lines, line)
	}
	if size > longestLog && file.Truncate(0) == nil {
		return lines, 0
	}
	return lines, offset + int64(len(text))
}

// Trouble is what rclone has complained of.
type Trouble struct {
	// Any is whether it has complained at all.
	Any bool
	// Uploads has the cause of each failed upload, by the file's path in the mount.
	Uploads map[string]string
	// Fetches counts the failures to fetch the rest of a file that was changed in part.
	// After ten, rclone gives up, and then drops the changes when the file is next opened.
	Fetches int
	// Next is the offset from which to ask again.
	Next int64
}

// Trouble reads rclone's log from an offset, which is 0 after a Start.
func (m Mount) Trouble(offset int64, keys Keys) Trouble {
	lines, next := m.readLog(offset)
	trouble := Trouble{Any: len(lines) > 0, Uploads: map[string]string{}, Next: next}
	for _, line := range lines {
		if strings.HasPrefix(line.Message, "vfs cache: failed to upload") {
			_, cause, _ := strings.Cut(line.Message, "remote: ")
			trouble.Uploads[line.Path] = keys.trimmed().redact(cause)
		} else if fetchFailure.MatchString(line.Message) {
			trouble.Fetches++
		}
	}
	return trouble
}
