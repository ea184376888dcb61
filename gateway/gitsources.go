package gateway

import "github.com/gin-gonic/gin"

// PLACEHOLDER
func (g *Gateway) gitSourceRoutes(*gin.Engine) {}
