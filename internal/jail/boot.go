// Package jail is the half of a FreeBSD sandbox's start that runs in
// coppice-guest, and the contract between that half and the host's driver. It is
// not offered to other programs.
//
// The driver starts the guest on the host, and the guest attaches itself. The
// kernel refuses that to a process with an open directory, which a child of the
// daemon may have until it has executed another program.
package jail

// ListenerFD is the socket that the agent serves on. Descriptors 0 to 2 are one
// other socket: a Boot comes in as JSON, and Ready or an error goes out.
const ListenerFD = 3

const (
	// Ready is what the guest writes once it is in its jail.
	Ready = "ready\n"
	// Hostname is every sandbox's.
	Hostname = "sandbox"

	// GuestDir is a read-only mount in each jail, which holds the running guest as GuestName.
	GuestDir  = "/.coppice"
	GuestName = "coppice-guest"
	// RunDir is a small tmpfs in each jail. An image's /etc/resolv.conf is a link to the one in it.
	RunDir = "/run"
)

// Boot tells the guest that its jail is made, with its mounts and limits.
type Boot struct {
	JID int
	// LoginClasses each have a process limit below the jail's. A command that
	// starts in one of its own cannot keep others from starting.
	LoginClasses []string
}
