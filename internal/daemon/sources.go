package daemon

import (
	"fmt"
	"strings"
	"unicode"

	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/reconcilers"
)

// SourceConfig holds the settings of where templates' files come from: --source-ranges and --base-image.
type SourceConfig struct {
	Ranges    string
	BaseImage string
}

func (c SourceConfig) options() (options reconcilers.SourceOptions, err error) {
	for _, text := range strings.FieldsFunc(c.Ranges, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		opened, err := netpolicy.ParsePrefix(text)
		if err != nil {
			return options, fmt.Errorf("--source-ranges %q %w", text, err)
		}
		options.Opened = append(options.Opened, opened)
	}
	_, err = baseReference(c.BaseImage)
	return options, err
}
