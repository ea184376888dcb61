// Package container is the half of a Linux sandbox's start that runs inside
// its namespaces, in coppice-guest, and the contract between that half and the
// host's driver. It is not offered to other programs.
package container

// The descriptors that the driver passes to the guest. Standard input and
// standard error are one socket: a Boot comes in, and Ready or an error goes out.
const (
	// ListenerFD is the socket that the agent serves on.
	ListenerFD = 3 + iota
	// BinaryFD is the guest's own executable.
	BinaryFD
	// FirstCgroupFD starts one folder for each hierarchy that commands are grouped in. The first holds pids.
	FirstCgroupFD
)

const (
	// Ready is what the guest writes once it is confined.
	Ready = "ready\n"
	// WorkCgroup is the group, beneath the agent's, that holds a group for each command.
	WorkCgroup = "work"
	// AgentDir holds, in memory, the files that the guest binds over others.
	AgentDir = "/run/coppice"
	// Hostname is every sandbox's.
	Hostname = "sandbox"
)

// Boot tells the guest that its ids are mapped and its root is mounted.
type Boot struct {
	// Root is where the sandbox's files are mounted.
	Root       string
	Nameserver string
	// SharedMemory is the size of /dev/shm in bytes.
	SharedMemory int64
	// Cgroups counts the descriptors from FirstCgroupFD on.
	Cgroups int
	// UnifiedCgroups is whether they are cgroup v2.
	UnifiedCgroups bool
	// Seccomp is the compiled filter, as an array of struct sock_filter.
	Seccomp []byte
}
