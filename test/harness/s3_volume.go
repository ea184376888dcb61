package harness

import (
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "coppice.dev/coppice/apis/v1"
)

// SecretData is what a Secret needs to open the server's bucket, with the line ends that `echo` leaves.
func (s *S3) SecretData() map[string][]byte {
	return map[string][]byte{v1.SecretAccessKeyID: []byte(s.AccessKey + "\n"), v1.SecretSecretAccessKey: []byte(s.SecretKey + "\n")}
}

// BucketVolume creates a Secret for the server, and returns it with a Volume, not yet created, that has a cache of 16 MiB.
func (d *Daemon) BucketVolume(t testing.TB, s *S3, prefix string) (*v1.Volume, *corev1.Secret) {
	t.Helper()
	secret := &corev1.Secret{Data: s.SecretData()}
	d.Create(t, secret)
	return &v1.Volume{Spec: v1.VolumeSpec{
		Size:   new(resource.MustParse("16Mi")),
		Source: &v1.VolumeSource{Bucket: &v1.VolumeBucket{Endpoint: s.Endpoint, Name: s.Bucket, Prefix: prefix, Secret: secret.Name}},
	}}, secret
}

// Rclones returns the command line of each rclone that mounts a bucket for this installation, by process id.
func (d *Daemon) Rclones(t testing.TB) map[int]string {
	t.Helper()
	found := map[int]string{}
	for line := range strings.Lines(Command(t.Context(), "ps", "-axww", "-o", "pid=", "-o", "args=").Must(t)) {
		pid, args, _ := strings.Cut(strings.TrimSpace(line), " ")
		if strings.Contains(args, "rclone mount --config "+d.Dir+"/") {
			number, err := strconv.Atoi(pid)
			Must(t, err)
			found[number] = args
		}
	}
	return found
}
