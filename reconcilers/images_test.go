package reconcilers

import (
	"context"
	"errors"
	"io"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
)

// slowBuilder stands in for a real build, which needs a mirror. It ends each build with the image that it is sent.
type slowBuilder struct {
	hostdriver.Driver
	Waker
	source  imageSource
	changed chan struct{}
}

type imageSource struct {
	hostdriver.Images
	stored []hostdriver.Image
	finish chan hostdriver.Image
}

func (b slowBuilder) Images() hostdriver.Images { return b.source }
func (b slowBuilder) ImagesChanged()            { b.changed <- struct{}{} }

func (imageSource) Builtins() []string                                 { return []string{"base"} }
func (s imageSource) List(context.Context) ([]hostdriver.Image, error) { return s.stored, nil }
func (s imageSource) Build(context.Context, string, io.Writer) (hostdriver.Image, error) {
	return <-s.finish, nil
}

func TestABuildRunsOnceInTheBackgroundWhileAnOlderImageServes(t *testing.T) {
	for before, stored := range map[string][]hostdriver.Image{"": nil, "old": {{Digest: "old", Builtin: "base"}}} {
		builder := slowBuilder{source: imageSource{stored: stored, finish: make(chan hostdriver.Image)}, changed: make(chan struct{})}
		host := &Host{driver: builder, waker: builder, lifetime: t.Context()}
		host.images.host = host
		if err := host.images.load(t.Context()); err != nil {
			t.Fatal(err)
		}
		for range 2 {
			digest, err := host.images.get("base")
			failure, waits := errors.AsType[*Failure](err)
			if digest != before || waits != (before == "") || waits && failure.Reason != v1.ReasonBuilding {
				t.Errorf("with %q stored, it gave %q, %v", before, digest, err)
			}
		}
		builder.source.finish <- hostdriver.Image{Digest: "new", Builtin: "base", Current: true}
		<-builder.changed
		if digest, err := host.images.get("base"); digest != "new" || err != nil {
			t.Errorf("after the build, it gave %q, %v", digest, err)
		}
		// A second build would never end.
		host.tasks.Wait()
	}
}
