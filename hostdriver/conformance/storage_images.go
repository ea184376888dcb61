package conformance

import (
	"errors"
	"slices"

	"coppice.dev/coppice/hostdriver"
)

func imageIsCarried(t *storageTrial) {
	digest := newDigest()
	t.madeImages = append(t.madeImages, digest)
	write := func(note string, outcome error) (hostdriver.Image, error) {
		return t.store().ImageFiles().Write(t.ctx, func(root string) (string, error) {
			return digest, errors.Join(outcome, t.lending(func() {
				t.require(len(t.names(root)) == 0, "a new image has %v", t.names(root))
				t.furnish(root)
				t.leaveNote(root, note)
			}))
		})
	}
	cutShort := errors.New("cut short")
	_, err := write("half", cutShort)
	t.require(errors.Is(err, cutShort), "a write that was cut short gave %v", err)
	t.requireNotFound(t.store().ImageFiles().Read(t.ctx, digest, func(string) error { return nil }), "reading an image that was cut short")
	for _, note := range []string{"first", "second"} {
		image, err := write(note, nil)
		t.require(err == nil && image == hostdriver.Image{Digest: digest}, "writing an image gave %+v, %v", image, err)
	}
	images, err := t.store().Images().List(t.ctx)
	t.require(err == nil && slices.Contains(images, hostdriver.Image{Digest: digest}), "the images are %+v, %v", images, err)
	t.must(t.store().ImageFiles().Read(t.ctx, digest, func(root string) error {
		return t.lending(func() {
			t.requireFurnished(root)
			t.requireNote(root, "first")
		})
	}), "reading an image")

	id := hostdriver.NewID()
	t.made = append(t.made, id)
	_, err = t.disks().Create(t.ctx, id, digest, smallQuota)
	t.must(err, "making a disk from a written image")
	t.must(t.snapshots().ReadRoot(t.ctx, t.take(id), digest, func(root string) error {
		return t.lending(func() { t.requireNote(root, "first") })
	}), "reading a snapshot's root")
}
