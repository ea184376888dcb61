package gateway

import "net/http"

// allowAnyOrigin is safe because credentials travel in headers and queries, never in cookies.
func allowAnyOrigin(header http.Header) {
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "*")
}

// answerPreflight needs no credentials, since browsers send none with a preflight.
func answerPreflight(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	allowAnyOrigin(header)
	header.Set("Access-Control-Allow-Methods", "GET, HEAD, POST, PUT, PATCH, DELETE")
	// A wildcard would not cover Authorization.
	header["Access-Control-Allow-Headers"] = r.Header.Values("Access-Control-Request-Headers")
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
}
