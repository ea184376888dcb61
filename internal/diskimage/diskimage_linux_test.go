package diskimage

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheLargestPartitionIsRead(t *testing.T) {
	ext := smallImage(t, "-t ext4")
	for _, label := range []string{"dos", "gpt"} {
		work := t.TempDir()
		shell(t, work, `truncate -s 12M image
			printf 'label: `+label+`\nstart=2048,size=1024\nstart=4096,size=4096\nstart=8192,size=8192\n' | sfdisk -q image
			truncate -s 4M swap; mkswap swap; dd if=swap of=image seek=8192 conv=notrunc
			dd if=`+ext+` of=image seek=4096 conv=notrunc`)
		dir, err := unpack(t, work+"/image", 1<<20)
		must(t, err)
		if contents, err := os.ReadFile(dir + "/link/file"); string(contents) != "hello\n" {
			t.Errorf("%s: got %q, %v", label, contents, err)
		}
		shell(t, work, `printf XFSB | dd of=image seek=8192 conv=notrunc`)
		refuses(t, work+"/image", "its largest partition is XFS")
	}
}

func TestAttributesAndAccessListsAreKept(t *testing.T) {
	work := t.TempDir()
	shell(t, work, "mkdir source; echo hi >source/file")
	const none = "\xff\xff\xff\xff"
	want := map[string]string{
		"user.a=b": "c", "user.empty": "", "user.block": strings.Repeat("b", 500), "user.inode": strings.Repeat("i", 2000),
		"security.capability":     "\x01\x00\x00\x02\x00\x20" + strings.Repeat("\x00", 14),
		"system.posix_acl_access": "\x02\x00\x00\x00" + "\x01\x00\x06\x00" + none + "\x02\x00\x04\x00\xe8\x03\x00\x00" + "\x04\x00\x04\x00" + none + "\x10\x00\x04\x00" + none + "\x20\x00\x04\x00" + none,
	}
	for name, value := range want {
		must(t, unix.Setxattr(work+"/source/file", name, []byte(value), 0))
	}
	shell(t, work, "mke2fs -q -t ext4 -b 1024 -O ea_inode,inline_data -d source image 4M")
	dir, err := unpack(t, work+"/image", 1<<20)
	must(t, err)
	for name, value := range want {
		got := make([]byte, 4096)
		n, err := unix.Getxattr(dir+"/file", name, got)
		if err != nil || !bytes.Equal(got[:n], []byte(value)) {
			t.Errorf("%s is %.60q, %v", name, got[:max(n, 0)], err)
		}
	}
}

// Unlike mkfs, the kernel interleaves files, leaves deleted entries behind and reserves blocks that hold old bytes.
func TestWhatTheKernelWroteIsReadAsTheKernelReadsIt(t *testing.T) {
	for _, options := range []string{"-t ext4 -b 1024 -O inline_data", "-t ext3 -b 1024"} {
		work := t.TempDir()
		shell(t, work, `mke2fs -qF `+options+` image 32M; mkdir mounted; mount -o loop image mounted; cd mounted; rmdir lost+found
			head -c 20M /dev/urandom >old; sync old; rm old; sync -f .; fallocate -l 8M reserved || true
			mkdir many few; touch many/name-{1..2000} few/{1..8}; rm many/*7 few/2
			for i in {1..150}; do head -c 3000 /dev/urandom | tee -a one >>two; sync one two; done
			seq 40 >short`)
		want := describe(t, work+"/mounted")
		shell(t, work, "umount mounted")
		dir, err := unpack(t, work+"/image", 32<<20)
		must(t, err)
		sameFiles(t, dir, want)
	}
}
