package conformance

import (
	"fmt"
	"strings"
	"time"

	"coppice.dev/coppice/hostdriver"
)

// holdMemory is a script that touches that much memory and keeps it. FreeBSD
// looks once a second, so a script that should be killed has to keep it for longer.
func holdMemory(mebibytes int, keep time.Duration) string {
	return fmt.Sprintf(`python3 -c 'import time; held = b"x" * (%d << 20); time.sleep(%g)'`, mebibytes, keep.Seconds())
}

const briefly, untilKilled = 1500 * time.Millisecond, 20 * time.Second

// writeFile is a script that writes that much, in bytes that do not compress.
func writeFile(mebibytes int) string {
	return fmt.Sprintf("dd if=/dev/urandom of=~/big bs=1048576 count=%d conv=fsync", mebibytes)
}

func memoryIsLimited(t *trial) {
	b := t.newBox(defaultLimits)
	b.succeeds("sleep 601 >/dev/null 2>&1 &")
	b.succeeds(holdMemory(32, briefly))
	b.fails(holdMemory(256, untilKilled))
	b.requireAlive()
	b.succeeds("pgrep -fx 'sleep 601'")
	b.awaitUsage("some memory, within its limit", func(usage hostdriver.Usage) bool { return usage.Memory > 0 && usage.Memory < defaultLimits.Memory })
}

func processesAreLimited(t *trial) {
	limits := defaultLimits
	// FreeBSD counts shared pages once for each process.
	limits.Memory *= 4
	b := t.newBox(limits)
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
	// FreeBSD counts whole seconds and throttles by the second, so the measure runs from one count to a later one.
	first := b.awaitUsage("a second", func(usage hostdriver.Usage) bool { return usage.CPU >= time.Second })
	began := time.Now()
	last := b.awaitUsage("another second", func(usage hostdriver.Usage) bool { return usage.CPU >= first.CPU+time.Second })
	// A busy host only lowers the share, so this cannot fail by chance.
	share := (last.CPU - first.CPU).Seconds() / time.Since(began).Seconds()
	t.require(share < 0.6, "a limit of 0.25 cores let it use %.2f", share)
}

func (b *box) awaitUsage(what string, reached func(hostdriver.Usage) bool) hostdriver.Usage {
	for deadline := time.Now().Add(casePatience / 3); ; time.Sleep(20 * time.Millisecond) {
		usage, err := b.Usage(b.t.ctx)
		b.t.must(err, "reading usage")
		if reached(usage) {
			return usage
		}
		b.t.require(time.Now().Before(deadline) && b.t.ctx.Err() == nil, "it should use %s, and is said to use %+v", what, usage)
	}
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
	b.succeeds(holdMemory(160, briefly))
	b.awaitUsage("little memory", func(usage hostdriver.Usage) bool { return usage.Memory < defaultLimits.Memory/2 })
	t.must(b.SetLimits(t.ctx, defaultLimits), "lowering limits")
	b.fails(holdMemory(160, untilKilled))
	t.must(t.driver.Storage().SetQuota(t.ctx, b.link.ID, defaultQuota/4), "lowering the quota")
	b.fails(writeFile(32))
	t.must(t.driver.Storage().SetQuota(t.ctx, b.link.ID, defaultQuota*2), "raising the quota")
	b.succeeds(writeFile(32))
}
