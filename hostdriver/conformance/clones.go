package conformance

import (
	"coppice.dev/coppice/hostdriver"
)

// changes alters the image's files in every way that a layer must record.
const changes = `set -e
sudo rm /etc/shells
sudo rm -r /usr/share/misc
sudo mv /usr/share/doc /usr/share/renamed
sudo rm -r /var/log && sudo mkdir /var/log
mkdir -m 1750 ~/tree && cd ~/tree
echo one >file && ln file hard && ln -s /nowhere soft && mkfifo pipe
echo gone >removed && rm removed
sudo touch owned && sudo chown 1234:4321 owned && sudo chmod 4711 owned`

// survey prints what a copy must keep.
const survey = `sudo python3 -c '
import os
for top in "/home/user/tree", "/usr/share/renamed", "/var/log":
    for folder, _, files in sorted(os.walk(top)):
        for path in [folder] + [folder + "/" + name for name in sorted(files)]:
            s = os.lstat(path)
            print(path, oct(s.st_mode), s.st_uid, s.st_gid, path != folder and (s.st_nlink, s.st_size, s.st_mtime_ns))'`

func (t *trial) attributeScripts(file string) (set, get string) {
	if t.driver.Capabilities().OS == "freebsd" {
		return "setextattr user colour green " + file, "getextattr -qq user colour " + file
	}
	return `python3 -c 'import os; os.setxattr("` + file + `", "user.colour", b"green")'`,
		`python3 -c 'import os; print(os.getxattr("` + file + `", "user.colour").decode())'`
}

func (b *box) snapshot() hostdriver.ID {
	id := hostdriver.NewID()
	b.t.must(b.t.driver.Snapshots().Take(b.t.ctx, id, b.link.ID), "taking a snapshot")
	return id
}

func (t *trial) startClone(snapshot hostdriver.ID) *box {
	id := hostdriver.NewID()
	t.made = append(t.made, id)
	disk, err := t.driver.Snapshots().Clone(t.ctx, id, snapshot, t.image, defaultQuota)
	t.must(err, "cloning")
	return t.start(id, disk, defaultLimits)
}

func (b *box) startAgain() *box {
	disk, err := b.t.driver.Storage().Open(b.t.ctx, b.link.ID, b.t.image)
	b.t.must(err, "opening the disk")
	return b.t.start(b.link.ID, disk, defaultLimits)
}

func cloneKeepsEveryDetail(t *trial) {
	b := t.newBox(defaultLimits)
	setAttribute, getAttribute := t.attributeScripts("tree/file")
	b.succeeds(changes)
	b.succeeds(setAttribute)
	b.mount(t.openVolume(defaultQuota).at("/volume"))
	pid := b.succeeds("touch /volume/outside; sleep 601 >/dev/null 2>&1 & echo $!")
	want := b.succeeds(survey)
	snapshot := b.snapshot()
	b.succeeds("kill -0 " + pid + " && touch later")

	clone := t.startClone(snapshot)
	t.require(clone.link.Slot != b.link.Slot, "the clone has its source's slot")
	if t.driver.Capabilities().OS == "linux" {
		const bootID = "cat /proc/sys/kernel/random/boot_id"
		b.prints(bootID, b.succeeds(bootID))
		t.require(clone.succeeds(bootID) != b.succeeds(bootID), "two starts have one boot id")
	}
	t.destroy(b.link.ID)
	t.must(t.driver.Snapshots().Destroy(t.ctx, snapshot), "destroying the snapshot")

	clone.prints(survey, want)
	clone.prints(getAttribute, "green")
	clone.succeeds("for gone in /etc/shells /usr/share/misc /usr/share/doc /volume/outside later; do test ! -e $gone || exit; done")
	clone.prints("echo two >>tree/hard; cat tree/file; readlink tree/soft", "one\ntwo\n/nowhere")
	clone.fails("pgrep -fx 'sleep 601'")

	clone.freeze()
	t.startClone(clone.snapshot()).prints("test ! -e /etc/shells && cat tree/file", "one\ntwo")
}

func restoredDiskStarts(t *trial) {
	b := t.newBox(defaultLimits)
	b.succeeds("echo first >note")
	first := b.snapshot()
	b.succeeds("echo second >note; sudo rm /etc/shells")
	second := b.snapshot()
	b.fails(writeFile(96))

	// A pause that keeps only the disk must be able to end, however full that is.
	t.stop(b.link.ID)
	b = b.startAgain()
	b.succeeds("rm big")
	b.eventually(writeFile(8))
	b.fails(writeFile(96))
	restore := func(snapshot hostdriver.ID) {
		t.stop(b.link.ID)
		t.must(t.driver.Snapshots().Restore(t.ctx, b.link.ID, snapshot, t.image, defaultQuota), "restoring")
		b = b.startAgain()
	}
	restore(first)
	b.prints("test ! -e big && test -e /etc/shells && cat note", "first")
	b.eventually(writeFile(32))
	restore(second)
	b.prints("test ! -e big && test ! -e /etc/shells && cat note", "second")
}
