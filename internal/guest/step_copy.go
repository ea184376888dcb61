package guest

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"coppice.dev/coppice/internal/agentapi"
)

// A copier places the entries of one copy step.
type copier struct {
	request agentapi.Copy
	source  agentapi.Source
	to      string
	owner   account
	// mode is nil if each entry keeps its own.
	mode *uint32
	// links are the places of the links made so far. Nothing is written through one.
	links  map[string]bool
	placed int
	buffer []byte
}

func copyFiles(config agentapi.Config, request agentapi.Copy, body *bufio.Reader) error {
	c, err := newCopier(config, request)
	if err != nil {
		return err
	}
	var stream io.Reader = body
	if magic, _ := body.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		if stream, err = gzip.NewReader(body); err != nil {
			return damagedUpload(err)
		}
	}
	archive := tar.NewReader(stream)
	for entries, nameBytes := 1, 0; ; entries++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return damagedUpload(err)
		}
		if nameBytes += len(header.Name); entries > agentapi.MaxCopyEntries || nameBytes > agentapi.MaxCopyNameBytes {
			return invalid("a copy is limited to %d entries and %d MiB of names: use several steps", agentapi.MaxCopyEntries, agentapi.MaxCopyNameBytes>>20)
		}
		if err := c.place(header, archive); err != nil {
			return fmt.Errorf("copying %.200q: %s", header.Name, messageOf(fileFailure(err)))
		}
	}
	// A gzip's checksum comes after the tar's end and its padding.
	if _, err := io.CopyN(io.Discard, stream, maxTarPaddingBytes); err != nil && !errors.Is(err, io.EOF) {
		return damagedUpload(err)
	}
	if c.placed == 0 {
		return invalid("%.200q matches nothing in the upload", request.From)
	}
	return nil
}

func damagedUpload(err error) error {
	return invalid("the upload is not a whole tar, plain or gzipped: send it again (%v)", err)
}

func newCopier(config agentapi.Config, request agentapi.Copy) (*copier, error) {
	who, err := templateCaller(config, "")
	if err != nil {
		return nil, err
	}
	c := &copier{request: request, owner: who.account, links: map[string]bool{}, buffer: make([]byte, transferBufferBytes)}
	if c.source, err = agentapi.ParseSource(request.From); err != nil {
		return nil, err
	}
	if c.to, err = who.resolveBeneath(config.Workdir, request.To); err != nil {
		return nil, err
	}
	if request.Mode != "" {
		mode, err := strconv.ParseUint(request.Mode, 8, 12)
		if err != nil {
			return nil, invalid("the mode %.20q is not octal, such as 0755", request.Mode)
		}
		c.mode = new(uint32(mode))
	}
	if request.Owner != "" {
		c.owner, err = who.accounts.ownerNamed(request.Owner)
	}
	return c, err
}

// ownerNamed reads USER or USER:GROUP. As in Docker, a number needs no account, and alone it is the group too.
func (a *accounts) ownerNamed(text string) (account, error) {
	name, group, _ := strings.Cut(text, ":")
	id, found := parseID(name)
	owner := account{uid: id, gid: id}
	if !found {
		owner, found = a.lookUp(name)
	}
	if found && group != "" {
		owner.gid, found = a.groupID(group)
	}
	if !found {
		return owner, invalid("the owner %.100q names a user or group that does not exist: make it in an earlier step, or give numbers", text)
	}
	return owner, nil
}

// locate returns where an entry goes beneath the destination, or "" if the source does not take it.
func (c *copier) locate(name string) (string, error) {
	name = path.Clean(name)
	if path.IsAbs(name) || strings.HasPrefix(name+"/", "../") || len(name) > maxPathBytes {
		return "", invalid("the name is too long, or leads out of the upload")
	}
	place, taken := c.source.Locate(name)
	if !taken {
		return "", nil
	}
	for parent := place; parent != "."; {
		if parent = path.Dir(parent); c.links[parent] {
			return "", invalid("it lies beneath a link of the same upload")
		}
	}
	return place, nil
}

func (c *copier) place(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	place, err := c.locate(header.Name)
	if place == "" {
		return err
	}
	c.placed++
	target, mode := path.Join(c.to, place), *cmp.Or(c.mode, new(uint32(header.Mode&0o7777)))
	if header.Typeflag == tar.TypeDir {
		return c.placeFolder(target, mode, place == ".")
	}
	if place == "." && c.toIsFolder() {
		if c.request.ToFile {
			return invalid("%s is a folder: add the new file's name to it", c.to)
		}
		target = path.Join(c.to, path.Base(c.source.Name))
	}
	if err := makeDirs(path.Dir(target), c.owner); err != nil {
		return err
	}
	if folder, _ := filepath.EvalSymlinks(path.Dir(target)); strings.HasPrefix(folder+"/", "/run/") || strings.HasPrefix(folder+"/", "/dev/") {
		return invalid("%s is in memory, and no template keeps it: copy to another folder", target)
	}
	// What was there goes first: it may be a link to elsewhere, or a program that is running.
	if info, err := os.Lstat(target); err == nil && info.IsDir() {
		return invalid("%s is a folder, which a file cannot replace", target)
	}
	if err := os.Remove(target); errors.Is(err, syscall.EBUSY) {
		return invalid("each sandbox gets a %s of its own: change it in a start command", target)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		return c.placeFile(target, mode, content)
	case tar.TypeSymlink:
		c.links[place] = true
		if err := os.Symlink(header.Linkname, target); err != nil {
			return err
		}
		return os.Lchown(target, int(c.owner.uid), int(c.owner.gid))
	case tar.TypeLink:
		first, err := c.locate(header.Linkname)
		if first == "" || c.links[first] {
			return cmp.Or(err, invalid("it is a hard link to %.200q, which is not a file of this copy", header.Linkname))
		}
		return os.Link(path.Join(c.to, first), target)
	}
	return invalid("only files, folders and links can be copied")
}

func (c *copier) toIsFolder() bool {
	last := c.request.To[strings.LastIndexByte(c.request.To, '/')+1:]
	return last == "" || last == "." || last == ".." || requireDir(c.to) == nil
}

// placeFolder leaves an existing folder as it is, so that a tree copied to / does not take over /etc.
func (c *copier) placeFolder(target string, mode uint32, isDestination bool) error {
	if requireDir(target) == nil {
		return nil
	}
	if err := makeDirs(target, c.owner); err != nil || isDestination {
		return err
	}
	return syscall.Chmod(target, mode)
}

func (c *copier) placeFile(target string, mode uint32, content io.Reader) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// The wrapper hides ReadFrom, which would take a new buffer for each file.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, c.buffer)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = damagedUpload(err)
	}
	// The mode comes last, since a change of owner clears the set-id bits.
	return cmp.Or(err, file.Chown(int(c.owner.uid), int(c.owner.gid)), syscall.Fchmod(int(file.Fd()), mode), file.Close())
}
