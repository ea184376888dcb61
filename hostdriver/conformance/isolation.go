package conformance

import (
	"os"
	"strconv"
)

func commandsRun(t *trial) {
	b := t.newBox(defaultLimits)
	b.prints("id -un; pwd", "user\n/home/user")
	b.prints("sudo id -u", "0")
	b.prints("sudo touch /made && ls -l /made | awk '{print $3}'", "root")
	b.succeeds("head -c 1 /dev/urandom >/dev/null && touch /tmp/file && python3 -c 'import os; os.openpty()'")
}

func instancesAreApart(t *trial) {
	first, second := t.newBox(defaultLimits), t.newBox(defaultLimits)
	t.require(first.link.Slot != second.link.Slot, "two instances hold slot %d", first.link.Slot)
	first.succeeds("echo private >~/note; sudo rm /etc/shells; sleep 601 >/dev/null 2>&1 &")
	first.eventually("pgrep -fx 'sleep 601'")
	second.succeeds("test ! -e ~/note && test -e /etc/shells")
	second.fails("pgrep -fx 'sleep 601'")

	onHost, err := os.CreateTemp("", "coppice-self-test")
	t.must(err, "making a file on the host")
	defer func() { _, _ = onHost.Close(), os.Remove(onHost.Name()) }()
	path := onHost.Name()
	output, code, err := second.run(t.ctx, "sudo test -e "+strconv.Quote(path))
	t.require(err == nil && code == 1, "the host's %s is visible: %d, %v: %s", path, code, err, output)
}

func rootIsConfined(t *trial) {
	b := t.newBox(defaultLimits)
	b.fails("sudo mount -t tmpfs tmpfs /mnt")
	b.fails("sudo mknod /disk b 8 0")
	b.succeeds("test ! -e /dev/mem")
	if t.driver.Capabilities().OS != "linux" {
		return
	}
	b.fails("sudo umount /proc/sys")
	b.fails("unshare --user true")
	b.fails("sudo unshare --net true")
	b.fails("sudo ip link set eth0 down")
	b.fails("sudo cat /proc/1/environ")
	b.fails("sudo ls /proc/1/fd/5/")
	b.fails("echo 1 | sudo tee /proc/sys/net/ipv4/ip_forward")
	b.prints("sudo awk '/^(CapBnd|Seccomp):/ {print $2}' /proc/self/status", "00000000a00405fb\n2")
	b.succeeds("awk '$1 != 0 || $2 < 65536 {exit 1}' /proc/self/uid_map")
	for _, kind := range []string{"user", "pid", "net", "mnt", "ipc", "uts", "cgroup"} {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		t.must(err, "reading a namespace")
		t.require(b.succeeds("readlink /proc/self/ns/"+kind) != ours, "it shares the host's %s namespace", kind)
	}
	b.succeeds("for signal in HUP INT QUIT ABRT SEGV TERM STOP KILL; do sudo kill -s $signal 1; done")
	b.requireAlive()
}

func killFindsDescendants(t *trial) {
	b := t.newBox(defaultLimits)
	b.succeeds("sleep 601 >/dev/null 2>&1 &")
	// One child leaves its session and parent, and another belongs to root.
	kill := b.background(`python3 -c 'import os; os.fork() or (os.setsid(), os.execlp("sleep", "sleep", "602"))'; sudo sleep 603`)
	defer kill()
	b.eventually("pgrep -fx 'sleep 602' && pgrep -fx 'sleep 603'")
	kill()
	b.eventually("! pgrep -fx 'sleep 60[23]'")
	b.succeeds("pgrep -fx 'sleep 601'")
}
