package harness

import (
	"errors"
	"path/filepath"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd"
)

func prepared(builtin string) (string, error) {
	// Opening changes nothing, and images belong to their folder, so any installation's id will do.
	driver, err := freebsd.Open(hostdriver.Config{Installation: hostdriver.NewID(), Dir: filepath.Dir(preparedImages()), ImageDir: preparedImages()})
	if err != nil {
		return "", err
	}
	digest, err := currentImage(driver.Images(), builtin)
	return digest, errors.Join(err, driver.Close())
}
