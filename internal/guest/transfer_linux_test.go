package guest_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"testing"
)

func (a *agent) write(path, content string, headers ...string) reply {
	a.Helper()
	headers = append([]string{"Content-Type", "application/octet-stream"}, headers...)
	return a.http("POST", "/files?path="+url.QueryEscape(path), strings.NewReader(content), headers...)
}

func (a *agent) read(path string, headers ...string) reply {
	a.Helper()
	return a.http("GET", "/files?path="+url.QueryEscape(path), nil, headers...)
}

// form sends filenames and contents, in turn, as a browser's FormData would.
func (a *agent) form(query string, files ...string) reply {
	a.Helper()
	var body strings.Builder
	for i := 0; i < len(files); i += 2 {
		fmt.Fprintf(&body, "--B\r\nContent-Disposition: form-data; name=\"file\"; filename=\"%s\"\r\n\r\n%s\r\n", files[i], files[i+1])
	}
	return a.http("POST", "/files"+query, strings.NewReader(body.String()+"--B--\r\n"), "Content-Type", "multipart/form-data; boundary=B")
}

func compressed(text string) string {
	var buffer bytes.Buffer
	compressor := gzip.NewWriter(&buffer)
	_, _ = compressor.Write([]byte(text))
	_ = compressor.Close()
	return buffer.String()
}

func TestFilesRoundTripAtEverySize(t *testing.T) {
	a := startAgent(t)
	for _, size := range []int{5 << 20, 128<<10 + 1, 128 << 10, 128<<10 - 1, 1, 0} {
		content := string(noise(size))
		for _, upload := range []func() reply{
			func() reply { return a.write("d/é &+.bin", content) },
			func() reply { return a.write("d/é &+.bin", compressed(content), "Content-Encoding", "gzip") },
			func() reply { return a.form("", "d/é &+.bin", content) },
		} {
			equal(t, upload().body, `[{"name":"é \u0026+.bin","path":"/home/user/d/é \u0026+.bin","type":"file"}]`)
			got := a.read("d/é &+.bin")
			equal(t, got.body, content)
			equal(t, got.header.Get("Content-Length"), fmt.Sprint(size))
		}
	}
	equal(t, a.read("d/é &+.bin", "Accept-Encoding", "gzip").header.Get("Content-Length"), "0")
}

func TestUploadRewritesInPlaceAndGivesTheFileToItsUser(t *testing.T) {
	a := startAgent(t)
	a.run(`echo older and longer >/home/f; chmod 750 /home/f; ln /home/f /home/twin`, as("root")...)
	a.write("/home/f", "new")
	a.form("?username=root&path=a/b", "ignored", "x")
	equal(t, a.run(`cat /home/twin; stat -c ' %U %a' /home/f /root/a/b`, as("root")...), "new user 750\n root 644\n")
}

func TestFormFilenamesAreWholePaths(t *testing.T) {
	a := startAgent(t)
	equal(t, a.form("", "/home/user/a/b", "1", "say %22hi%22; 100%", "2", `back\slash`, "3").status, 200)
	equal(t, a.run(`cat a/b 'say "hi"; 100%' 'back\slash'`), "123")
	contains(t, a.form("", "twice", "1", "~/twice", "2").body, "twice")
	equal(t, a.contentOf("/home/user/twice"), "1")
	equal(t, a.form("").status, 400)
}

func TestUploadReplacesAllMetadata(t *testing.T) {
	a := startAgent(t)
	contains(t, a.write("f", "1", "X-Metadata-Old", "1", "X-Metadata-Kept", "a b").body, `"metadata":{"kept":"a b","old":"1"}`)
	a.write("f", "2", "X-Metadata-Kept", "2")
	equal(t, fmt.Sprint(a.call("ListDir", object{}).Entries[0].Metadata), "map[kept:2]")
	a.write("f", "3")
	equal(t, len(a.stat("f").Metadata), 0)
}

func TestBadUploadsLoseNothing(t *testing.T) {
	a := startAgent(t)
	a.write("f", "precious")
	whole := compressed("replacement")
	for cause, r := range map[string]reply{
		"not gzip":        a.write("f", "plain text, not compressed", "Content-Encoding", "gzip"),
		"unexpected EOF":  a.write("f", whole[:len(whole)-4], "Content-Encoding", "gzip"),
		"br":              a.write("f", "x", "Content-Encoding", "br"),
		"text/plain":      a.write("f", "x", "Content-Type", "text/plain"),
		"printable ASCII": a.write("f", "x", "X-Metadata-K", "é"),
		"246 bytes":       a.write("f", "x", "X-Metadata-"+strings.Repeat("k", 247), "v"),
		"4096 bytes":      a.write("f", "x", "X-Metadata-K", strings.Repeat("v", 4096)),
		"names no file":   a.write("", "x"),
		"a directory":     a.write("f/", "x"),
		"not a directory": a.write("f/x", "x"),
	} {
		contains(t, r.body, cause)
		contains(t, r.body, `"code":400`)
	}
	equal(t, a.write("f", "x", as("nobody")...).status, 401)
	equal(t, a.contentOf("/home/user/f"), "precious")
}

