package controllers

import (
	"errors"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAFaultWhoseTextVariesChangesStatusOncePerSpec(t *testing.T) {
	var conditions []metav1.Condition
	verdict{err: errors.New("first try")}.apply(&conditions, 1)
	first := slices.Clone(conditions)
	verdict{err: errors.New("second try")}.apply(&conditions, 1)
	if !slices.Equal(conditions, first) {
		t.Errorf("%+v became %+v", first, conditions)
	}
	verdict{err: errors.New("third try")}.apply(&conditions, 2)
	for _, condition := range conditions {
		if condition.Message != "third try; this is being tried again" {
			t.Errorf("a new spec has %+v", condition)
		}
	}
}
