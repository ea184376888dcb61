package gateway

import (
	"net/http"
	"net/url"
	"strings"
)

const grpcContentType = "application/grpc"

// isGRPC is false for gRPC-Web, which is ordinary HTTP.
func isGRPC(r *http.Request) bool {
	rest, is := strings.CutPrefix(r.Header.Get("Content-Type"), grpcContentType)
	return r.ProtoMajor == 2 && is && (rest == "" || rest[0] == '+' || rest[0] == ';')
}

// writeGRPC refuses in gRPC's own way, since its clients show no other reply's message.
func (e *apiError) writeGRPC(w http.ResponseWriter) {
	const invalidArgument, permissionDenied, resourceExhausted, unavailable = "3", "7", "8", "14"
	status := unavailable
	switch e.Code {
	case http.StatusBadRequest:
		status = invalidArgument
	case http.StatusForbidden:
		status = permissionDenied
	case http.StatusTooManyRequests:
		status = resourceExhausted
	}
	w.Header().Set("Content-Type", grpcContentType)
	w.Header().Set("Grpc-Status", status)
	w.Header().Set("Grpc-Message", url.PathEscape(e.Message))
	w.WriteHeader(http.StatusOK)
}
