# Shortens `go test -v` to a line for each package that passes, and fails if a test was skipped.
/^ *--- PASS: / { passed++; next }
/^ *--- FAIL: / { failed++ }
/^ *--- SKIP: / { skipped++; print }
/^=== (RUN|PAUSE|CONT|NAME) / { heading = $0; next }
/^(ok  |\?   )\t/ { print; fflush(); held = 0; heading = ""; next }
/^FAIL\t/ { broken++; release(); print; fflush(); next }
heading != "" { lines[++held] = heading; heading = "" }
{ lines[++held] = $0 }

function release(i) {
	for (i = 1; i <= held; i++) print lines[i]
	held = 0
}

END {
	release()
	if (skipped) print "A skipped test counts as a failure."
	printf "%d passed, %d failed, %d skipped\n", passed, failed ? failed : broken, skipped
	exit skipped || !passed
}
