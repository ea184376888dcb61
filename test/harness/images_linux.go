package harness

import "coppice.dev/coppice/hostdriver/linux/images"

// Base returns the digest and the root folder of the prepared base image, which nothing may change.
func Base() (digest, root string, err error) {
	store, err := images.Open(preparedImages())
	if err != nil {
		return "", "", err
	}
	if digest, err = currentBase(store); err != nil {
		return "", "", err
	}
	root, err = store.Root(digest)
	return digest, root, err
}

func preparedBase() (string, error) {
	digest, _, err := Base()
	return digest, err
}
