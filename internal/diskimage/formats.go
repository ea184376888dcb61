package diskimage

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/diskfs/go-diskfs/partition"

	"coppice.dev/coppice/internal/diskimage/ext"
)

const (
	convertAdvice = "convert it with `qemu-img convert -O raw IMAGE raw.img`"
	copyAdvice    = "copy its files to a folder, and make an image of that with `mkfs.ext4 -d FOLDER raw.img SIZE`"
	swap          = "swap space"
)

type format struct {
	name      string
	at        int64
	signature string
	advice    string
}

// refused come before partition tables, since some start with a boot sector too.
var refused = []format{
	{"qcow2", 0, "QFI\xfb", convertAdvice},
	{"VMDK", 0, "KDMV", convertAdvice},
	{"VHDX", 0, "vhdxfile", convertAdvice},
	{"VHD", 0, "conectix", convertAdvice},
	{"VDI", 64, "\x7f\x10\xda\xbe", convertAdvice},
	{"an Android sparse image", 0, "\x3a\xff\x26\xed", "convert it with `simg2img IMAGE raw.img`"},
	{"gzip", 0, "\x1f\x8b\x08", "unpack it with `gunzip`"},
	{"xz", 0, "\xfd7zXZ\x00", "unpack it with `unxz`"},
	{"zstd", 0, "\x28\xb5\x2f\xfd", "unpack it with `unzstd`"},
	{"bzip2", 0, "BZh", "unpack it with `bunzip2`"},
	{"zip", 0, "PK\x03\x04", "unpack it with `unzip`"},
	{"tar", 257, "ustar", copyAdvice},
	{"SquashFS", 0, "hsqs", copyAdvice},
	{"XFS", 0, "XFSB", copyAdvice},
	{"LUKS", 0, "LUKS\xba\xbe", copyAdvice},
	{"LVM", 512, "LABELONE", copyAdvice},
	{"NTFS", 3, "NTFS    ", copyAdvice},
	{"exFAT", 3, "EXFAT   ", copyAdvice},
	{"FAT", 54, "FAT1", copyAdvice},
	{"FAT", 82, "FAT32   ", copyAdvice},
	{"EROFS", 1024, "\xe2\xe1\xf5\xe0", copyAdvice},
	{swap, 4086, "SWAPSPACE2", copyAdvice},
}

// refusedFarIn have their signatures where a disk that was used again, or a partition's files, may have the same bytes.
var refusedFarIn = []format{
	{"ISO 9660", 32769, "CD001", copyAdvice},
	{"btrfs", 65600, "_BHRfS_M", copyAdvice},
	{"UFS", 65536 + 1372, "\x19\x01\x54\x19", copyAdvice},
	{"UFS", 8192 + 1372, "\x54\x19\x01\x00", copyAdvice},
	{"ZFS", 16384, "\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01", copyAdvice},
}

func identify(image io.ReaderAt, formats []format) (format, bool) {
	for _, f := range formats {
		found := make([]byte, len(f.signature))
		if _, err := image.ReadAt(found, f.at); err == nil && string(found) == f.signature {
			return f, true
		}
	}
	return format{}, false
}

// locate returns the part of an image that is its file system: all of it, or its largest partition.
func locate(file *os.File, size int64) (*io.SectionReader, error) {
	if size == 0 {
		return nil, errors.New("it is empty")
	}
	image, subject := io.NewSectionReader(file, 0, size), "it"
	if _, known := identify(image, refused); !known && !ext.Is(image) {
		if largest := largestPartition(file, size); largest != nil {
			image, subject = largest, "its largest partition"
		}
	}
	f, known := identify(image, refused)
	if !known && ext.Is(image) {
		return image, nil
	}
	if !known {
		f, known = identify(image, refusedFarIn)
	}
	if known {
		return nil, fmt.Errorf("%s is %s, and only raw ext2, ext3 and ext4 can be read: %s", subject, f.name, f.advice)
	}
	return nil, fmt.Errorf("%s is not raw ext2, ext3 or ext4: make such an image with `mkfs.ext4 -d FOLDER raw.img SIZE`", subject)
}

// largestPartition is nil if there is no MBR or GPT with a partition.
func largestPartition(file *os.File, size int64) (largest *io.SectionReader) {
	const sectorSize = 512
	table, err := partition.Read(tableFile{file, io.NewSectionReader(file, 0, size)}, sectorSize, sectorSize)
	if err != nil {
		return nil
	}
	var most int64
	for _, p := range table.GetPartitions() {
		start, length := p.GetStart(), p.GetSize()
		if start <= 0 || length <= most {
			continue
		}
		// One that is cut short is still chosen, so that the message says so.
		part := io.NewSectionReader(file, start, max(min(length, size-start), 0))
		if f, _ := identify(part, refused); f.name != swap {
			largest, most = part, length
		}
	}
	return largest
}

// tableFile seeks without a system call, which the child may not make.
type tableFile struct {
	*os.File
	position *io.SectionReader
}

func (t tableFile) Seek(offset int64, whence int) (int64, error) {
	return t.position.Seek(offset, whence)
}
