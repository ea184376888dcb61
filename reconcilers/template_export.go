package reconcilers

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strconv"

	"k8s.io/apimachinery/pkg/types"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/archive"
	"coppice.dev/coppice/internal/templateimage"
)

// ExportTemplate writes a revision's image and settings.
func (h *Host) ExportTemplate(ctx context.Context, uid, name string, to io.Writer) error {
	revision, release, err := h.borrowRevision(types.UID(uid), name)
	if failure, expected := errors.AsType[*Failure](err); expected {
		return archiveConflict(failure.Message)
	}
	if err != nil {
		return err
	}
	defer release()
	leave, err := h.cold.transfers.take(ctx)
	if err != nil {
		return err
	}
	defer leave()
	manifest, err := h.manifest(ctx, archive.Image, revision.Image)
	if revision.Isolation == v1.IsolationVM {
		// As in fetchSource, a VM runs Linux on any host.
		manifest.OS = "linux"
	}
	if err == nil {
		manifest.Template, err = json.Marshal(settingsOf(revision))
	}
	if err == nil {
		err = h.writeImagePart(ctx, to, manifest)
	}
	return explainArchive(err)
}

func settingsOf(revision Revision) templateimage.Settings {
	d, limits := revision.Defaults.unpack(), revision.Size.Resources()
	return templateimage.Settings{
		Env: d.Env, User: d.User, Workdir: d.Workdir, Start: d.Start, Ready: d.Ready, Kernels: d.Kernels,
		Isolation: string(revision.Isolation),
		Resources: map[string]string{
			"cpu": limits.CPU.String(), "memory": limits.Memory.String(), "disk": limits.Disk.String(),
			"processes": strconv.FormatInt(revision.Size.Processes, 10),
		},
	}
}
