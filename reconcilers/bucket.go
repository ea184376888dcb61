package reconcilers

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/internal/bucket"
)

// bucketsFolder is in the host's, and has a folder for each volume that is a bucket's cache.
const bucketsFolder = "buckets"

// bucketMount is the bucket of one Volume. Whatever may wait for the bucket is done by its keeper, in the background.
type bucketMount struct {
	host  *Host
	id    hostdriver.ID
	mount bucket.Mount
	// changed is called when the health or the source has. It must not block.
	changed func()
	// respecified wakes the keeper.
	respecified chan struct{}

	mu     sync.Mutex
	spec   bucket.Spec
	health *Failure
	// dismiss ends the keeper and waits for it. It is nil while there is none.
	dismiss func()
}

func (h *Host) newBucketMount(id hostdriver.ID, changed func()) *bucketMount {
	return &bucketMount{host: h, id: id, mount: h.rcloneOf(id), changed: changed, respecified: make(chan struct{}, 1)}
}

func (h *Host) rcloneOf(id hostdriver.ID) bucket.Mount {
	return bucket.Mount{Dir: filepath.Join(h.options.Dir, bucketsFolder, string(id))}
}

// bucketSource is the folder to mount in sandboxes, or empty while there is none. It is quick,
// and another after each start of rclone. A call on the folder itself may wait for the bucket.
func (h *Host) bucketSource(id hostdriver.ID) string {
	return h.rcloneOf(id).Point()
}

// stopBucket ends the rclone, if any, of a volume that has no keeper. Unsent files stay in the volume.
func (h *Host) stopBucket(ctx context.Context, id hostdriver.ID) error {
	return h.rcloneOf(id).Remove(ctx)
}

// serve has the bucket mounted and kept so. It returns at once, with a *Failure unless all is well.
func (b *bucketMount) serve(spec bucket.Spec) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dismiss == nil {
		b.hireKeeper(spec)
	} else if spec != b.spec {
		select {
		case b.respecified <- struct{}{}:
		default:
		}
	}
	b.spec = spec
	if b.health == nil {
		return nil
	}
	return b.health
}

// hireKeeper needs b.mu.
func (b *bucketMount) hireKeeper(spec bucket.Spec) {
	// One that an earlier daemon started stays Ready, unless the keeper finds otherwise.
	if b.health = nil; !b.mount.Serves(spec) {
		b.health = &Failure{Reason: v1.ReasonConnecting, Message: "the bucket is being mounted"}
	}
	ctx, cancel := context.WithCancel(b.host.lifetime)
	var working sync.Mutex
	b.dismiss = func() {
		cancel()
		working.Lock()
		defer working.Unlock()
	}
	b.host.background(func(context.Context) {
		working.Lock()
		defer working.Unlock()
		(&bucketKeeper{bucketMount: b}).run(ctx)
	})
}

// release ends a mount that no sandbox uses. Unless told to discard them, it returns a *Failure while writes are unsent.
func (b *bucketMount) release(spec bucket.Spec, discard bool) error {
	if !discard {
		unsent, _, err := b.mount.Unsent(spec.Place, 1)
		if err != nil {
			return err
		}
		if len(unsent) > 0 {
			message := fmt.Sprintf("deletion waits until the bucket has every write, such as to %.200q; to drop those that it lacks, annotate the Volume with %s=true",
				unsent[0], v1.AnnotationDiscardUnsentWrites)
			if err := b.serve(spec); err != nil {
				message += ". Now " + err.Error()
			}
			return &Failure{Reason: v1.ReasonUnsentWrites, Message: message, RetryAfter: time.Second}
		}
	}
	b.mu.Lock()
	dismiss := b.dismiss
	b.dismiss = nil
	b.mu.Unlock()
	if dismiss != nil {
		dismiss()
	}
	if err := b.mount.Stop(b.host.lifetime); err != nil {
		return err
	}
	b.host.reached("stop rclone")
	if err := b.mount.Remove(b.host.lifetime); err != nil {
		return err
	}
	b.host.reached("forget bucket")
	return nil
}

// PurgeBuckets ends every rclone of an installation whose daemon has stopped.
// On FreeBSD their mounts go only with a call after the sandboxes have ended.
func PurgeBuckets(ctx context.Context, hostDir string) error {
	dir := filepath.Join(hostDir, bucketsFolder)
	ids, err := hostdriver.IDsIn(dir)
	for _, id := range ids {
		err = errors.Join(err, bucket.Mount{Dir: filepath.Join(dir, string(id))}.Stop(ctx))
	}
	return err
}

// CheckBuckets is the check of what Volumes of buckets need of the host.
func CheckBuckets() hostdriver.Check {
	return hostdriver.NewCheck("rclone and FUSE, for buckets", bucket.CheckHost(), bucket.HostFix).AsAdvice()
}
