package guest

import "testing"

const detach, ownerOf, descriptors = "/usr/sbin/daemon", "stat -f %Su", "/dev/fd"

func TestLargeListingFitsInASmallSandbox(t *testing.T) { listManyInASmallSandbox(t) }
