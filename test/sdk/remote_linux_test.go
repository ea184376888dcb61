package sdk_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/util/cert"

	"coppice.dev/coppice/test/harness"
)

const serverAddress = "198.51.100.1"

func TestSDKsWorkFromAnotherMachine(t *testing.T) {
	laptop := harness.NewHost(t, harness.HostOptions{Addresses: []string{"198.51.100.10/24"}})
	dir := t.TempDir()
	certificate, key, err := cert.GenerateSelfSignedCertKey(serverAddress, []net.IP{net.IPv4(127, 0, 0, 1)}, []string{"*.sandboxes.test"})
	must(t, err)
	certFile, keyFile := writeFile(t, dir, "cert.pem", string(certificate)), writeFile(t, dir, "key.pem", string(key))
	flags := func(publicURL string, more ...string) []string {
		return append([]string{"--public-url", publicURL, "--domain", "sandboxes.test"}, more...)
	}
	server := harness.New(t, harness.Options{Listen: "0.0.0.0:3000", Flags: flags("http://" + serverAddress + ":3000")})

	fromLaptop := func(t *testing.T) {
		exports := server.Coppice(t.Context(), "env", "--remote").Must(t)
		runSuite(t, "remote", func(ctx context.Context, args ...string) *harness.Cmd {
			cmd := harness.Command(ctx, "sh", append([]string{"-ec", exports + `exec node "$@"`, "sh"}, args...)...)
			cmd.Env = append(cmd.Env, "NODE_EXTRA_CA_CERTS="+certFile)
			return laptop.On(cmd)
		})
	}
	t.Run("plain", fromLaptop)
	t.Run("TLS", func(t *testing.T) {
		server.Flags = flags("https://"+serverAddress+":3000", "--tls-cert", certFile, "--tls-key", keyFile)
		must(t, server.Restart(t.Context()))
		fromLaptop(t)
	})
	t.Run("nginx", func(t *testing.T) {
		server.Listen, server.Flags = "127.0.0.1:3000", flags("https://"+serverAddress)
		must(t, server.Restart(t.Context()))
		startNginx(t, dir)
		fromLaptop(t)
	})
}

// startNginx serves the example's configuration, with the certificate that dir holds.
func startNginx(t *testing.T, dir string) {
	example := readText(t, "examples", "nginx", "coppice.conf")
	var temporary string
	for _, module := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		temporary += fmt.Sprintf("%s_temp_path %s/%[1]s;\n", module, dir)
	}
	config := writeFile(t, dir, "nginx.conf", fmt.Sprintf("daemon off; master_process off; pid %s/pid; events {}\nhttp { access_log off;\n%s%s}",
		dir, temporary, strings.ReplaceAll(example, "/etc/coppice", dir)))
	nginx := harness.Command(t.Context(), "nginx", "-e", "stderr", "-p", dir, "-c", config)
	nginx.Stderr = t.Output()
	nginx.Cancel = func() error { return nginx.Process.Signal(syscall.SIGTERM) }
	must(t, nginx.Start())
	t.Cleanup(func() { _ = nginx.Wait() })
	harness.Eventually(t, func() error {
		conn, err := net.Dial("tcp", "127.0.0.1:443")
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func writeFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