func TestFullDiskIs507AndKeepsNoHalfFile(t *testing.T) {
	a := startAgent(t)
	content := string(noise(8 << 20))
	for _, r := range []reply{a.write("/mnt/big", content), a.form("", "/mnt/big", content)} {
		equal(t, r.status, 507)
		contains(t, r.body, `"code":507`)
	}
	equal(t, a.exists("/mnt/big"), false)
	equal(t, a.write("/mnt/small", "fits").status, 200)
}

func TestTransfersRefuseWhatWouldHang(t *testing.T) {
	a := startAgent(t)
	a.run(`mkfifo fifo; ln -s loop loop; ln -s /dev/zero zero; mkdir dir; touch page.html`)
	for _, path := range []string{"fifo", "loop", "zero", "dir"} {
		equal(t, a.read(path).status, 400)
		equal(t, a.write(path, "x").status, 400)
	}
	contains(t, a.read("gone").body, `"code":404`)
	a.run(`mkfifo /etc/mime.types /etc/localtime`, as("root")...)
	equal(t, a.read("page.html").header.Get("Content-Type"), "application/octet-stream")
}

func TestKernelFilesAreReadDespiteTheirStatedSize(t *testing.T) {
	a := startAgent(t)
	for _, path := range []string{"/proc/version", "/sys/class/net/lo/mtu"} {
		equal(t, a.read(path).body, a.contentOf(path))
	}
	long := strings.Repeat("x", 100<<10)
	s := a.stream("Start", object{"process": object{"cmd": "bash", "args": []string{"-c", "echo up; read", long, long}}}).begun()
	s.until("up")
	contains(t, a.read(fmt.Sprintf("/proc/%d/cmdline", s.pid)).body, long+"\x00"+long)
}

func TestDownloadHonoursRangesConditionsAndGzip(t *testing.T) {
	a := startAgent(t)
	for _, repeats := range []int{1, 100_000} {
		content := strings.Repeat("0123456789", repeats)
		must(t, os.WriteFile(a.outside("/home/user/f"), []byte(content), 0o644))
		part := a.read("f", "Range", "bytes=2-4", "Accept-Encoding", "gzip")
		equal(t, fmt.Sprint(part.status, part.body), "206234")
		equal(t, a.read("f", "Range", "bytes=9000000-").status, 416)
		equal(t, a.read("f", "Range", "bytes=2-4", "If-Range", `"other"`).body, content)
		equal(t, a.read("f", "If-None-Match", part.header.Get("ETag"), "Accept-Encoding", "gzip").status, 304)
		equal(t, a.read("f", "If-Modified-Since", part.header.Get("Last-Modified")).status, 304)
		equal(t, a.read("f", "Accept-Encoding", "gzip;q=0, br").body, content)

		packed := a.read("f", "Accept-Encoding", "br, gzip")
		equal(t, packed.header.Get("Content-Encoding"), "gzip")
		unpacker, err := gzip.NewReader(strings.NewReader(packed.body))
		must(t, err)
		unpacked, err := io.ReadAll(unpacker)
		must(t, err)
		equal(t, string(unpacked), content)
	}
}

func TestDownloadTakesAnyNameTimeAndSetOfRanges(t *testing.T) {
	a := startAgent(t)
	a.run(`printf 0123456789 >$'/mnt/\xff'; touch -d @300000000000 $'/mnt/\xff'`)
	whole := a.read("/mnt/\xff")
	equal(t, whole.body, "0123456789")
	contains(t, whole.header.Get("Content-Disposition"), "%FF")
	contains(t, whole.header.Get("Last-Modified"), "11476")
	parts := a.read("/mnt/\xff", "Range", "bytes=1-2,7-").body
	contains(t, parts, "\r\n12\r\n")
	contains(t, parts, "\r\n789\r\n")
	equal(t, a.http("HEAD", "/files?path=/mnt/%FF", nil).header.Get("Content-Length"), "10")
}

func TestUploadThatBreaksOffLeavesNoNewFile(t *testing.T) {
	a := startAgent(t)
	rest, status := a.beginUpload("/home/user/half")
	must(t, rest.CloseWithError(io.ErrClosedPipe))
	<-status
	a.eventually("the file is removed", func() bool { return !a.exists("/home/user/half") })
}

func TestComposeIsRefusedByName(t *testing.T) {
	r := startAgent(t).http("POST", "/files/compose", strings.NewReader("{}"))
	equal(t, r.status, 501)
	contains(t, r.body, "/files/compose")
}
