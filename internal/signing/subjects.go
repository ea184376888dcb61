package signing

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Label holds an image's signatures. Of all that surrounds an image's layers, only its config survives every registry, layout and tar.
const Label = "dev.coppice.signatures"

// What the value may hold cannot end the string, so it can add nothing to the config.
var labelText = regexp.MustCompile(`"` + regexp.QuoteMeta(Label) + `":"([A-Za-z0-9+/:,]*)"`)

// ImageSubject is the bytes of an image's config, less the label's value. They are not parsed, so no two parsers can
// disagree about what was signed. They fix the files only for a caller that checks each layer against rootfs.diff_ids.
func ImageSubject(config []byte) Subject {
	subject := Subject{Kind: Image}
	if at := labelText.FindSubmatchIndex(config); at != nil {
		subject.Signatures, config = string(config[at[2]:at[3]]), slices.Concat(config[:at[2]], config[at[3]:])
	}
	subject.Checksums = []string{fmt.Sprintf("%x", sha256.Sum256(config))}
	return subject
}

// RootArchiveSubject is the tar with this checksum, as source.archive spells it.
func RootArchiveSubject(checksum, signatures string) Subject {
	return Subject{RootArchive, []string{strings.ToLower(strings.TrimPrefix(checksum, "sha256:"))}, signatures}
}
