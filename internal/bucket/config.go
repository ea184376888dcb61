// Package bucket reaches S3-compatible buckets: by a client, and as a folder that
// rclone serves. It is not offered to other programs.
//
// Nothing here has a default endpoint or looks for keys by itself.
package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	// defaultRegion is what servers without regions expect in a signature.
	defaultRegion = "us-east-1"
	longestPrefix = 512
	longestKey    = 512
)

var (
	regionName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$`)
	hostName   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)
)

// Place is a bucket, or the part of one beneath a prefix.
type Place struct {
	// Endpoint is the server's URL, with no path.
	Endpoint string
	Bucket   string
	// Prefix is a folder of the bucket, or empty. Slashes at its ends mean nothing.
	Prefix string
	// Region may be empty if the server has none, or Endpoint names it as Amazon's do.
	Region string
}

// Keys open a bucket. White space around them, as a file or `echo` leaves, means nothing.
type Keys struct {
	AccessKey, SecretKey string
}

// String keeps the keys out of logs and messages.
func (Keys) String() string { return "(keys)" }

// Check refuses a place that is mistyped. It does not use the network.
func (p Place) Check() error {
	if _, err := p.server(); err != nil {
		return err
	}
	if err := s3utils.CheckValidBucketNameStrict(p.Bucket); err != nil {
		return fmt.Errorf("%.80q is not a bucket's name (%v): give the name alone, such as my-data, and any folder as the prefix", p.Bucket, err)
	}
	if p.Region != "" && !regionName.MatchString(p.Region) {
		return fmt.Errorf("%.80q is not a region: write one such as eu-central-1, or leave it out", p.Region)
	}
	return checkPrefix(p.folder())
}

func checkPrefix(folder string) error {
	if len(folder) > longestPrefix {
		return fmt.Errorf("the prefix is longer than %d bytes", longestPrefix)
	}
	// rclone writes awkward characters as these look-alikes, and would read them back as the originals.
	awkward := func(r rune) bool {
		return unicode.IsControl(r) || strings.ContainsRune(`\／．‛`, r) || unicode.Is(controlPictures, r)
	}
	if !utf8.ValidString(folder) || strings.ContainsFunc(folder, awkward) {
		return fmt.Errorf("the prefix %q has a backslash, a control character or a look-alike of a slash or dot: remove it", folder)
	}
	for part := range strings.SplitSeq(folder, "/") {
		if folder != "" && (part == "" || part == "." || part == "..") {
			return fmt.Errorf(`the prefix %q has a part that is empty, "." or "..": write one such as team/data`, folder)
		}
	}
	return nil
}

var controlPictures = &unicode.RangeTable{R16: []unicode.Range16{{Lo: '␀', Hi: '␡', Stride: 1}}}

// server never quotes the endpoint, which may hold a password.
func (p Place) server() (*url.URL, error) {
	server, err := url.Parse(p.Endpoint)
	if err != nil || server.Scheme != "http" && server.Scheme != "https" || server.Hostname() == "" {
		return nil, errors.New("the endpoint must be a URL that starts with https:// or http://, such as https://s3.example.org")
	}
	if server.User != nil {
		return nil, errors.New("the endpoint must not hold a user or password: give the keys apart from it")
	}
	if strings.Trim(server.Path, "/") != "" || server.RawQuery != "" || server.Fragment != "" {
		return nil, errors.New("the endpoint must end after its host and port: give the bucket and the prefix apart from it")
	}
	if port, err := strconv.ParseUint(cmp.Or(server.Port(), "443"), 10, 16); err != nil || port == 0 {
		return nil, errors.New("the endpoint's port must be from 1 to 65535")
	}
	if address, err := netip.ParseAddr(server.Hostname()); err == nil {
		if err := checkAddress(address); err != nil {
			return nil, err
		}
	} else if !hostName.MatchString(server.Hostname()) {
		return nil, errors.New("the endpoint's host must be a name or an address")
	}
	return &url.URL{Scheme: server.Scheme, Host: server.Host}, nil
}

// checkAddress keeps requests away from where a cloud hands its machines their credentials.
func checkAddress(address netip.Addr) error {
	if address = address.Unmap(); address.IsLinkLocalUnicast() || address.IsMulticast() || address.IsUnspecified() || address.Zone() != "" {
		return fmt.Errorf("the endpoint's address %s is link-local, multicast or unspecified: give that of an S3 server", address)
	}
	return nil
}

func (p Place) folder() string { return strings.Trim(p.Prefix, "/") }

func (p Place) region(server *url.URL) string {
	return cmp.Or(p.Region, s3utils.GetRegionFromURL(*server), defaultRegion)
}

// Key returns the full key of an object beneath the prefix.
func (p Place) Key(name string) string {
	return strings.TrimPrefix(p.folder()+"/", "/") + name
}

func (k Keys) trimmed() Keys {
	return Keys{strings.TrimSpace(k.AccessKey), strings.TrimSpace(k.SecretKey)}
}

// Check refuses keys that are missing or mistyped, without quoting them.
func (k Keys) Check() error {
	k = k.trimmed()
	return cmp.Or(checkKey("access key", k.AccessKey), checkKey("secret key", k.SecretKey))
}

func checkKey(name, key string) error {
	switch {
	case key == "":
		return fmt.Errorf("the %s is empty", name)
	case len(key) > longestKey:
		return fmt.Errorf("the %s is longer than %d bytes", name, longestKey)
	case strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }):
		return fmt.Errorf("the %s has a line break, or another character that is not printable ASCII", name)
	}
	return nil
}
