package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"connectrpc.com/connect"
)

// refusalLinger is how long a refused upload is still read. A sender whose
// connection closed under it would report that, and not the refusal.
const refusalLinger = 5 * time.Second

func failure(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

func invalid(format string, args ...any) error {
	return failure(connect.CodeInvalidArgument, format, args...)
}

// fileFailure gives a file operation's error the code that clients act on.
func fileFailure(err error) error {
	if _, coded := errors.AsType[*connect.Error](err); coded || err == nil {
		return err
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOENT:
		return connect.NewError(connect.CodeNotFound, err)
	case syscall.ENOTDIR, syscall.EISDIR, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL,
		syscall.EEXIST, syscall.ENOTEMPTY, syscall.ETXTBSY, syscall.EBUSY, syscall.ENOTSUP, syscall.EILSEQ:
		return connect.NewError(connect.CodeInvalidArgument, err)
	case syscall.EACCES, syscall.EPERM, syscall.EROFS:
		return connect.NewError(connect.CodePermissionDenied, err)
	case syscall.ENOSPC, syscall.EDQUOT:
		// Clients take resource_exhausted for a rate limit.
		return failure(connect.CodeInternal, "not enough disk space in the sandbox: %w", err)
	}
	return connect.NewError(connect.CodeInternal, err)
}

// lookupFailure is fileFailure for a path that should exist. Nothing exists beneath a file.
func lookupFailure(err error) error {
	if errors.Is(err, syscall.ENOTDIR) {
		return connect.NewError(connect.CodeNotFound, err)
	}
	return fileFailure(err)
}

func statusOf(err error) int {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return http.StatusInsufficientStorage
	}
	switch connect.CodeOf(err) {
	case connect.CodeInvalidArgument:
		return http.StatusBadRequest
	case connect.CodeUnauthenticated:
		return http.StatusUnauthorized
	case connect.CodePermissionDenied:
		return http.StatusForbidden
	case connect.CodeNotFound:
		return http.StatusNotFound
	case connect.CodeResourceExhausted:
		return http.StatusTooManyRequests
	case connect.CodeUnimplemented:
		return http.StatusNotImplemented
	case connect.CodeUnavailable:
		return http.StatusBadGateway
	}
	return http.StatusInternalServerError
}

// messageOf is an error's text without its code.
func messageOf(err error) string {
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded.Message()
	}
	return err.Error()
}

// refuse answers with err, in the form that the request's route uses.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	if r.Header.Get("Connect-Protocol-Version") != "" {
		_ = connect.NewErrorWriter().Write(w, r, err)
		return
	}
	status, message := statusOf(err), messageOf(err)
	control := http.NewResponseController(w)
	if r.ContentLength != 0 {
		w.Header().Set("Connection", "close")
		_ = control.EnableFullDuplex()
		defer func() {
			_ = control.Flush()
			_ = control.SetReadDeadline(time.Now().Add(refusalLinger))
			_, _ = io.Copy(io.Discard, r.Body)
		}()
	}
	writeJSON(w, status, map[string]any{"code": status, "message": message})
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	body, err := json.Marshal(value)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body)
}
