package conformance

import (
	"os"
	"path/filepath"
	"time"

	"coppice.dev/coppice/hostdriver"
)

// stillness is how long a frozen instance is watched. A slow host can only hide a failure.
const stillness = 100 * time.Millisecond

// ticker is a process whose progress the host sees without the agent.
type ticker struct {
	t    *trial
	file string
}

// startTicker has root append to a volume, while two more of its processes try to keep everything running.
func (b *box) startTicker() ticker {
	volume := b.t.openVolume(defaultQuota)
	b.mount(volume.at("/ticks"))
	b.succeeds(`sudo python3 -c '
import os, signal, time
ticks = os.open("/ticks/count", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
os.setsid() if os.fork() == 0 else os._exit(0)
os.fork() and os.fork()
for _ in range(60000):
    os.write(ticks, b".")
    os.killpg(0, signal.SIGCONT)
    time.sleep(0.005)' >/dev/null 2>&1`)
	tick := ticker{b.t, filepath.Join(volume.folder, "count")}
	tick.requireRunning()
	return tick
}

func (k ticker) count() int64 {
	info, err := os.Lstat(k.file)
	k.t.must(err, "reading a volume from the host")
	return info.Size()
}

func (k ticker) requireRunning() {
	for from := k.count(); k.count() == from; time.Sleep(5 * time.Millisecond) {
		k.t.must(k.t.ctx.Err(), "waiting for a process to run")
	}
}

func (k ticker) requireStill() {
	from := k.count()
	time.Sleep(stillness)
	k.t.require(k.count() == from, "a process ran in a frozen instance")
}

func (b *box) freeze() { b.t.must(b.Freeze(b.t.ctx), "freezing") }
func (b *box) thaw()   { b.t.must(b.Thaw(b.t.ctx), "thawing") }

func freezeKeepsProcesses(t *trial) {
	b, neighbour := t.newBox(defaultLimits), t.newBox(defaultLimits)
	tick := b.startTicker()
	sleeper := b.succeeds("sleep 601 >/dev/null 2>&1 & echo $!")
	// In a session of its own, or the end of its shell would hang it up.
	stopped := b.succeeds(`python3 -c 'import os; os.setsid(); os.execlp("sleep", "sleep", "602")' >/dev/null 2>&1 & echo $!`)
	b.eventually("pgrep -fx 'sleep 601' && pgrep -fx 'sleep 602'")
	b.succeeds("kill -STOP " + stopped)
	isStopped := "ps -o state= -p " + stopped + " | grep -q T"
	b.eventually(isStopped)

	// One command's stream stays open through every round.
	streamed := make(chan string, 1)
	go func() {
		output, _, _ := b.run(t.ctx, "echo before; touch began; until test -e go; do sleep 0.05; done; echo after")
		streamed <- output
	}()
	b.eventually("test -e began")

	b.thaw()
	for range 3 {
		b.freeze()
		b.freeze()
		tick.requireStill()
		neighbour.requireAlive()
		b.thaw()
		b.thaw()
		tick.requireRunning()
	}
	b.prints("pgrep -fx 'sleep 601'", sleeper)
	b.succeeds(isStopped)
	b.succeeds("touch go")
	output := <-streamed
	t.require(output == "before\nafter", "a command that spanned the freezes printed %q", output)
}

func frozenInstanceIsManaged(t *trial) {
	b, destroyed := t.newBox(defaultLimits), t.newBox(defaultLimits)
	tick := b.startTicker()
	b.freeze()
	destroyed.freeze()
	b.adoptAgain()
	t.destroy(destroyed.link.ID)

	larger := defaultLimits
	larger.Memory *= 2
	t.must(b.SetLimits(t.ctx, larger), "raising a frozen instance's limits")
	b.awaitUsage("some memory", func(usage hostdriver.Usage) bool { return usage.Memory > 0 })
	volume := t.openVolume(defaultQuota)
	b.mount(volume.at("/kept"))
	b.mount(volume.at("/ended"))
	b.unmount(volume.at("/ended"))
	tick.requireStill()

	b.thaw()
	tick.requireRunning()
	b.succeeds("touch /kept/file && test ! -e /ended/file")
	b.freeze()
	b.kill()
}
