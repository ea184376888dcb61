package egress

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"time"

	"coppice.dev/coppice/internal/netpolicy"
)

var errNoTunnel = errors.New("the server declined CONNECT")

// tunnelConnect passes CONNECT to a proxy of the user's. Nothing follows it unless that
// proxy agrees, since a server that declines would read the rest as further requests.
func (e *Edge) tunnelConnect(r *request) error {
	c, way, buffered := r.client, r.way, r.session.reader
	way.holds = func(next *netpolicy.Policy) bool { return r.way.holds(next) && r.judge(next) == "" }
	u, err := e.dial(c.ctx, c.from, r.subject, way.route)
	if err != nil {
		return err
	}
	defer u.abort()
	r.session.last = true
	if relayConnect(c, u, r.Request) != nil {
		return nil
	}
	_ = e.carry(c, u, way, func(to io.Writer) error {
		if _, err := io.CopyN(to, buffered, int64(buffered.Buffered())); err != nil {
			return err
		}
		return c.sendOpening(to)
	})
	return nil
}

func relayConnect(c *client, u *upstream, r *http.Request) error {
	_ = u.SetDeadline(time.Now().Add(dialTimeout))
	defer func() { _ = u.SetDeadline(time.Time{}) }()
	out := &http.Request{Method: r.Method, URL: r.URL, Host: r.Host, Header: r.Header}
	if err := out.Write(u); err != nil {
		return err
	}
	// The client gets all that is read here.
	reply, err := http.ReadResponse(bufio.NewReader(io.TeeReader(io.LimitReader(u, maxHeaderBytes), c)), out)
	switch {
	case err != nil:
		return err
	case reply.StatusCode/100 == 2:
		return nil
	}
	_, _ = io.Copy(io.Discard, reply.Body)
	return errNoTunnel
}
