package jail

// kernel is what the guest asks of FreeBSD about itself and its descendants.
type kernel interface {
	attach(jid int) error
	// hide closes this process to ptrace, ktrace and core dumps. A child loses that when it executes a program.
	hide() error
	becomeReaper() error
	setLoginName(name string) error
	loginClass() (string, error)
	setLoginClass(name string) error
	reapKill(request *reaperKill) error
	// reapPids lists a reaper's descendants, but not those of the reapers among them.
	// For a process that is no reaper it lists those of that process's reaper.
	reapPids(reaper int, request *reaperPids) error
}

// The flags and structures are those of sys/sys/procctl.h.
const (
	killSubtree = 0x2

	pidValid  = 0x1
	pidReaper = 0x4
	pidZombie = 0x8
)

type reaperKill struct {
	signal      int32
	flags       uint32
	subtree     int32
	killed      uint32
	firstFailed int32
	_           [15]uint32
}

type reaperPids struct {
	count uint32
	_     [15]uint32
	pids  *reaperPid
}

type reaperPid struct {
	pid int32
	// subtree is the pid of the reaper's child that this process descends from.
	subtree int32
	flags   uint32
	_       [15]uint32
}
