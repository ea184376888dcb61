//go:build linux

package host

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestAHostWithItsMemoryCommittedRefusesNewSandboxesUntilOneGoes(t *testing.T) {
	t.Parallel()
	// Under hack/isolate sandboxes have at most 12 GiB, so this admits less than 128 MiB. It needs a host of 6 GiB.
	d := withoutPool(t, harness.Options{Flags: []string{"--memory-overcommit", "0.01"}})
	spec := v1.SandboxSpec{Resources: v1.Resources{Memory: quantity("40Mi")}}
	first := inhabit(t, d, d.NewSandbox(t, spec))
	var admitted []*v1.Sandbox
	waiting := &v1.Sandbox{}
	for i := 0; waiting.Status.Phase != v1.SandboxPending; i++ {
		if i == 3 {
			t.Fatal("160 MiB were admitted")
		}
		if waiting.Name != "" {
			admitted = append(admitted, waiting)
		}
		waiting = &v1.Sandbox{ObjectMeta: named(fmt.Sprint("more-", i)), Spec: spec}
		must(t, d.Client.Create(t.Context(), waiting))
		harness.Eventually(t, func() error {
			if err := d.Refresh(t.Context(), waiting); err != nil || waiting.Status.Phase != "" {
				return err
			}
			return fmt.Errorf("%s has no status", waiting.Name)
		})
	}
	contains(t, awaitCondition(t, d, waiting, v1.ConditionReconciling, v1.ReasonHostFull), "--memory-overcommit")
	first.requireUntouched(t, d)
	must(t, d.DeleteSandbox(t.Context(), first.Sandbox))
	must(t, d.WaitReady(t.Context(), waiting))
	awaitOnly(t, d, append(admitted, waiting)...)
}

func TestASandboxLargerThanTheHostIsRefused(t *testing.T) {
	t.Parallel()
	sandbox := &v1.Sandbox{ObjectMeta: named("huge"), Spec: v1.SandboxSpec{Resources: v1.Resources{Memory: quantity("8Ti")}}}
	must(t, shared.Client.Create(t.Context(), sandbox))
	contains(t, awaitCondition(t, shared, sandbox, v1.ConditionStalled, v1.ReasonUnsupported), "resources.memory is 8Ti")
}

// smallDisk mounts a file system of its own, in a loop file.
func smallDisk(t *testing.T, size string) string {
	t.Helper()
	file, dir := filepath.Join(t.TempDir(), "disk"), t.TempDir()
	harness.Command(t.Context(), "mkfs.ext4", "-q", "-m", "0", file, size).Must(t)
	harness.Command(t.Context(), "mount", "-o", "loop", file, dir).Must(t)
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

func TestAFullDiskRefusesNewSandboxesAndHarmsNone(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t, "900M")
	d := withoutPool(t, harness.Options{Dir: filepath.Join(disk, "data")})
	bystander := inhabit(t, d, d.NewSandbox(t, v1.SandboxSpec{}))
	doomed := d.NewSandbox(t, v1.SandboxSpec{})

	t.Log("another program fills the disk")
	filler := filepath.Join(disk, "filler")
	if _, err := harness.Command(t.Context(), "fallocate", "--length", "1G", filler).Text(); err == nil {
		t.Fatal("the disk did not fill")
	}
	d.MustShell(t, bystander.Sandbox, writeFile(8))
	contains(t, fmt.Sprint(d.Client.Create(t.Context(), &v1.Sandbox{ObjectMeta: named("refused")})), "disk is full", "free some space")
	must(t, d.DeleteSandbox(t.Context(), doomed))
	bystander.requireUntouched(t, d)
	must(t, os.Remove(filler))

	t.Log("a sandbox fills it")
	hog := d.NewSandbox(t, v1.SandboxSpec{})
	// Its quota is larger than the disk. The loop outlasts the pool's growth.
	hogging := `for round in 1 2 3 4; do for i in $(seq 64); do fallocate --length 16M part-$round-$i || break; done; sleep 2; done 2>&1`
	contains(t, d.MustShell(t, hog, hogging), "No space left")
	waiting := &v1.Sandbox{ObjectMeta: named("waiting")}
	must(t, d.Client.Create(t.Context(), waiting))
	contains(t, awaitCondition(t, d, waiting, v1.ConditionReconciling, v1.ReasonHostFull), "free some space")
	bystander.requireUntouched(t, d)
	must(t, d.DeleteSandbox(t.Context(), hog))
	must(t, d.WaitReady(t.Context(), waiting))
	d.MustShell(t, waiting, writeFile(8))
	d.MustShell(t, bystander.Sandbox, writeFile(8))
}
