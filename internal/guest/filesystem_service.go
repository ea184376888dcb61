package guest

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"connectrpc.com/connect"

	"coppice.dev/coppice/internal/envd/filesystem"
	"coppice.dev/coppice/internal/envd/process"
)

// filesystemService is envd's filesystem.Filesystem. It works with root's rights:
// the caller only decides where relative paths start and who owns new files.
type filesystemService struct {
	settings *settings
	commands *commandTable
	watches  watchTable
}

func (s *filesystemService) locate(header http.Header, path string) (*caller, string, error) {
	who, err := s.settings.callerOf(header)
	if err != nil {
		return nil, "", err
	}
	path, err = who.resolve(path)
	return who, path, err
}

func (s *filesystemService) Stat(_ context.Context, request *connect.Request[filesystem.StatRequest]) (*connect.Response[filesystem.StatResponse], error) {
	defer diskGate.enter().leave()
	who, path, err := s.locate(request.Header(), request.Msg.GetPath())
	if err != nil {
		return nil, err
	}
	entry, err := describe(path, who.accounts)
	if err != nil {
		return nil, lookupFailure(err)
	}
	return connect.NewResponse(&filesystem.StatResponse{Entry: entry}), nil
}

func (s *filesystemService) MakeDir(_ context.Context, request *connect.Request[filesystem.MakeDirRequest]) (*connect.Response[filesystem.MakeDirResponse], error) {
	defer diskGate.enter().leave()
	who, path, err := s.locate(request.Header(), request.Msg.GetPath())
	if err != nil {
		return nil, err
	}
	if requireDir(path) == nil {
		return nil, failure(connect.CodeAlreadyExists, "directory '%s' already exists", path)
	}
	if err := makeDirs(path, who.account); err != nil {
		return nil, fileFailure(err)
	}
	entry, err := describe(path, who.accounts)
	if err != nil {
		return nil, fileFailure(err)
	}
	return connect.NewResponse(&filesystem.MakeDirResponse{Entry: entry}), nil
}

func (s *filesystemService) ListDir(ctx context.Context, request *connect.Request[filesystem.ListDirRequest]) (*connect.Response[filesystem.ListDirResponse], error) {
	list, err := s.find(ctx, request)
	if err != nil {
		return nil, fileFailure(err)
	}
	response := &filesystem.ListDirResponse{}
	if strings.HasPrefix(request.Header().Get("Content-Type"), "application/json") {
		exchangeOf(ctx).replyInstead(list.writeJSON)
		return connect.NewResponse(response), nil
	}
	err = list.describeEach(func(entry *filesystem.EntryInfo) error {
		response.Entries = append(response.Entries, entry)
		return nil
	})
	if err != nil {
		return nil, fileFailure(err)
	}
	return connect.NewResponse(response), nil
}

func (s *filesystemService) find(ctx context.Context, request *connect.Request[filesystem.ListDirRequest]) (*listing, error) {
	defer diskGate.enter().leave()
	who, path, err := s.locate(request.Header(), request.Msg.GetPath())
	if err != nil {
		return nil, err
	}
	if err := requireDir(path); err != nil {
		return nil, err
	}
	list := &listing{names: who.accounts}
	return list, list.add(ctx, path, request.Msg.GetDepth())
}

func (s *filesystemService) Remove(_ context.Context, request *connect.Request[filesystem.RemoveRequest]) (*connect.Response[filesystem.RemoveResponse], error) {
	defer diskGate.enter().leave()
	_, path, err := s.locate(request.Header(), request.Msg.GetPath())
	if err != nil {
		return nil, err
	}
	// An unset variable in a client's program must not cost a home directory.
	if request.Msg.GetPath() == "" || path == "/" {
		return nil, invalid("refusing to remove '%s': the path is empty or the root", request.Msg.GetPath())
	}
	// RemoveAll opens the parent of what it cannot unlink, and that may be a FIFO.
	if _, err = os.Lstat(path); err == nil {
		err = os.RemoveAll(path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return nil, fileFailure(err)
	}
	return connect.NewResponse(&filesystem.RemoveResponse{}), nil
}

func (s *filesystemService) Move(ctx context.Context, request *connect.Request[filesystem.MoveRequest]) (*connect.Response[filesystem.MoveResponse], error) {
	defer diskGate.enter().leave()
	if request.Msg.GetSource() == "" || request.Msg.GetDestination() == "" {
		return nil, invalid("a move needs both a source and a destination")
	}
	who, source, err := s.locate(request.Header(), request.Msg.GetSource())
	if err != nil {
		return nil, err
	}
	destination, err := who.resolve(request.Msg.GetDestination())
	if err != nil {
		return nil, err
	}
	if _, err := os.Lstat(source); err != nil {
		return nil, lookupFailure(err)
	}
	if err := makeDirs(filepath.Dir(destination), who.account); err != nil {
		return nil, fileFailure(err)
	}
	err = os.Rename(source, destination)
	if errors.Is(err, syscall.EXDEV) {
		err = s.moveByCopy(ctx, source, destination)
	}
	if err != nil {
		return nil, fileFailure(err)
	}
	entry, err := describe(destination, who.accounts)
	if err != nil {
		return nil, fileFailure(err)
	}
	return connect.NewResponse(&filesystem.MoveResponse{Entry: entry}), nil
}

// moveByCopy leaves a move between file systems to mv, which knows how to keep
// links and owners. An overlay may ask for this with a template's directories too.
func (s *filesystemService) moveByCopy(ctx context.Context, source, destination string) error {
	if requireDir(destination) == nil { // mv would move the source into it.
		return invalid("the destination '%s' is a directory", destination)
	}
	root, err := s.settings.callerNamed("root")
	if err != nil {
		return err
	}
	var carried carriedMetadata
	if !mvKeepsAttributes {
		if carried, err = gatherMetadata(source); err != nil {
			return err
		}
		// mv finishes even if the client has left, and then the metadata must still follow.
		ctx = context.WithoutCancel(ctx)
	}
	ctx, detach := context.WithCancel(ctx)
	defer detach()
	config := &process.ProcessConfig{Cmd: "/bin/mv", Args: []string{"-f", source, destination}, Cwd: new("/")}
	startGate.enter()
	mv, output, err := s.commands.start(ctx, root, &process.StartRequest{Process: config, Stdin: new(false)}, startOptions{})
	startGate.leave()
	if err != nil {
		return err
	}
	if err := awaitMove(ctx, mv, output); err != nil || mvKeepsAttributes {
		return err
	}
	return carried.restore(destination)
}

func awaitMove(ctx context.Context, mv *command, output *follower) error {
	diskGate.leave() // Waiting takes no thread.
	defer diskGate.enter()
	var complaint []byte
	for ended := false; !ended || len(output.events) > 0; {
		select {
		case event := <-output.events:
			if len(complaint) < maxLogLineBytes {
				complaint = append(complaint, event.GetData().GetStderr()...)
			}
		case <-mv.done:
			ended = true
		case <-ctx.Done():
			return connect.NewError(connect.CodeCanceled, ctx.Err())
		}
	}
	if mv.end.ExitCode != 0 {
		return failure(connect.CodeInternal, "moving between file systems: %s: %.1000s", mv.end.Status, strings.TrimSpace(string(complaint)))
	}
	return nil
}
