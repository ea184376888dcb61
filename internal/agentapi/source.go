package agentapi

import (
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// The limits of one Copy.
const (
	MaxCopyEntries = 500_000
	// MaxCopyNameBytes bounds the names of those entries together.
	MaxCopyNameBytes = 64 << 20

	// Each set of alternatives multiplies the work of a match.
	maxBraces, maxCommas = 4, 12
)

// A Source is a Copy's From. Whoever packs a tar and the agent that unpacks it read it alike.
type Source struct {
	// Name is From, cleaned.
	Name string
	// Base is the folder before the first wildcard, or empty if Name is no pattern.
	Base string
}

// ParseSource refuses a From that leads out of the files.
func ParseSource(from string) (Source, error) {
	s := Source{Name: path.Clean(from)}
	if from == "" || !fs.ValidPath(s.Name) {
		return s, fmt.Errorf("%.200q is not among the files: give a relative path that stays inside their folder", from)
	}
	if !strings.ContainsAny(s.Name, "*?[{") || !doublestar.ValidatePattern(s.Name) {
		return s, nil
	}
	if braces := strings.Count(s.Name, "{"); braces > maxBraces || braces > 0 && strings.Count(s.Name, ",") > maxCommas {
		return s, fmt.Errorf("the pattern %.200q has more than %d braces or %d commas: use several steps", from, maxBraces, maxCommas)
	}
	s.Base, _ = doublestar.SplitPattern(s.Name)
	return s, nil
}

// Locate says whether the source takes the entry with this clean name, and where that goes beneath
// Copy.To. The file or folder that the source names outright, even with a wildcard in its name, is ".".
func (s Source) Locate(name string) (place string, taken bool) {
	if place, taken = beneath(s.Name, name); taken || s.Base == "" {
		return place, taken
	}
	for part := name; part != "." && part != "/"; part = path.Dir(part) {
		if doublestar.MatchUnvalidated(s.Name, part) {
			return beneath(s.Base, name)
		}
	}
	return "", false
}

func beneath(folder, name string) (string, bool) {
	switch folder {
	case name:
		return ".", true
	case ".":
		return name, true
	}
	return strings.CutPrefix(name, folder+"/")
}
