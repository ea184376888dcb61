package harness

import "coppice.dev/coppice/hostdriver/linux/images"

// Base returns the digest and the root folder of the prepared base image, which nothing may change.
func Base() (digest, root string, err error) {
	store, err := images.Open(preparedImages())
	if err != nil {
		return "", "", err
	}
	if digest, err = currentImage(store, "base"); err != nil {
		return "", "", err
	}
	root, err = store.Root(digest)
	return digest, root, err
}

func prepared(builtin string) (string, error) {
	store, err := images.Open(preparedImages())
	if err != nil {
		return "", err
	}
	return currentImage(store, builtin)
}
