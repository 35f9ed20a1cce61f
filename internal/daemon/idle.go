package daemon

import (
	"context"
	"time"

	"gpufrac/internal/base/resident"
	"gpufrac/internal/kube"
)

// idleInterval is between two releases of memory, on a node that has no GPU pod.
const idleInterval = 10 * time.Second

// releaseWhileIdle leaves a busy daemon alone, since the page faults that follow would delay a turn.
func (d *Daemon) releaseWhileIdle(ctx context.Context) {
	ticker := time.NewTicker(idleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if pods, _ := d.opts.Kube.Pods.Get(); !idle(pods) {
			continue
		}
		if err := resident.Release(); err != nil {
			d.opts.Log.Warn("cannot release memory while idle", "error", err)
			return
		}
	}
}

func idle(pods kube.Pods) bool {
	for _, pod := range pods {
		if pod.Request.Containers != nil && !pod.Finished {
			return false
		}
	}
	return true
}
