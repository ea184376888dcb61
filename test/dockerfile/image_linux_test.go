//go:build full

package dockerfile_test

import (
	"slices"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"

	kit "coppice.dev/coppice/test/imagekit"
)

func TestDockerfileBuildsOnAPrivateImageThatHasOnlySh(t *testing.T) {
	p := newProject(t, map[string]string{"a/one": "1\n", "b/two": "2\n"})
	reference := kit.NewRegistry(t).Push(t, "private/tiny:1", kit.Image(t, kit.Here,
		oci.Config{User: "1234", WorkingDir: "/srv", Env: []string{"PATH=/opt/bin:/bin", "FROM_IMAGE=kept"}},
		kit.Tar(t, slices.Concat(kit.Program(t, "dash", "bin/sh"), kit.Program(t, "id", "opt/bin/id"), []kit.Entry{kit.File("etc/profile", "PATH=/bin\n")})...)))
	p.write("Dockerfile", "FROM "+reference+"\nENV BOTH=${FROM_IMAGE}-new\nCOPY [ab] ./\nRUN id -un >by\nUSER app:5000\n")

	p.mentions(p.fails("template", "build", "tiny").Stderr, "credentials")
	build := p.coppice("template", "build", "tiny", "--registry-username", kit.Username)
	build.Env = append(build.Env, "COPPICE_REGISTRY_PASSWORD="+kit.Password)
	build.Must(t)
	p.inSandbox("tiny", `read by <by; echo $by $BOTH $PWD * $(id -un) $(id -g)`, "root kept-new /srv by one two app 5000\n")
}
