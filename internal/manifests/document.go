package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	yamlnodes "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

const maxNesting = 64

var (
	separator = regexp.MustCompile(`(?m)^---(?:[ \t]|$)`)
	// comment is one that kubectl takes, and YAML only after a space.
	comment = regexp.MustCompile(`(?m)^---#`)
	// lineStarts gives lines one ending, and drops the byte-order marks of files that were joined.
	lineStarts = regexp.MustCompile(`(?:\r\n?|\n)\x{FEFF}?`)
	lineInText = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?`)
)

// document is one of a file's. Its value is as kubectl reads it, and its nodes know the lines.
type document struct {
	file string
	// linesBefore is how many of the file's lines precede it.
	linesBefore int
	root        *yamlnodes.Node
	value       any
}

// head reads a file up to just past the limit.
func (r *reader) head(name string) ([]byte, error) {
	file, err := r.files.Open(name)
	if err != nil {
		return nil, fileError(name, err)
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, fileError(name, err)
	}
	return content, nil
}

func (r *reader) readFile(name string) ([]byte, error) {
	content, err := r.head(name)
	if r.count++; err != nil {
		return nil, err
	} else if len(content) > maxFileBytes {
		return nil, &Error{File: name, Message: fmt.Sprintf("it is larger than the limit of %d MiB: split it", maxFileBytes>>20)}
	} else if r.bytes += len(content); r.count > maxFiles || r.bytes > maxTotalBytes {
		return nil, &Error{File: name, Message: overBudget}
	}
	return content, nil
}

var overBudget = fmt.Sprintf("the manifests are over the limit of %d files, %d MiB with aliases written out, or %d levels of nesting: share them among several GitSources",
	maxFiles, maxTotalBytes>>20, maxNesting)

// decode cannot fail: bytes that are no text become U+FFFD.
func decode(content []byte) string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	return string(text)
}

// readDocuments leaves out those that are empty.
func (r *reader) readDocuments(name string) (documents []document, err error) {
	content, err := r.readFile(name)
	if err != nil {
		return nil, err
	}
	text := comment.ReplaceAllString(lineStarts.ReplaceAllString(decode(content), "\n"), "--- #")
	from, lines := 0, 0
	for _, next := range append(separator.FindAllStringIndex(text, -1), []int{len(text)}) {
		part := text[from:next[0]]
		found := document{file: name, linesBefore: lines}
		if err := r.parse(&found, []byte(part)); err != nil {
			return nil, err
		} else if found.value != nil {
			documents = append(documents, found)
		}
		from, lines = next[0], lines+strings.Count(part, "\n")
	}
	return documents, nil
}

func (r *reader) parse(d *document, text []byte) error {
	var whole yamlnodes.Node
	decoder := yamlnodes.NewDecoder(bytes.NewReader(text))
	err := decoder.Decode(&whole)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err == nil && len(whole.Content) > 0 {
		d.root = whole.Content[0]
		// To pass over the rest would prune what it declares.
		if !errors.Is(decoder.Decode(new(yamlnodes.Node)), io.EOF) {
			return d.errorAt(d.root.Line, "more follows the end of this object: put a line of --- between two objects, and check their indentation")
		}
		if err := r.check(d, d.root, 0, false); err != nil {
			return err
		}
		if text, err = yaml.YAMLToJSON(text); err == nil {
			err = utiljson.Unmarshal(text, &d.value)
		}
	}
	if err == nil {
		return nil
	}
	prefix := lineInText.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(prefix[1])
	return d.errorAt(max(line, 1), "this is not valid YAML: %.200s", err.Error()[len(prefix[0]):])
}

// check refuses a repeated key, and counts what aliases stand for against the limit.
func (r *reader) check(d *document, node *yamlnodes.Node, depth int, aliased bool) error {
	if aliased {
		r.bytes += len(node.Value) + 4
	}
	if depth > maxNesting || r.bytes > maxTotalBytes {
		return d.errorAt(node.Line, "%s", overBudget)
	}
	if node.Alias != nil {
		return r.check(d, node.Alias, depth+1, true)
	}
	keys := map[string]int{}
	for i, child := range node.Content {
		if node.Kind == yamlnodes.MappingNode && i%2 == 0 && child.Value != "<<" {
			if first, repeated := keys[child.Value]; repeated {
				return d.errorAt(child.Line, "%.80q is already set on line %d: remove one, or put --- between two objects", child.Value, d.linesBefore+first)
			}
			keys[child.Value] = child.Line
		}
		if err := r.check(d, child, depth+1, aliased); err != nil {
			return err
		}
	}
	return nil
}

func (d document) errorAt(line int, format string, args ...any) *Error {
	return &Error{File: d.file, Line: d.linesBefore + line, Message: fmt.Sprintf(format, args...)}
}

// errorIn names the line of a field, or of as much of its path as is there.
func (d document) errorIn(field, format string, args ...any) *Error {
	line, _ := d.locate(field)
	return d.errorAt(line, format, args...)
}

// locate follows a path such as spec.steps[0].env[HOME], and also returns the part that it could not follow.
func (d document) locate(field string) (line int, rest string) {
	node, line, rest := d.root, d.root.Line, "."+strings.TrimPrefix(field, ".")
	for i := 0; i < len(node.Content); i++ {
		child, key := node.Content[i], strconv.Itoa(i)
		at := child.Line
		if node.Kind == yamlnodes.MappingNode {
			i++
			child, key = node.Content[i], child.Value
		}
		for _, step := range []string{"." + key, "[" + key + "]"} {
			if after, found := strings.CutPrefix(rest, step); found && (after == "" || after[0] == '.' || after[0] == '[') {
				node, line, rest, i = child, at, after, -1
				break
			}
		}
	}
	return line, rest
}
