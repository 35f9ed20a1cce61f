// Package metrics serves the state of the daemon and the controller to Prometheus and to the kubelet's probes.
package metrics

import (
	"fmt"
	"net/http"
	"runtime"

	"github.com/klauspost/compress/gzhttp"
	"github.com/klauspost/compress/gzip"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"
)

// Probes answer the kubelet's liveness and readiness probes.
type Probes interface {
	Alive() error
	Ready() error
}

// compressFrom is above the size of an idle node's page, so that such a daemon keeps no compressor, which takes a MiB.
const compressFrom = 64 << 10

// Handler serves /metrics, /healthz and /readyz. A daemon gives it latest, which must not block.
func Handler(probes Probes, version string, latest func() Snapshot, more ...prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	build := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "gpufrac_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version, "goversion": runtime.Version()},
	}, func() float64 { return 1 })
	registry.MustRegister(build, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(more...)
	compressed, _ := gzhttp.NewWrapper(gzhttp.CompressionLevel(gzip.BestSpeed), gzhttp.EnableZstd(false), gzhttp.MinSize(compressFrom)) // those are valid
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", compressed(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
		families, _ := registry.Gather() // what has failed is absent
		for _, family := range families {
			_, _ = expfmt.MetricFamilyToText(w, family) // the scraper notices
		}
		if latest != nil {
			latest().write(w)
		}
	})))
	mux.Handle("GET /healthz", probe(probes.Alive))
	mux.Handle("GET /readyz", probe(probes.Ready))
	return mux
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
