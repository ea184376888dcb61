package kernel

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestAToolGetsItsInputAndNoneOfTheOperatorsEnvironment(t *testing.T) {
	t.Setenv("LANG", "de_DE.UTF-8")
	out, err := Processes{}.Run(t.Context(), "rules", "sh", "-c", `cat; echo "$LANG"; echo refused >&2; exit 3`)
	exit, failed := errors.AsType[*ExitError](err)
	if out.Stdout != "rules\n" || !failed || exit.Status != 3 || !Said(err, "refused") {
		t.Errorf("got %+v, %v", out, err)
	}
}

func TestAToolThatIsStoppedOrFloodsHoldsNothingUp(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := (Processes{}).Run(ctx, "", "sh", "-c", "kill -STOP $$"); err == nil {
		t.Error("a stopped tool succeeded")
	}
	if out, err := (Processes{}).Run(t.Context(), "", "head", "-c", "200000000", "/dev/zero"); err == nil {
		t.Errorf("%d bytes were taken", len(out.Stdout))
	}
}
