package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/conformance"
	"coppice.dev/coppice/internal/datadir"
	"coppice.dev/coppice/reconcilers"
)

// selfTestPrefix starts the folder of a self-test, which is an installation of its own.
const selfTestPrefix = "self-test-"

// Doctor checks the host's prerequisites and names each fix. With selfTest, it then runs the conformance suite.
func Doctor(ctx context.Context, dataDir string, selfTest bool, out io.Writer) error {
	dataDir, err := filepath.Abs(dataDir)
	if err != nil {
		return err
	}
	hostDir := (&datadir.Dir{Path: dataDir}).HostDir()
	if selfTest {
		if err := takeHost(); err != nil {
			return err
		}
	}
	failed := 0
	for _, check := range checkHost(hostConfigIn(hostDir)) {
		label := "FAIL"
		switch {
		case check.Problem == "":
			_, _ = fmt.Fprintf(out, "ok    %s\n", check.Name)
			continue
		case check.Advisory:
			label = "warn"
		default:
			failed++
		}
		_, _ = fmt.Fprintf(out, "%s  %s: %s\n      fix: %s\n", label, check.Name, check.Problem, check.Fix)
	}
	if failed > 0 {
		return fmt.Errorf("%d of the host's checks failed", failed)
	}
	if !selfTest {
		return nil
	}
	return runSelfTest(ctx, hostDir, out)
}

// runSelfTest shares only images with the installation, so it is safe beside a running daemon.
func runSelfTest(ctx context.Context, hostDir string, out io.Writer) (err error) {
	config := selfTestConfig(hostDir, hostdriver.NewID())
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, purgeSelfTest(context.WithoutCancel(ctx), config)) }()
	driver, err := openDriver(config)
	if err != nil {
		return err
	}
	image, err := reconcilers.CurrentImage(ctx, driver.Images(), "base", out)
	if err := errors.Join(err, driver.Close()); err != nil {
		return err
	}

	passed, failed := 0, 0
	open := func() (hostdriver.Driver, error) { return openDriver(config) }
	err = conformance.Run(ctx, open, image.Digest, func(result conformance.Result) {
		if result.Err != nil {
			failed++
			_, _ = fmt.Fprintf(out, "FAIL  %s: %v\n", result.Name, result.Err)
			return
		}
		passed++
		_, _ = fmt.Fprintf(out, "ok    %s (%s)\n", result.Name, result.Took.Round(time.Millisecond))
	})
	if err != nil {
		return err
	}
	if failed > 0 {
		return fmt.Errorf("the self-test failed %d of its %d cases", failed, passed+failed)
	}
	_, err = fmt.Fprintf(out, "The self-test passed all %d cases.\n", passed)
	return err
}

func selfTestConfig(hostDir string, id hostdriver.ID) hostdriver.Config {
	config := hostConfigIn(hostDir)
	config.Installation, config.Dir = id, filepath.Join(hostDir, selfTestPrefix+string(id))
	return config
}

func purgeSelfTest(ctx context.Context, config hostdriver.Config) error {
	driver, err := openDriver(config)
	if err != nil {
		return err
	}
	if err := errors.Join(reconcilers.Purge(ctx, driver), driver.Close()); err != nil {
		return err
	}
	return os.RemoveAll(config.Dir)
}

// purgeSelfTests removes those that were killed before they could clean up.
func purgeSelfTests(ctx context.Context, hostDir string) error {
	// A missing folder holds none.
	entries, _ := os.ReadDir(hostDir)
	var problems []error
	for _, entry := range entries {
		if text, found := strings.CutPrefix(entry.Name(), selfTestPrefix); found {
			if id, ok := hostdriver.ParseID(text); ok {
				problems = append(problems, purgeSelfTest(ctx, selfTestConfig(hostDir, id)))
			}
		}
	}
	return errors.Join(problems...)
}
