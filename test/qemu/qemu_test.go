//go:build linux

// Package qemu_test runs Coppice on Debian 12's own kernel, with cgroup v2 and
// systemd, in an emulated machine that has no network card.
package qemu_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"coppice.dev/coppice/test/harness"
)

// patience is under hack/test's own limit, so that a stuck guest still shows its console.
const patience = 25 * time.Minute

func TestCoppiceWorksOnDebiansKernelWithCgroupV2AndSystemd(t *testing.T) {
	must(t, harness.Isolated())
	digest, root, err := harness.Base()
	must(t, err)
	payload := t.TempDir()
	harness.Command(t.Context(), "cp", "-L", harness.Path("bin", "coppice"), harness.Path("bin", "coppice-guest"),
		harness.Path("hack", "isolate"), harness.Path("test", "qemu", "testdata", "run"), payload).Must(t)
	// This kernel has no simple quotas, so the ledger's other half is the one that counts.
	harness.Command(t.Context(), "go", "test", "-C", harness.Path(), "-c", "-vet=off", "-o", payload+"/", "./hostdriver/linux/disks").Must(t)
	must(t, os.WriteFile(filepath.Join(payload, "digest"), []byte(strings.TrimPrefix(digest, "sha256:")), 0o600))

	var last string
	boot(t, []string{harness.CachePath("qemu", "root.img"), diskOf(t, payload), diskOf(t, filepath.Dir(root))}, func(line string) {
		if last = line; strings.HasPrefix(line, "FAIL") {
			t.Error(line)
		} else {
			t.Log(line)
		}
	})
	if last != "every step passed" {
		t.Errorf("the guest's report ends with %q", last)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// diskOf makes a sparse ext4 disk that holds a folder's files.
func diskOf(t *testing.T, dir string) string {
	disk := filepath.Join(t.TempDir(), "disk")
	harness.Command(t.Context(), "mkfs.ext4", "-q", "-O", "^has_journal", "-d", dir, disk, "4G").Must(t)
	return disk
}

// boot runs the guest of hack/qemu-guest until it powers off, and reports each line of its second serial port.
// The guest's writes go to temporary files.
func boot(t *testing.T, disks []string, report func(line string)) {
	kernel, console := harness.CachePath("qemu", "vmlinuz"), filepath.Join(t.TempDir(), "console")
	if _, err := os.Stat(kernel); err != nil {
		t.Fatalf("%v: run `make test-full`", err)
	}
	args := append(strings.Fields("-M q35 -accel tcg -cpu qemu64 -smp 1 -m 3G -nodefaults -no-user-config -nic none -display none -no-reboot"),
		"-kernel", kernel, "-append", "root=/dev/nvme0n1 rw console=ttyS0 panic=-1 mitigations=off systemd.show_status=no",
		"-serial", "file:"+console, "-serial", "stdio", "-device", "nvme,serial=disks")
	for i, disk := range disks {
		args = append(args,
			"-drive", fmt.Sprintf("if=none,id=d%d,format=raw,snapshot=on,file=%s", i, strings.ReplaceAll(disk, ",", ",,")),
			"-device", fmt.Sprintf("nvme-ns,drive=d%d,nsid=%d", i, i+1))
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	qemu := harness.Command(ctx, "qemu-system-x86_64", args...)
	qemu.Stderr = t.Output()
	port, err := qemu.StdoutPipe()
	must(t, err)
	must(t, qemu.Start())
	t.Cleanup(func() {
		if text, _ := os.ReadFile(console); t.Failed() {
			t.Logf("the end of the guest's console:\n%s", text[max(0, len(text)-8<<10):])
		}
	})
	for lines := bufio.NewScanner(port); lines.Scan(); {
		report(lines.Text())
	}
	must(t, qemu.Wait())
}
