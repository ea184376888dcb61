package store

import (
	"path/filepath"
	"strconv"
	"testing"
)

func TestRestartsReplayALogLongerThanTheOneKeptInMemory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "etcd")
	writes := 3 * int(etcdConfig(dir).SnapshotCatchUpEntries)
	for start := range 20 {
		d, err := openDatabase(t.Context(), dir)
		if err != nil {
			t.Fatal(err)
		}
		client := d.client()
		for i := 0; start == 0 && i < writes && err == nil; i++ {
			_, err = client.Put(t.Context(), "key", strconv.Itoa(i))
		}
		revision := d.revision()
		_ = client.Close()
		d.close()
		if err != nil || revision != int64(1+writes) {
			t.Fatalf("start %d is at revision %d after %d writes (%v)", start, revision, writes, err)
		}
	}
}
