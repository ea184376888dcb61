package secretref

import (
	"fmt"
	"slices"
	"strings"
)

// Limits on values.
const (
	// MaxValueBytes is well within what either kernel allows one variable.
	MaxValueBytes = 64 << 10
	// MaxSandboxBytes bounds the values that one sandbox is given together.
	MaxSandboxBytes = 256 << 10
)

// ValueIn returns the value in a Secret object's data. One with any other entry serves another end, and is no secret of ours.
func ValueIn(data map[string][]byte) ([]byte, bool) {
	value, found := data[Key]
	return value, found && len(data) == 1
}

// reservedVariables are those that every command is given, and those whose value a shell would refuse or run.
var reservedVariables = strings.Fields(`PATH HOME USER LOGNAME E2B_SANDBOX E2B_SANDBOX_ID E2B_TEMPLATE_ID
	_ IFS ENV PS0 PS1 PS2 PS4 PROMPT_COMMAND UID EUID PPID GROUPS OPTIND RANDOM SRANDOM SECONDS LINENO HISTCMD MAILCHECK
	SHELLOPTS BASHOPTS BASHPID BASH_ENV BASH_VERSINFO`)

// Variable is the name that a secret has in a sandbox's environment.
func Variable(name string) string {
	return strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// CheckVariable says why a secret cannot join the environment of a sandbox that has these other secrets.
func CheckVariable(name string, others []string, inEnv func(variable string) bool) error {
	name, err := ParseName(name)
	if err != nil {
		return err
	}
	variable := Variable(name)
	rival := slices.IndexFunc(others, func(other string) bool { return !strings.EqualFold(other, name) && Variable(other) == variable })
	switch {
	case variable[0] <= '9':
		return fmt.Errorf("the secret %q cannot be a variable, whose name cannot begin with a digit: store it under another name", name)
	case slices.Contains(reservedVariables, variable):
		return fmt.Errorf("the secret %q would be the variable %s, which the sandbox or its shell needs: store it under another name", name, variable)
	case rival >= 0:
		return fmt.Errorf("the secrets %q and %q would both be the variable %s: choose one", others[rival], name, variable)
	case inEnv(variable):
		return fmt.Errorf("the secret %q would be the variable %s, which the sandbox's own variables have too: remove one", name, variable)
	}
	return nil
}
