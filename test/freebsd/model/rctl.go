//go:build linux

package model

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
)

// All of this file follows sys/kern/kern_rctl.c, and the resources' kinds sys/kern/kern_racct.c.
const (
	subjects = "process user loginclass jail"
	// resources are in the order in which they are reported.
	resources = `cputime datasize stacksize coredumpsize memoryuse memorylocked maxproc openfiles vmemoryuse pseudoterminals
		swapuse nthr msgqqueued msgqsize nmsgq nsem nsemop nshm shmsize wallclock pcpu ` + throttled
	throttled  = "readbps writebps readiops writeiops"
	undeniable = "cputime wallclock " + throttled
	inMillions = "cputime wallclock pcpu"
	actions    = `deny log devctl throttle sighup sigint sigquit sigill sigtrap sigabrt sigemt sigfpe sigkill sigbus sigsegv sigsys sigpipe
		sigalrm sigterm sigurg sigstop sigtstp sigchld sigttin sigttou sigio sigxcpu sigxfsz sigvtalrm sigprof sigwinch siginfo sigusr1 sigusr2 sigthr`

	anyAmount                 = -1
	maxRuleBytes, maxOutBytes = 4 << 10, 16 << 20
)

// limit is an rctl rule, or with parts left out a filter.
type limit struct {
	subject, name, resource, action, per string
	amount                               int64
}

func (l limit) String() string {
	rule := fmt.Sprintf("%s:%s:%s:%s=%d", l.subject, l.name, l.resource, l.action, l.amount)
	if l.per != l.subject {
		rule += "/" + l.per
	}
	return rule
}

// matches is rctl_rule_matches.
func (l limit) matches(rule limit) bool {
	if l.amount == anyAmount {
		l.amount = rule.amount
	}
	return rule == limit{
		cmp.Or(l.subject, rule.subject), cmp.Or(l.name, rule.name), cmp.Or(l.resource, rule.resource),
		cmp.Or(l.action, rule.action), cmp.Or(l.per, rule.per), l.amount,
	}
}

// readLimit is rctl_read_inbuf and rctl_string_to_rule. Amounts have no suffixes.
func (h *Host) readLimit(input []byte) (l limit, err error) {
	switch {
	case !bytes.Equal(h.sysctls[racctSysctl], []byte{1}):
		return l, kernel.ENOSYS
	case len(input) == 0:
		return l, kernel.EINVAL
	case len(input) > maxRuleBytes:
		return l, e2big
	case !bytes.Contains(input, []byte{0}):
		return l, kernel.ENAMETOOLONG
	}
	rest := kernel.GoString(input)
	next := func(separators string) (field string) {
		if at := strings.IndexAny(rest, separators); at >= 0 {
			field, rest = rest[:at], rest[at+1:]
		} else {
			field, rest = rest, ""
		}
		return field
	}
	l = limit{subject: strings.ToLower(next(":")), name: next(":"), resource: strings.ToLower(next(":")), action: strings.ToLower(next("=/")), amount: anyAmount}
	amount := next("/")
	l.per = strings.ToLower(rest)
	among := func(words, word string) bool { return word == "" || hasWord(words, word) }
	switch {
	case !among(subjects, l.subject) || l.subject == "" && l.name != "":
		return l, kernel.EINVAL
	case l.subject == "loginclass" && len(l.name) >= maxLoginBytes, len(l.name) >= maxHostnameBytes:
		return l, kernel.ENAMETOOLONG
	case !among(resources, l.resource) || !among(actions, l.action) || !among(subjects, l.per):
		return l, kernel.EINVAL
	case amount == "":
		return l, nil
	case strings.Trim(strings.TrimPrefix(amount, "-"), "0123456789") != "":
		return l, kernel.EINVAL
	}
	l.amount, err = strconv.ParseInt(amount, 10, 64)
	if err != nil || l.amount < 0 || hasWord(inMillions, l.resource) && l.amount > math.MaxInt64/1_000_000 {
		return l, kernel.ERANGE
	}
	return l, nil
}

// RctlAddRule is rctl_rule_add. A rule belongs to a name, whether or not a jail has it.
func (h *Host) RctlAddRule(input []byte) (err error) {
	h.mu.Lock()
	defer h.leave(&err)
	l, err := h.readLimit(input)
	l.per = cmp.Or(l.per, l.subject)
	switch {
	case err != nil:
		return err
	case l.name == "" || l.resource == "" || l.action == "" || l.amount == anyAmount:
		return kernel.EINVAL
	case l.action == "deny" && hasWord(undeniable, l.resource), l.action == "throttle" && !hasWord(throttled, l.resource):
		return kernel.EOPNOTSUPP
	case !l.modelled():
		return notModelled("enforcing %s", l)
	}
	// A denial replaces one of any amount. Other actions pile up.
	replaced := l
	if l.action == "deny" {
		replaced.amount = anyAmount
	}
	h.limits = slices.Insert(slices.DeleteFunc(h.limits, replaced.matches), 0, l)
	return h.enforce(l)
}

// RctlRemoveRule is rctl_rule_remove.
func (h *Host) RctlRemoveRule(input []byte) (err error) {
	h.mu.Lock()
	defer h.leave(&err)
	filter, err := h.readLimit(input)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(h.limits, filter.matches) {
		return kernel.ESRCH
	}
	h.limits = slices.DeleteFunc(h.limits, filter.matches)
	return h.enforce(filter)
}

// RctlGetRules needs room for a comma after the last rule, though it leaves that out.
func (h *Host) RctlGetRules(input, out []byte) (err error) {
	h.mu.Lock()
	defer h.leave(&err)
	filter, err := h.readLimit(input)
	if err != nil {
		return err
	}
	if len(out) > maxOutBytes {
		return e2big
	}
	var listed strings.Builder
	for _, l := range h.limits {
		if filter.matches(l) {
			listed.WriteString(l.String() + ",")
		}
	}
	if listed.Len() >= len(out) {
		return kernel.ERANGE
	}
	copy(out, kernel.CString(strings.TrimSuffix(listed.String(), ",")))
	return nil
}

// RctlGetRacct adds up the jails of a name, dying ones too. A name that none has gives zeros.
func (h *Host) RctlGetRacct(input, out []byte) (err error) {
	h.mu.Lock()
	defer h.leave(&err)
	filter, err := h.readLimit(input)
	switch {
	case err != nil:
		return err
	case filter.name == "":
		return kernel.EINVAL
	case filter.subject != "jail" && filter.subject != "loginclass":
		return notModelled("the accounts of a %s", filter.subject)
	}
	used, err := h.accounts(filter)
	if err != nil {
		return err
	}
	var items []string
	for resource := range strings.FieldsSeq(resources) {
		items = append(items, fmt.Sprintf("%s=%d", resource, used[resource]))
	}
	if reply := kernel.CString(strings.Join(items, ",")); copy(out, reply) < len(reply) {
		clear(out)
		return kernel.ERANGE
	}
	return nil
}
