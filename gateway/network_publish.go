package gateway

import (
	"cmp"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	v1 "coppice.dev/coppice/apis/v1"
)

var publishField = regexp.MustCompile(`(spec\.)?network\.publish\[\d+\](\.|: )`)

// publish answers with the host's port. Asking again gives the same one, unless another is asked for.
func (g *Gateway) publish(c *gin.Context, s *sandbox) *apiError {
	var port v1.PublishedPort
	if refusal := readOwnBody(c, &port); refusal != nil {
		return refusal
	}
	if port.Port == 0 {
		return badRequest(`port is required, as in {"port": 5432}`)
	}
	port.Protocol = strings.ToUpper(port.Protocol)
	observed, refusal := g.changeNetwork(c.Request.Context(), s, func(object *v1.Sandbox) *apiError {
		ports := &object.Spec.Network.Publish
		if i := slices.IndexFunc(*ports, samePort(port)); i < 0 {
			*ports = append(*ports, port)
		} else if port.HostPort != 0 {
			(*ports)[i].HostPort = port.HostPort
		}
		return nil
	}, func(known *sandbox) *apiError { return cmp.Or(g.rulesFailure(known), publishFailure(known, port)) })
	if refusal != nil {
		spelt := *refusal
		spelt.Message = publishField.ReplaceAllString(refusal.Message, "")
		return spellNetwork(&spelt, "", v1.SandboxNetwork{})
	}
	published := publishedOf(observed.Sandbox)
	i := slices.IndexFunc(published, samePort(port))
	if i < 0 {
		return refuse(http.StatusConflict, "somebody else changed the sandbox's spec.network.publish first")
	}
	return reply(c, http.StatusCreated, published[i])
}

// publishFailure is nil if the port has its place on the host, whatever has become of the others.
func publishFailure(s *sandbox, port v1.PublishedPort) *apiError {
	i := slices.IndexFunc(s.Status.Published, samePort(port))
	switch problem := problemOf(s.Status.Conditions); {
	case problem == nil, i >= 0 && (port.HostPort == 0 || port.HostPort == s.Status.Published[i].HostPort):
		return nil
	case problem.Reason == v1.ReasonPortUnavailable:
		return badRequest("%s", problem.Message)
	default:
		return refuse(http.StatusConflict, "the port is not published (%s): %s", problem.Reason, problem.Message)
	}
}

func (g *Gateway) unpublish(c *gin.Context, s *sandbox) *apiError {
	q := &query{c: c}
	port := v1.PublishedPort{Port: int32(q.number("port", 1, math.MaxUint16, 0)), Protocol: strings.ToUpper(c.Query("protocol"))}
	if port.Port == 0 {
		q.reject("port is required in the query, as in ?port=5432")
	}
	if protocol := protocolOf(port); protocol != v1.ProtocolTCP && protocol != v1.ProtocolUDP {
		q.reject("protocol must be TCP or UDP, not %.64q", c.Query("protocol"))
	}
	if q.refusal != nil {
		return q.refusal
	}
	if _, refusal := g.changeNetwork(c.Request.Context(), s, func(object *v1.Sandbox) *apiError {
		if !slices.ContainsFunc(object.Spec.Network.Publish, samePort(port)) {
			return refuse(http.StatusNotFound, "the sandbox's %s port %d is not published", protocolOf(port), port.Port)
		}
		object.Spec.Network.Publish = slices.DeleteFunc(object.Spec.Network.Publish, samePort(port))
		return nil
	}, g.rulesFailure); refusal != nil {
		return refusal
	}
	c.Status(http.StatusNoContent)
	return nil
}
