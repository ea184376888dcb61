// Package daemon puts the store, the driver, the controllers and the gateway
// together in one process, and holds the other commands that act on the host.
// It is not offered to other programs.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/controllers"
	"coppice.dev/coppice/gateway"
	"coppice.dev/coppice/internal/datadir"
	"coppice.dev/coppice/internal/store"
	"coppice.dev/coppice/internal/version"
	"coppice.dev/coppice/reconcilers"
)

const (
	headerPatience = 30 * time.Second
	// idlePatience outlasts the SDKs' and nginx's own, so that they close first and lose no request.
	idlePatience   = 10 * time.Minute
	maxHeaderBytes = 64 << 10
	drainPatience  = 2 * time.Second
)

// Serve runs until ctx ends, and leaves the sandboxes running. It writes what to try next to out.
func Serve(ctx context.Context, config Config, out io.Writer) error {
	if err := config.validate(); err != nil {
		return err
	}
	served, err := loadCertificate(config)
	if err != nil {
		return err
	}
	if err := takeHost(); err != nil {
		return err
	}
	tuneRuntime()
	dir, err := datadir.Lock(config.DataDir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	defer func() { _ = listener.Close() }()
	endpoint, err := config.endpoint(listener.Addr().(*net.TCPAddr).AddrPort(), served)
	if err != nil {
		return err
	}

	step := stepHook()
	hostConfig := driverConfig(dir)
	hostConfig.Subnet4, hostConfig.Subnet6, hostConfig.Dataset, hostConfig.Step = config.Subnet4, config.Subnet6, config.Dataset, step
	driver, err := openDriver(hostConfig)
	if err != nil {
		return err
	}
	defer func() { _ = driver.Close() }()
	if err := claimSubnets(hostConfig, len(driver.Leases().List())); err != nil {
		return err
	}
	if err := driver.Setup(ctx); err != nil {
		return fmt.Errorf("%w\n`coppice doctor` checks the host and names each fix", err)
	}

	objects, err := store.Start(ctx, store.Options{
		Dir: dir.StoreDir(), Listen: config.KubeListen, PublicHosts: config.publicHosts(),
		QuotaBytes: config.StoreQuota, Version: version.String(),
	})
	if err != nil {
		return err
	}
	defer func() { _ = objects.Close() }()
	if err := dir.WriteEndpoint(endpoint, objects.Kubeconfig()); err != nil {
		return err
	}
	mgr, err := newManager(objects)
	if err != nil {
		return err
	}

	wakeups := &controllers.Wakeups{}
	host, err := reconcilers.Open(ctx, reconcilers.Options{
		Driver: driver, ClaimsPath: filepath.Join(dir.HostDir(), "claims.db"), MemoryOvercommit: config.MemoryOvercommit,
		Waker: wakeups, StoredUID: controllers.StoredUID(mgr.GetAPIReader()), Metrics: metrics.Registry, Step: step,
	})
	if err != nil {
		return err
	}
	defer host.Close()
	if err := controllers.CreateBuiltins(ctx, mgr.GetClient(), mgr.GetAPIReader(), host.Builtins()...); err != nil {
		return err
	}
	handler, err := gateway.New(gateway.Options{
		Client: mgr.GetClient(), Reader: mgr.GetAPIReader(), Cache: mgr.GetCache(), Host: host,
		APIKey: dir.APIKey, TokenKey: dir.TokenKey, Domain: endpoint.Domain, Metrics: metrics.Registry,
		// A full store still serves the sandboxes that exist, so it must not take the gateway out of a balancer.
		Ready: func() error { return nil },
	})
	if err != nil {
		return err
	}
	serve := manager.RunnableFunc(func(ctx context.Context) error {
		greet(out, dir, endpoint)
		return serveHTTP(ctx, listener, handler, served)
	})
	if err := errors.Join(controllers.Register(ctx, mgr, host, wakeups), mgr.Add(host), mgr.Add(handler), mgr.Add(serve)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(objects *store.Store) (manager.Manager, error) {
	log.SetLogger(logr.FromSlogHandler(libraryLog{slog.Default().Handler()}))
	scheme := runtime.NewScheme()
	if err := errors.Join(v1.AddToScheme(scheme), corev1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	metrics.Registry.MustRegister(
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "coppice_store_revision", Help: "Rises by one with each write to the store."},
			func() float64 { return float64(objects.Revision()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "coppice_store_full", Help: "1 while the store refuses new objects."},
			func() float64 {
				if objects.Healthy() != nil {
					return 1
				}
				return 0
			}),
	)
	return manager.New(objects.Config(), manager.Options{
		Scheme: scheme,
		Cache:  cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		// The gateway serves the metrics.
		Metrics:          metricsserver.Options{BindAddress: "0"},
		PprofBindAddress: os.Getenv(profileVariable),
	})
}

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler, served *certificate) error {
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: headerPatience, IdleTimeout: idlePatience, MaxHeaderBytes: maxHeaderBytes,
		// Any port scan causes these.
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	failed := make(chan error, 2)
	if served == nil {
		go func() { failed <- server.Serve(listener) }()
	} else {
		// No HTTP/2: Node's client fails other calls while an upload fills its session's memory.
		server.TLSConfig, server.Protocols = served.config(), new(http.Protocols)
		server.Protocols.SetHTTP1(true)
		go func() { failed <- server.ServeTLS(listener, "", "") }()
		go func() { failed <- served.Start(ctx) }()
	}
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainPatience)
	defer cancel()
	if server.Shutdown(drain) != nil {
		// Streams do not end by themselves, and their commands run on without them.
		_ = server.Close()
	}
	return err
}
