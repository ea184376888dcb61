package admission

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/netrules"
)

// maxProblems keeps a long list of bad rules from making a longer message.
const maxProblems = 10

// A rate as people write it elsewhere: 100Mbps, 100mbit, 1 Gbit/s. A capital B would mean bytes.
var casualRate = regexp.MustCompile(`^\s*([0-9]+(?:\.[0-9]+)?)\s*([kKmMgG])(?:b|bps|bits?|b/s|bits?/s)?\s*$`)

// checkBandwidths comes before any decoding, which a hostile quantity could hold up for minutes.
func checkBandwidths(path *field.Path, parent map[string]any) (problems field.ErrorList) {
	for _, name := range []string{"bandwidth", "uploadBandwidth", "downloadBandwidth"} {
		rule := quantityRule{name: name, least: netrules.LeastBandwidth, most: netrules.MostBandwidth}
		text, set := rule.textIn(parent)
		if !set || rule.problem(text) == "" {
			continue
		}
		fix := "write bits a second, such as 500k, 100M or 1G"
		if parts := casualRate.FindStringSubmatch(text); parts != nil {
			if meant := parts[1] + strings.Replace(strings.ToUpper(parts[2]), "K", "k", 1); rule.problem(meant) == "" {
				fix = "write " + meant
			}
		}
		problems = append(problems, invalid(path.Child(name), parent[name], rule.problem(text)+": "+fix))
	}
	return problems
}

// decodes is false for a value of the wrong type, which the schema or Validate then refuses.
func decodes(fields map[string]any, into any) bool {
	encoded, err := json.Marshal(fields)
	return err == nil && utiljson.Unmarshal(encoded, into) == nil
}

func checkNetwork(path *field.Path, fields map[string]any) field.ErrorList {
	if len(fields) == 0 {
		return nil
	}
	for _, port := range entries(fields, "publish") {
		upperCase(port, "protocol")
	}
	var network v1.SandboxNetwork
	problems := slices.Concat(checkBandwidths(path, fields), checkMatchBlanks(path, fields), checkStrings(path, fields, "allowOut"), checkStrings(path, fields, "denyOut"))
	if len(problems) == 0 && decodes(fields, &network) {
		_, problems = netrules.Own(path, network)
	}
	return problems
}

func admitNetworkPolicy(path *field.Path, spec, _ map[string]any) field.ErrorList {
	egress := child(spec, "egress")
	problems := slices.Concat(checkBandwidths(path, spec), checkPolicyBlanks(path, spec))
	if spec["selector"] == nil {
		problems = append(problems, field.Required(path.Child("selector"), "say which sandboxes it covers, such as selector: {matchLabels: {team: a}}; {} covers all of the namespace"))
	}
	for _, action := range []v1.EgressAction{v1.EgressAllow, v1.EgressDeny} {
		if text, _ := egress["default"].(string); strings.EqualFold(text, string(action)) {
			egress["default"] = string(action)
		}
		list := strings.ToLower(string(action))
		for i, rule := range entries(egress, list) {
			upperCase(rule, "protocol")
			problems = append(problems, checkStrings(path.Child("egress", list).Index(i), rule, "cidrs")...)
		}
	}
	var policy v1.NetworkPolicy
	if len(problems) > 0 || !decodes(spec, &policy.Spec) {
		return problems[:min(len(problems), maxProblems)]
	}
	rules, problems := netrules.Shared(&policy)
	if len(problems) > 0 {
		return problems
	}
	if err := rules.CheckComplexity(); err != nil {
		return field.ErrorList{field.Invalid(path.Child("egress"), field.OmitValueType{}, err.Error())}
	}
	return nil
}

// checkStrings is for the long lists, which have no schema.
func checkStrings(path *field.Path, parent map[string]any, name string) field.ErrorList {
	list, isList := parent[name].([]any)
	if !isList && parent[name] != nil {
		return field.ErrorList{field.Invalid(path.Child(name), field.OmitValueType{}, "must be a list, such as [192.0.2.0/24]")}
	}
	for i, entry := range list {
		if _, isText := entry.(string); !isText {
			return field.ErrorList{invalid(path.Child(name).Index(i), fmt.Sprint(entry), "must be a string: put the value in quotes")}
		}
	}
	return nil
}

// entries has nil for each that is not a map.
func entries(parent map[string]any, name string) []map[string]any {
	list, _ := parent[name].([]any)
	all := make([]map[string]any, len(list))
	for i, entry := range list {
		all[i], _ = entry.(map[string]any)
	}
	return all
}

func upperCase(fields map[string]any, name string) {
	if text, isText := fields[name].(string); isText {
		fields[name] = strings.ToUpper(text)
	}
}
