package egress

import "testing"

func TestTheLastOfAQuotaIsKeptForThoseWhoHaveLittle(t *testing.T) {
	q := newQuota("things", 64, 256)
	for _, greedy := range "abcdefgh" {
		for range 100 {
			q.take(string(greedy))
		}
	}
	if q.held["a"] != 64 || !q.take("modest") {
		t.Errorf("held %v", q.held)
	}
}
