package guest_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"
)

// seccompConfinement stands in for Capsicum. It kills a worker that makes any call but
// those of Go's runtime and those that the rights in internal/jail allow on a descriptor.
type seccompConfinement struct{}

func (seccompConfinement) Program() string { return "/proc/self/exe" }

// Linux cannot limit a descriptor, so these check that it is of the kind that its rights are for.
func (seccompConfinement) LimitToReading(fd int) error {
	return requireKind(fd, unix.S_IFREG, unix.O_RDONLY)
}

func (seccompConfinement) LimitToWriting(fd int) error {
	return requireKind(fd, unix.S_IFREG, unix.O_WRONLY)
}

func (seccompConfinement) LimitToMessages(fd int) error {
	return requireKind(fd, unix.S_IFSOCK, unix.O_RDWR)
}

func requireKind(fd int, kind uint32, access int) error {
	var stat unix.Stat_t
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != kind || flags&unix.O_ACCMODE != access {
		return fmt.Errorf("descriptor %d has mode %o and flags %o", fd, stat.Mode, flags)
	}
	return nil
}

func (seccompConfinement) Enter() error {
	allowed := strings.Fields(`read write lseek close recvmsg fcntl epoll_ctl epoll_pwait
		clone clone3 rseq set_robust_list exit exit_group futex nanosleep clock_gettime sched_yield restart_syscall getrandom
		mmap munmap mprotect madvise prctl getpid gettid tgkill sigaltstack rt_sigaction rt_sigprocmask rt_sigreturn`)
	return seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Flag: seccomp.FilterFlagTSync, Policy: seccomp.Policy{
		DefaultAction: seccomp.ActionKillProcess,
		Syscalls:      []seccomp.SyscallGroup{{Action: seccomp.ActionAllow, Names: allowed}},
	}})
}

func TestWorkerKeepsEveryPromiseOfTransfers(t *testing.T) {
	t.Parallel()
	for name, promise := range map[string]func(*testing.T){
		"sizes":        TestFilesRoundTripAtEverySize,
		"in place":     TestUploadRewritesInPlaceAndGivesTheFileToItsUser,
		"form names":   TestFormFilenamesAreWholePaths,
		"metadata":     TestUploadReplacesAllMetadata,
		"bad uploads":  TestBadUploadsLoseNothing,
		"full disk":    TestFullDiskIs507AndKeepsNoHalfFile,
		"would hang":   TestTransfersRefuseWhatWouldHang,
		"kernel files": TestKernelFilesAreReadDespiteTheirStatedSize,
		"ranges":       TestDownloadHonoursRangesConditionsAndGzip,
		"odd files":    TestDownloadTakesAnyNameTimeAndSetOfRanges,
		"broken off":   TestUploadThatBreaksOffLeavesNoNewFile,
	} {
		t.Run(name, promise)
	}
}

// workers returns the folders in /proc of the agent's running workers.
func (a *agent) workers() (found []string) {
	a.Helper()
	commandLines, err := filepath.Glob(a.outside("/proc/[0-9]*/cmdline"))
	must(a, err)
	for _, path := range commandLines {
		if line, _ := os.ReadFile(path); string(line) == "coppice-guest\x00file-worker\x00" {
			found = append(found, filepath.Dir(path))
		}
	}
	return found
}

func (a *agent) killWorker() {
	a.Helper()
	pid := filepath.Base(a.workers()[0])
	a.run("kill -KILL "+pid, as("root")...)
	a.eventually("the worker is gone", func() bool { return !a.alive(pid) })
}

// beginUpload returns once path has content. The reply comes when the rest of the body has ended.
func (a *agent) beginUpload(path string) (*io.PipeWriter, <-chan int) {
	a.Helper()
	body, rest := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer close(status)
		if response, err := a.client.Post("http://agent/files?path="+path, "application/octet-stream", body); err == nil {
			status <- response.StatusCode
			_ = response.Body.Close()
		}
	}()
	_, err := rest.Write(noise(300 << 10))
	must(a, err)
	a.eventually("the file has content", func() bool { return a.exists(path) && a.contentOf(path) != "" })
	return rest, status
}

func TestWorkerHoldsOnlyWhatItsTransfersNeedAndLeavesWhenIdle(t *testing.T) {
	a := startAgent(t)
	a.run(`:`)
	equal(t, len(a.workers()), 0)
	rest, status := a.beginUpload("/home/user/f")
	worker := a.workers()[0]
	held := func() string {
		descriptors, err := filepath.Glob(worker + "/fd/*")
		must(t, err)
		var targets []string
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(descriptor)
			// The others are the runtime's.
			if kind, _, _ := strings.Cut(target, ":"); kind != "anon_inode" && !strings.HasPrefix(kind, "/sys/fs/cgroup") {
				targets = append(targets, kind)
			}
		}
		return strings.Join(targets, " ")
	}
	equal(t, held(), "socket /dev/null /dev/null socket /home/user/f")
	must(t, rest.Close())
	equal(t, <-status, 200)
	a.eventually("the file is closed", func() bool { return held() == "socket /dev/null /dev/null" })

	a.eventually("the worker leaves", func() bool { return len(a.workers()) == 0 })
	equal(t, len(a.read("f").body), 300<<10)
	equal(t, strings.Contains(fmt.Sprint(a.logs()), "worker"), false)
}

func TestWorkerThatIsKilledFailsItsTransfersAndIsReplaced(t *testing.T) {
	a := startAgent(t)
	a.run(`truncate -s 100M big`)
	download := a.open("GET", "/files?path=big", nil)
	rest, status := a.beginUpload("/home/user/half")
	a.killWorker()
	must(t, rest.Close())
	equal(t, <-status, 500)
	equal(t, a.exists("/home/user/half"), false)
	_, err := io.Copy(io.Discard, download.Body)
	equal(t, err, io.ErrUnexpectedEOF)
	contains(t, fmt.Sprint(a.logs()), "the file worker ended: signal: killed")

	equal(t, a.write("f", "again").status, 200)
	equal(t, a.read("f").body, "again")
}

func TestWorkerServesManyAtOnceBesideStalledClients(t *testing.T) {
	a := startAgent(t)
	a.run(`truncate -s 100M big`)
	var stalled []*http.Response
	for range 20 {
		stalled = append(stalled, a.open("GET", "/files?path=big", nil))
	}
	var clients sync.WaitGroup
	for i := range 40 {
		clients.Go(func() {
			name, content := fmt.Sprint("f", i), string(noise(i*10_000))
			if a.form("", name, content).status != 200 || a.read(name).body != content {
				t.Errorf("%s did not come back whole", name)
			}
		})
	}
	clients.Wait()
	equal(t, len(a.workers()), 1)
	for _, response := range stalled {
		must(t, response.Body.Close())
	}
	a.eventually("the worker leaves", func() bool { return len(a.workers()) == 0 })
}
