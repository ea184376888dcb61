package copyfiles

import (
	"context"
	"fmt"
	"io/fs"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	v1 "coppice.dev/coppice/apis/v1"
)

// maxSteps is the limit of a Template's steps, which the store checks only after the packing.
const maxSteps = 256

// Needed reports whether Fill has anything to do.
func Needed(object *unstructured.Unstructured) bool { return len(unfilledCopies(object)) > 0 }

// Fill packs files for each copy step of a Template that has a from and no upload, stores the tar and
// sets upload to its key. It leaves other objects alone, and malformed steps for the store to refuse.
// files is as for Open. Nothing is stored unless every step can be packed.
func Fill(ctx context.Context, object *unstructured.Unstructured, files fs.FS, store Store) error {
	copies := unfilledCopies(object)
	if len(copies) == 0 {
		return nil
	}
	if len(copies) > maxSteps {
		return fmt.Errorf("spec.steps: a template has at most %d steps", maxSteps)
	}
	folder, err := Open(files)
	if err != nil {
		return err
	}
	keys := map[string]string{}
	var uploads []*Upload
	for _, c := range copies {
		if keys[c.from] != "" {
			continue
		}
		upload, err := folder.Pack(ctx, c.from)
		if err != nil {
			return fmt.Errorf("spec.steps[%d].copy.from: %w", c.index, err)
		}
		keys[c.from], uploads = upload.Key, append(uploads, upload)
	}
	for _, upload := range uploads {
		if err := upload.Send(ctx, store); err != nil {
			return fmt.Errorf("upload %.200q: %w", upload.From, err)
		}
	}
	for _, c := range copies {
		c.fields["upload"] = keys[c.from]
	}
	return nil
}

type copyStep struct {
	index  int
	from   string
	fields map[string]any
}

func unfilledCopies(object *unstructured.Unstructured) (copies []copyStep) {
	if object.GroupVersionKind() != v1.GroupVersion.WithKind("Template") {
		return nil
	}
	field, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "steps")
	steps, _ := field.([]any)
	for i, each := range steps {
		step, _ := each.(map[string]any)
		fields, _ := step["copy"].(map[string]any)
		if from, _ := fields["from"].(string); from != "" && fields["upload"] == nil && fields["content"] == nil {
			copies = append(copies, copyStep{i, from, fields})
		}
	}
	return copies
}
