package archive

import (
	"fmt"
	"io"
	"strings"

	"coppice.dev/coppice/internal/signing"
)

// A signed archive begins with a seal: a line with each part's last checksum, and signatures of those.
// It comes first so that a host can refuse an archive before it unpacks any of it.
const (
	sealMagic   = "coppice-signed "
	sealVersion = "1"
	maxSeal     = 4 << 10
)

var errNotAsSealed = fmt.Errorf("%w: the %s has changed since it was signed; get the original", signing.ErrRefused, signing.SnapshotArchive)

// Begins reports whether an archive, signed or not, starts with these bytes.
func Begins(start []byte) bool {
	return strings.HasPrefix(string(start), magic) || strings.HasPrefix(string(start), sealMagic)
}

// Seal reads what comes before the first part, which may be nothing. From then on, a part fails unless it is as the seal says.
func (r *Reader) Seal() (signing.Subject, error) {
	subject := signing.Subject{Kind: signing.SnapshotArchive}
	start, err := r.from.Peek(len(sealMagic))
	if !strings.HasPrefix(sealMagic, string(start)) {
		return subject, nil
	}
	if err != nil {
		return subject, truncated(err)
	}
	line, err := (&Part{from: r.from, sum: NewSum()}).line(maxSeal)
	if err != nil {
		return subject, err
	}
	words := strings.Split(line, " ")
	if words[1] != sealVersion {
		return subject, fmt.Errorf("%w: its signatures have version %.20q of their format; upgrade Coppice", ErrForeign, words[1])
	}
	if len(words) != 5 || !checksum.MatchString(words[2]) || !checksum.MatchString(words[3]) {
		return subject, damaged("the line with its signatures is malformed")
	}
	r.sealed, r.sealLength = map[Kind]string{Image: words[2], Layer: words[3]}, int64(len(line)+1)
	subject.Checksums, subject.Signatures = words[2:4], words[4]
	return subject, nil
}

// finish reads a part's last checksum, and returns it.
func (p *Part) finish() (string, error) {
	sum := p.sum.SHA256()
	err := p.verify()
	if err == nil && p.sealed != "" && p.sealed != sum {
		err = errNotAsSealed
	}
	return sum, err
}

// Inspect reads a whole archive of any platform. It returns what its bytes are, with the signatures that it claims.
func Inspect(from io.Reader) (signing.Subject, error) {
	return NewReader(from, Platform{}).inspect()
}

func (r *Reader) inspect() (signing.Subject, error) {
	subject, err := r.Seal()
	if err != nil {
		return subject, err
	}
	subject.Checksums = nil
	for _, kind := range []Kind{Image, Layer} {
		part, err := r.Next(kind)
		if err != nil {
			return subject, err
		}
		if _, err := io.Copy(io.Discard, part.chunks()); err != nil {
			return subject, err
		}
		sum, err := part.finish()
		if err != nil {
			return subject, err
		}
		subject.Checksums = append(subject.Checksums, sum)
	}
	return subject, r.End()
}

// Sign copies a whole archive, under a seal with the signatures that sign returns.
func Sign(to io.Writer, from io.ReadSeeker, sign func(signing.Subject) (string, error)) error {
	reader := NewReader(from, Platform{})
	subject, err := reader.inspect()
	if err != nil {
		return err
	}
	signatures, err := sign(subject)
	if err != nil {
		return err
	}
	if _, err := from.Seek(reader.sealLength, io.SeekStart); err != nil {
		return err
	}
	if _, err := fmt.Fprintln(to, sealMagic+sealVersion, strings.Join(subject.Checksums, " "), signatures); err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return err
}
