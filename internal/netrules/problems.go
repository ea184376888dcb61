// Package netrules compiles NetworkPolicies and a sandbox's own rules to a netpolicy.Policy. Admission
// refuses what does not compile, so the host accepts all that is stored. It is not offered to other programs.
package netrules

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	// maxProblems keeps a long list of bad entries from making a longer message.
	maxProblems = 10
	maxEchoed   = 64
)

// hidden stands for a value that may be a credential.
var hidden = field.OmitValueType{}

// problems collects what is wrong with one object.
type problems struct {
	list field.ErrorList
}

func (p *problems) add(path *field.Path, value any, advice string) {
	if text, ok := value.(string); ok && len(text) > maxEchoed {
		value = fmt.Sprintf("%.*s...", maxEchoed, text)
	}
	if len(p.list) < maxProblems {
		p.list = append(p.list, field.Invalid(path, value, advice))
	}
}

// check reports whether there is no error.
func (p *problems) check(path *field.Path, value any, err error) bool {
	if err != nil {
		p.add(path, value, err.Error())
	}
	return err == nil
}

// within repeats the schema's limits, since an archive's rules meet no schema.
func (p *problems) within(path *field.Path, count, most int, unit string) bool {
	if count > most {
		p.add(path, hidden, fmt.Sprintf("has %d %s, and the limit is %d", count, unit, most))
	}
	return count <= most
}

// bounded returns nothing of a list that is too long.
func bounded[T any](p *problems, path *field.Path, list []T, most int) []T {
	if p.within(path, len(list), most, "entries") {
		return list
	}
	return nil
}
