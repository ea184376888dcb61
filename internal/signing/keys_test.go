package signing

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func shell(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "sh", "-ec", script).Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		t.Fatalf("%s: %s", script, exit.Stderr)
	}
	must(t, err)
	return string(out)
}

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "saved")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func passphrase(text string) func() ([]byte, error) {
	return func() ([]byte, error) { return []byte(text), nil }
}

var waysOfSaving = map[string]func(string) string{
	"as it is":        func(text string) string { return text },
	"CRLF and a BOM":  func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
	"no last newline": strings.TrimSpace,
	"indented":        func(text string) string { return "\n# ours\n  " + strings.ReplaceAll(text, "\n", " \n\t") },
	"by PowerShell": func(text string) string {
		wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		return wide
	},
}

func TestKeysOfOpenSSLAndOpenSSHAreReadHoweverTheyWereSaved(t *testing.T) {
	for name, script := range map[string]string{
		"openssl":           "openssl genpkey -algorithm ed25519 -out key; openssl pkey -in key -pubout -out key.pub",
		"openssl with text": "openssl genpkey -algorithm ed25519 -text -out key; openssl pkey -in key -pubout -text -out key.pub",
		"openssl, locked":   "openssl genpkey -algorithm ed25519 -aes256 -pass pass:sesame -out key; openssl pkey -in key -passin pass:sesame -pubout -out key.pub",
		"openssh":           "ssh-keygen -q -t ed25519 -N '' -C 'the build host' -f key",
		"openssh, locked":   "ssh-keygen -q -t ed25519 -a 1 -N sesame -f key",
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			shell(t, script)
			privateText, publicText := shell(t, "cat key"), shell(t, "cat key.pub")
			for way, save := range waysOfSaving {
				asked := false
				private, err := ReadPrivateKey(saved(t, save(privateText)), func() ([]byte, error) { asked = true; return []byte("sesame"), nil })
				if err != nil || asked != strings.Contains(name, "locked") {
					t.Fatalf("%s: %v; asked for a passphrase: %v", way, err, asked)
				}
				if public, err := ReadPublicKeys([]string{saved(t, save(publicText))}); err != nil || !slices.Equal(public, []PublicKey{PublicOf(private)}) {
					t.Errorf("%s: got %v, %v, want %v", way, public, err, PublicOf(private))
				}
			}
			if strings.Contains(name, "locked") {
				_, err := ReadPrivateKey("key", passphrase("wrong"))
				wantError(t, err, "the passphrase does not open it")
			}
		})
	}
}

func TestOneFileHoldsKeysOfBothFormats(t *testing.T) {
	t.Chdir(t.TempDir())
	ours, err := WriteKeyPair("ours")
	must(t, err)
	listed := shell(t, "ssh-keygen -q -t ed25519 -N '' -f theirs; cat ours.pub theirs.pub ours.pub >all; ssh-keygen -l -f theirs.pub")
	keys, err := ReadPublicKeys([]string{"all"})
	if err != nil || len(keys) != 3 || keys[0] != ours || keys[2] != ours || keys[1].String() != strings.Fields(listed)[1] {
		t.Errorf("got %v, %v, want %v around the key of %s", keys, err, ours, listed)
	}
}

func TestAWrongKeyFileIsRefusedWithItsCause(t *testing.T) {
	t.Chdir(t.TempDir())
	shell(t, `ssh-keygen -q -t ed25519 -N '' -f ssh; ssh-keygen -q -t ecdsa -N '' -f ecdsa
		openssl genpkey -algorithm ed25519 -out pem; openssl pkey -in pem -pubout -out pem.pub; openssl genpkey -algorithm x25519 -out x25519`)
	for script, want := range map[string]string{
		"cat pem":                          "line 1: it is a private key",
		"cat ssh.pub ssh":                  "line 2: it is a private key",
		"cat ecdsa.pub":                    "not a plain ed25519 key",
		"openssl pkey -in x25519 -pubout":  "not a plain ed25519 key",
		"ssh-keygen -e -f ssh.pub":         "ssh-keygen -i",
		"cut -c -50 ssh.pub":               "cut short",
		"head -n 2 pem.pub; cat pem.pub":   "cut short",
		"tr -d '\n' <pem.pub":              "cut short",
		"cat ssh.pub ssh.pub | tr -d '\n'": "two keys",
		"printf 'restrict '; cat ssh.pub":  "cannot be honoured",
		"true":                             "no public key",
		"head -c 2000000 /dev/zero":        "over 1 MiB",
	} {
		_, err := ReadPublicKeys([]string{saved(t, shell(t, script))})
		wantError(t, err, want)
	}
	for script, want := range map[string]string{
		"cat ssh.pub":   "it is a public key",
		"cat pem.pub":   "it is a public key",
		"cat ecdsa":     "not a plain ed25519 key",
		"cat x25519":    "not a plain ed25519 key",
		"cat pem ssh":   "2 private keys",
		"head -n 3 ssh": "cut short",
		"echo hello":    "no private key",
	} {
		_, err := ReadPrivateKey(saved(t, shell(t, script)), passphrase(""))
		wantError(t, err, want)
	}
}

func TestMakingAPairReplacesNoFile(t *testing.T) {
	t.Chdir(t.TempDir())
	first, err := WriteKeyPair("key")
	must(t, err)
	_, err = WriteKeyPair("key")
	wantError(t, err, "never replaced")
	private, err := ReadPrivateKey("key", nil)
	must(t, err)
	if info, _ := os.Stat("key"); PublicOf(private) != first || info.Mode().Perm() != 0o600 {
		t.Errorf("the key is %v with mode %v, want %v for its owner alone", PublicOf(private), info.Mode(), first)
	}
	must(t, os.Remove("key"))
	_, err = WriteKeyPair("key")
	wantError(t, err, "key.pub exists")
	if left := shell(t, "ls"); left != "key.pub\n" {
		t.Errorf("a failure left %q", left)
	}
}

func TestOpenSSLChecksASignatureByTheDocumentedBytes(t *testing.T) {
	t.Chdir(t.TempDir())
	_, err := WriteKeyPair("team.key")
	must(t, err)
	key, err := ReadPrivateKey("team.key", nil)
	must(t, err)
	checksum := strings.Repeat("ab", 32)
	signatures, err := Sign(key, RootArchiveSubject(checksum, ""))
	must(t, err)
	must(t, os.WriteFile("root.tar.sig", []byte(signatures+"\n"), 0o600))
	out := shell(t, `printf 'coppice signature 1\nroot archive\n%s\n' `+checksum+` >message
		cut -d : -f 2 root.tar.sig | openssl base64 -d -A | tail -c 64 >signature
		openssl pkeyutl -verify -pubin -inkey team.key.pub -rawin -in message -sigfile signature`)
	if !strings.Contains(out, "Verified") {
		t.Errorf("openssl said %q", out)
	}
}
