//go:build full

package kernels_test

import "testing"

func TestPythonsResultsAndData(t *testing.T) { runSuite(t, daemon, "python") }

func TestChartsHoldWhatWasPlotted(t *testing.T) { runSuite(t, daemon, "charts") }

func TestJavaScriptAndTypeScriptCells(t *testing.T) { runSuite(t, daemon, "node") }

func TestBashCells(t *testing.T) { runSuite(t, daemon, "bash") }
