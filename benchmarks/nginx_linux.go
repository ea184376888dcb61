package main

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"coppice.dev/coppice/test/harness"
)

// nginxConfig is one process that keeps no access log, and reuses a connection for as long as a rig runs.
const nginxConfig = `daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {}
http {
	access_log off; keepalive_requests 1000000; keepalive_timeout 600; proxy_http_version 1.1;
	ssl_protocols TLSv1.3; proxy_ssl_protocols TLSv1.3;
	client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
	%s
}`

// startNginx runs until the rig ends, in a network stack or, given nil, in the daemon's.
func (r *networkRig) startNginx(ctx context.Context, stack *harness.Host, servers string) error {
	dir, err := os.MkdirTemp("", "nginx")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, nginxConfig, servers), 0o600); err != nil {
		return err
	}
	cmd := harness.Command(ctx, "nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	if stack != nil {
		cmd = stack.On(cmd)
	}
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	r.later(func() error {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil
	})
	return nil
}

// certificateLines give nginx a certificate of the test internet's.
func (r *networkRig) certificateLines(name string) (string, error) {
	certificate, err := r.internet.Authority.Issue(time.Hour, name)
	if err != nil {
		return "", err
	}
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp("", "certificate")
	if err != nil {
		return "", err
	}
	return fmt.Sprintf(`ssl_certificate "%[1]s"; ssl_certificate_key "%[1]s";`, file.Name()), errors.Join(
		pem.Encode(file, &pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}), pem.Encode(file, &pem.Block{Type: "PRIVATE KEY", Bytes: key}), file.Close())
}
