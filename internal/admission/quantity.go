package admission

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

type quantityRule struct {
	name        string
	least, most resource.Quantity
	examples    string
	bytes       bool
}

var quantityRules = []quantityRule{
	{"cpu", resource.MustParse("10m"), resource.MustParse("1024"), "2, 0.5 or 500m", false},
	{"memory", resource.MustParse("32Mi"), resource.MustParse("16Ti"), "512Mi or 2Gi", true},
	{"disk", resource.MustParse("16Mi"), resource.MustParse("64Ti"), "512Mi or 10Gi", true},
}

var (
	// Parsing or comparing 1e999999999 would take minutes.
	longExponent = regexp.MustCompile(`[eE][-+]?[0-9]{3}`)
	// A size as people write it elsewhere: 512MB, 512m, 1 GiB, 2g.
	casualSize = regexp.MustCompile(`(?i)^\s*([0-9]+(?:\.[0-9]+)?)\s*([kmgt])i?b?\s*$`)
)

const maxQuantityLength = 32

// textIn also turns a YAML float, which the schema cannot hold, into a string.
func (r quantityRule) textIn(fields map[string]any) (text string, set bool) {
	if number, ok := fields[r.name].(float64); ok {
		fields[r.name] = strconv.FormatFloat(number, 'f', -1, 64)
	}
	return fmt.Sprint(fields[r.name]), fields[r.name] != nil
}

func checkResources(path *field.Path, resources map[string]any) field.ErrorList {
	var problems field.ErrorList
	for _, rule := range quantityRules {
		value := resources[rule.name]
		text, set := rule.textIn(resources)
		if !set {
			continue
		}
		if problem := rule.problem(text); problem != "" {
			problems = append(problems, invalid(path.Child(rule.name), value, problem+": "+rule.fix(text)))
		}
	}
	return problems
}

func (r quantityRule) problem(text string) string {
	if len(text) <= maxQuantityLength && !longExponent.MatchString(text) {
		quantity, err := resource.ParseQuantity(text)
		if err != nil {
			return "is not a quantity"
		}
		if quantity.Cmp(r.least) >= 0 && quantity.Cmp(r.most) <= 0 {
			return ""
		}
	}
	outside := fmt.Sprintf("must be between %s and %s", &r.least, &r.most)
	if r.bytes && strings.HasSuffix(text, "m") {
		return outside + ", and m means thousandths of a byte"
	}
	if number, err := strconv.ParseFloat(text, 64); r.bytes && err == nil && number > 0 {
		return outside + ", and a plain number counts bytes"
	}
	return outside
}

// fix offers what the writer most likely meant, if that would be accepted.
func (r quantityRule) fix(text string) string {
	if parts := casualSize.FindStringSubmatch(text); r.bytes && parts != nil {
		if meant := parts[1] + strings.ToUpper(parts[2]) + "i"; r.problem(meant) == "" {
			return "write " + meant
		}
	}
	return "write a value such as " + r.examples
}
