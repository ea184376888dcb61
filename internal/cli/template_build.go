package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/copyfiles"
	"coppice.dev/coppice/internal/dockerfile"
	"coppice.dev/coppice/internal/hostapi"
)

const imagePrefix = "oci:"

// templateReference is what FROM may mean a template by: a name, and perhaps a tag.
var templateReference = regexp.MustCompile(`^([\w.-]+)(?::([\w.-]+))?$`)

type buildOptions struct {
	file, start, ready, isolation string
	args, tags                    []string
	noCache                       bool
	cpu, memory, disk             string
	processes, warm, maxWarm      int32
	username, password            string
}

func templateBuildCommand(dataDir *string) *cobra.Command {
	to, o := &target{dataDir: dataDir}, &buildOptions{}
	cmd := &cobra.Command{
		Use:   "build NAME[:TAG] [CONTEXT]",
		Short: "Build a template from a Dockerfile",
		Long: `Build a template from a Dockerfile, and print the build's log. CONTEXT is the folder that COPY reads,
by default the current one. The build goes on if this command is interrupted.`,
		Example: "  coppice template build app\n  coppice template build app:v2 ./app -f app.Dockerfile --build-arg VERSION=2 --warm 4",
		Args:    argumentsAsInUse(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.build(cmd, to, args[0], append(args, ".")[1])
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.file, "file", "f", "", "the Dockerfile's `path`, or - for standard input, in place of CONTEXT/Dockerfile")
	flags.StringArrayVar(&o.args, "build-arg", nil, "`NAME=VALUE` for an ARG, or NAME alone for this shell's value")
	flags.BoolVar(&o.noCache, "no-cache", false, "do every step again")
	flags.StringSliceVar(&o.tags, "tag", nil, "a `TAG` for this build; with tags, new sandboxes get it only if one is \"default\"")
	flags.StringVar(&o.start, "start", "", "the start `command`, in place of ENTRYPOINT and CMD")
	flags.StringVar(&o.ready, "ready", "", "the ready `command`, in place of HEALTHCHECK")
	flags.StringVar(&o.isolation, "isolation", "", "Container or VM")
	flags.StringVar(&o.cpu, "cpu", "", "processor time in cores, such as 2 or 500m")
	flags.StringVar(&o.memory, "memory", "", "memory, such as 2Gi")
	flags.StringVar(&o.disk, "disk", "", "how much a sandbox may write, such as 10Gi")
	flags.Int32Var(&o.processes, "processes", 0, "how many processes and threads a sandbox may have")
	flags.Int32Var(&o.warm, "warm", 0, "how many sandboxes to keep ready")
	flags.Int32Var(&o.maxWarm, "max-warm", 0, "how many to keep ready under demand")
	flags.StringVar(&o.username, "registry-username", "", "the user for the registry of FROM's image")
	flags.StringVar(&o.password, "registry-password", "", "that user's password; prefer the variable, since ps shows flags")
	to.addGatewayFlags(flags)
	return cmd
}

func (o *buildOptions) build(cmd *cobra.Command, to *target, name, contextDir string) error {
	ctx := cmd.Context()
	root, err := os.OpenRoot(contextDir)
	if err != nil {
		return fmt.Errorf("the context must be a folder: %w", err)
	}
	defer func() { _ = root.Close() }()
	o.file = cmp.Or(o.file, filepath.Join(contextDir, "Dockerfile"))
	recipe, err := o.translate(cmd, root.FS())
	if err != nil {
		return err
	}
	for _, note := range recipe.Notes {
		cmd.PrintErrln("note:", note)
	}
	gateway, err := to.gateway()
	if err != nil {
		return err
	}
	request := o.request(cmd, name, recipe)
	if request["from"], err = gateway.sourceMeant(ctx, recipe.From, name); err != nil {
		return err
	}
	for _, upload := range recipe.Uploads {
		if err := upload.Send(ctx, gateway.storeUpload); err != nil {
			return fmt.Errorf("upload %q: %w", upload.From, err)
		}
	}
	var build hostapi.Build
	if err := gateway.call(ctx, http.MethodPost, "/templates/build", request, &build); err != nil {
		return err
	}
	if build, err = gateway.followBuild(ctx, build.ID, cmd.OutOrStdout()); err != nil {
		return err
	}
	if build.Phase != string(v1.BuildSucceeded) {
		if n, _ := strconv.Atoi(build.Step); n >= 1 && n <= len(recipe.Lines) {
			return fmt.Errorf("%s:%d: %s", o.file, recipe.Lines[n-1], printable(build.Message))
		}
		return errors.New(printable(build.Message))
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "template/%s built: %s\n", build.Template, build.Revision)
	return err
}

func (o *buildOptions) translate(cmd *cobra.Command, files fs.FS) (recipe *dockerfile.Recipe, err error) {
	input := dockerfile.Input{Name: o.file, Text: cmd.InOrStdin(), Files: files, Args: map[string]string{}}
	for _, arg := range o.args {
		name, value, given := strings.Cut(arg, "=")
		if !given {
			if value, given = os.LookupEnv(name); !given {
				return nil, fmt.Errorf("--build-arg %s has no value: write %[1]s=VALUE, or export it", name)
			}
		}
		input.Args[name] = value
	}
	if o.file != "-" {
		file, err := os.Open(o.file)
		if err != nil {
			return nil, fmt.Errorf("%w: name the Dockerfile with -f", err)
		}
		defer func() { _ = file.Close() }()
		input.Text = file
	}
	// As in Docker, an ignore file named after the Dockerfile takes the place of the context's.
	own := o.file + copyfiles.IgnoreFile
	if _, err = os.Stat(own); err == nil {
		input.Folder, err = copyfiles.OpenIgnoring(files, os.DirFS(filepath.Dir(own)), filepath.Base(own))
	} else {
		input.Folder, err = copyfiles.Open(files)
	}
	if err != nil {
		return nil, err
	}
	return dockerfile.Translate(cmd.Context(), input)
}

// request is the body of POST /templates/build, but for its source.
func (o *buildOptions) request(cmd *cobra.Command, name string, recipe *dockerfile.Recipe) map[string]any {
	request := map[string]any{
		"name": name, "tags": o.tags, "steps": recipe.Steps, "noCache": o.noCache, "isolation": o.isolation,
		"start": cmp.Or(o.start, recipe.Start), "ready": cmp.Or(o.ready, recipe.Ready),
	}
	limits := map[string]any{}
	for flag, value := range map[string]any{"cpu": o.cpu, "memory": o.memory, "disk": o.disk, "processes": o.processes} {
		if cmd.Flags().Changed(flag) {
			limits[flag], request["limits"] = value, limits
		}
	}
	if cmd.Flags().Changed("warm") {
		request["warm"] = o.warm
	}
	if cmd.Flags().Changed("max-warm") {
		request["maxWarm"] = o.maxWarm
	}
	if o.username != "" || o.password != "" {
		request["registry"] = map[string]string{"username": o.username, "password": o.password}
	}
	return request
}

// sourceMeant takes FROM for a template if there is one with that name and tag, so python:3.13 is an image though python is a template.
func (g *gatewayClient) sourceMeant(ctx context.Context, from, building string) (string, error) {
	image := imagePrefix + strings.TrimPrefix(from, imagePrefix)
	parts := templateReference.FindStringSubmatch(from)
	if building, _, _ = strings.Cut(building, ":"); parts == nil || from == image || strings.EqualFold(parts[1], building) {
		return image, nil
	}
	type tag struct{ Tag string }
	var tags []tag
	switch err := g.call(ctx, http.MethodGet, "/templates/"+url.PathEscape(parts[1])+"/tags", nil, &tags); {
	case hasStatus(err, http.StatusNotFound):
		return image, nil
	case err != nil:
		return "", err
	case parts[2] == "" || parts[2] == v1.DefaultTag || uuid.Validate(parts[2]) == nil || slices.Contains(tags, tag{strings.ToLower(parts[2])}):
		return from, nil
	}
	return image, nil
}
