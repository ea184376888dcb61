package manifests

import (
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Object is one that a commit declares. It has an apiVersion, a kind and a name.
type Object struct {
	unstructured.Unstructured
	// Uploads are the keys that its copy steps were given.
	Uploads []string

	// folder is where its copy steps read from.
	folder string
	source document
	// patches are those of a kustomization that name it.
	patches []document
}

// File is where it is declared.
func (o *Object) File() string { return o.source.file }

// Errorf blames the file and line that hold most of a field's path.
func (o *Object) Errorf(field, format string, args ...any) *Error {
	blamed := o.source
	_, least := blamed.locate(field)
	for _, patch := range o.patches {
		if _, rest := patch.locate(field); rest == "" && field != "metadata.name" || len(rest) < len(least) {
			blamed, least = patch, rest
		}
	}
	return blamed.errorIn(field, "%.63s/%.253s: "+format, append([]any{o.GetKind(), o.GetName()}, args...)...)
}

// objectsOf takes a List apart.
func objectsOf(source document, value any) (objects []*Object, err error) {
	fields, _ := value.(map[string]any)
	object := &Object{Unstructured: unstructured.Unstructured{Object: fields}, folder: path.Dir(source.file), source: source}
	if items, isList := fields["items"].([]any); isList && object.GetKind() == "List" {
		for i, item := range items {
			found, err := objectsOf(source.item(i), item)
			if err != nil {
				return nil, err
			}
			objects = append(objects, found...)
		}
		return objects, nil
	}
	switch {
	case object.GetAPIVersion() == "" || object.GetKind() == "":
		return nil, source.errorIn("", "this is not an object: give it an apiVersion and a kind, or move the file out of the manifests")
	case object.GetName() == "":
		return nil, source.errorIn("metadata.name", "the %.63s needs metadata.name, as a string", object.GetKind())
	}
	return []*Object{object}, nil
}

// item narrows a List's document to one of its items, unless that is written as an alias.
func (d document) item(i int) document {
	for pair := range slices.Chunk(d.root.Content, 2) {
		if len(pair) == 2 && pair[0].Value == "items" && i < len(pair[1].Content) {
			d.root = pair[1].Content[i]
		}
	}
	return d
}
