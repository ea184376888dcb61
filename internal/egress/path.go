package egress

import (
	"encoding/hex"
	"net/url"
	"slices"
	"strings"
)

const maxEscapeLayers = 3

// pathReadings are the segments that servers may see in a path.
type pathReadings struct {
	// strict splits at slashes and then decodes.
	strict []string
	// loose are those of servers that decode first and forgive much.
	loose [][]string
	// climbs means that where it leads depends on the server.
	climbs bool
}

// keepEscapes escapes what a client left bare, such as "|". Otherwise net/url escapes the decoded path afresh, and %2F becomes a slash.
func keepEscapes(target *url.URL) {
	if target.RawPath == "" {
		return
	}
	parts := strings.Split(target.RawPath, "%")
	for i, part := range parts {
		parts[i] = (&url.URL{Path: part, RawPath: part}).EscapedPath()
	}
	target.RawPath = strings.Join(parts, "%")
}

func readPath(escaped string) pathReadings {
	p := pathReadings{strict: strictSegments(escaped)}
	// Parameters after a semicolon are taken off before decoding, or after.
	for _, text := range slices.Compact([]string{escaped, withoutParameters(escaped)}) {
		for layers := 0; ; layers++ {
			segments, climbs := looseSegments(text)
			p.loose, p.climbs = append(p.loose, segments), p.climbs || climbs || layers > maxEscapeLayers
			decoded := unescape(text)
			if decoded == text || p.climbs {
				break
			}
			text = decoded
		}
	}
	return p
}

// surelyStartsWith, like mayStartWith, takes a prefix that is decoded.
func (p pathReadings) surelyStartsWith(prefix string) bool {
	prefix = strings.Trim(prefix, "/")
	return prefix == "" || startsWith(p.strict, strings.Split("/"+prefix, "/"))
}

func (p pathReadings) mayStartWith(prefix string) bool {
	wanted, _ := looseSegments(prefix)
	return slices.ContainsFunc(p.loose, func(segments []string) bool { return startsWith(segments, wanted) })
}

func startsWith(segments, prefix []string) bool {
	return len(segments) >= len(prefix) && slices.Equal(segments[:len(prefix)], prefix)
}

func strictSegments(escaped string) []string {
	segments := strings.Split(escaped, "/")
	for i, segment := range segments {
		segments[i] = unescape(segment)
	}
	return segments
}

func looseSegments(text string) (segments []string, climbs bool) {
	for segment := range strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool { return r == '/' || r == '\\' }) {
		if end := strings.IndexAny(segment, ";?#\x00"); end >= 0 {
			segment = segment[:end]
		}
		// Windows ignores dots and spaces at the end of a name.
		if trimmed := strings.TrimRight(segment, ". \t\r\n"); trimmed != "" {
			segments = append(segments, trimmed)
		} else if strings.TrimSpace(segment) == ".." {
			climbs = true
		}
	}
	return segments, climbs
}

func withoutParameters(escaped string) string {
	if !strings.Contains(escaped, ";") {
		return escaped
	}
	segments := strings.Split(escaped, "/")
	for i, segment := range segments {
		segments[i], _, _ = strings.Cut(segment, ";")
	}
	return strings.Join(segments, "/")
}

// unescape leaves a stray percent sign alone, and goes on.
func unescape(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		if text[i] == '%' && i+2 < len(text) {
			if longer, err := hex.AppendDecode(decoded, []byte(text[i+1:i+3])); err == nil {
				decoded, i = longer, i+2
				continue
			}
		}
		decoded = append(decoded, text[i])
	}
	return string(decoded)
}
