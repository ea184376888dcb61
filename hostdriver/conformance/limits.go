package conformance

import (
	"fmt"
	"strings"
	"time"
)

// holdMemory is a script that touches that much memory and keeps it for a moment.
func holdMemory(mebibytes int) string {
	return fmt.Sprintf(`python3 -c 'import time; held = b"x" * (%d << 20); time.sleep(1)'`, mebibytes)
}

// writeFile is a script that writes that much, in bytes that do not compress.
func writeFile(mebibytes int) string {
	return fmt.Sprintf("dd if=/dev/urandom of=~/big bs=1048576 count=%d conv=fsync", mebibytes)
}

func memoryIsLimited(t *trial) {
	b := t.newBox(defaultLimits)
	b.succeeds("sleep 601 >/dev/null 2>&1 &")
	b.succeeds(holdMemory(32))
	b.fails(holdMemory(256))
	b.requireAlive()
	b.succeeds("pgrep -fx 'sleep 601'")
	usage, err := b.Usage(t.ctx)
	t.must(err, "reading usage")
	t.require(usage.Memory > 0 && usage.Memory < defaultLimits.Memory, "it is said to use %d bytes", usage.Memory)
}

func processesAreLimited(t *trial) {
	b := t.newBox(defaultLimits)
	// The bomb is bounded, so that a missing limit cannot harm the host.
	kill := b.background(`python3 -c '
import os, time
try:
    for _ in range(300):
        os.fork() or os.execlp("sleep", "sleep", "604")
    outcome = "unlimited"
except OSError:
    outcome = "limited"
open("outcome", "w").write(outcome)
time.sleep(600)'`)
	defer kill()
	b.eventually("test -s outcome")
	b.prints("cat outcome | cat", "limited")
	kill()
	b.eventually("! pgrep -fx 'sleep 604'")
	b.requireAlive()
}

func processorIsLimited(t *trial) {
	limits := defaultLimits
	limits.MilliCPU = 250
	b := t.newBox(limits)
	kill := b.background("touch started; while ((SECONDS < 120)); do :; done")
	defer kill()
	b.eventually("test -e started")
	began := time.Now()
	before, err := b.Usage(t.ctx)
	t.must(err, "reading usage")
	time.Sleep(2 * time.Second)
	after, err := b.Usage(t.ctx)
	t.must(err, "reading usage")
	// A busy host only lowers the share, so this cannot fail by chance.
	share := (after.CPU - before.CPU).Seconds() / time.Since(began).Seconds()
	t.require(share > 0 && share < 0.4, "a limit of 0.25 cores let it use %.2f", share)
}

func diskIsLimited(t *trial) {
	b, neighbour := t.newBox(defaultLimits), t.newBox(defaultLimits)
	output := b.fails(writeFile(96))
	t.require(strings.Contains(strings.ToLower(output), "quota exceeded"), "the write failed with: %s", output)
	used, err := t.driver.Storage().Used(t.ctx, b.link.ID)
	t.must(err, "reading disk usage")
	t.require(used > defaultQuota/2 && used < defaultQuota*3/2, "a full disk of %d bytes is said to hold %d", defaultQuota, used)
	b.requireAlive()
	neighbour.succeeds(writeFile(8))
	b.succeeds("rm ~/big")
	b.eventually(writeFile(8))
}

func limitsChange(t *trial) {
	b := t.newBox(defaultLimits)
	larger := defaultLimits
	larger.Memory *= 2
	t.must(b.SetLimits(t.ctx, larger), "raising limits")
	b.succeeds(holdMemory(160))
	t.must(b.SetLimits(t.ctx, defaultLimits), "lowering limits")
	b.fails(holdMemory(160))
	t.must(t.driver.Storage().SetQuota(t.ctx, b.link.ID, defaultQuota/4), "lowering the quota")
	b.fails(writeFile(32))
	t.must(t.driver.Storage().SetQuota(t.ctx, b.link.ID, defaultQuota*2), "raising the quota")
	b.succeeds(writeFile(32))
}
