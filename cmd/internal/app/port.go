package app

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"

	"github.com/urfave/cli/v3"

	"gpufrac/internal/base/web"
)

// A Port is where a flag says to serve.
type Port struct {
	Flag    string
	MaxBody int64
	TLS     *tls.Config // nil for plain HTTP
}

// MetricsPort has the metrics and the probes.
var MetricsPort = Port{Flag: "metrics-address"}

// Serve returns a server whose Addr is the address that it got.
func (p Port) Serve(ctx context.Context, cmd *cli.Command, handler http.Handler, log *slog.Logger) (*http.Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cmd.String(p.Flag))
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", p.Flag, err)
	}
	if p.TLS != nil {
		listener = tls.NewListener(listener, p.TLS)
	}
	return web.Serve(listener, handler, p.MaxBody, log), nil
}
