package hostdriver

// Check is one prerequisite of a host, as `coppice doctor` shows it.
type Check struct {
	Name string
	// Problem is empty when all is well.
	Problem string
	// Fix is the line to run, or the step to take.
	Fix string
	// Advisory marks a problem that does not keep sandboxes from starting.
	Advisory bool
}

// NewCheck reports problem, which is nil when all is well.
func NewCheck(name string, problem error, fix string) Check {
	if problem == nil {
		return Check{Name: name}
	}
	return Check{Name: name, Problem: problem.Error(), Fix: fix}
}

// AsAdvice marks the check as advisory.
func (c Check) AsAdvice() Check {
	c.Advisory = true
	return c
}
