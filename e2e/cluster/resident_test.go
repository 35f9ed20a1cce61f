//go:build cluster

package cluster

import (
	"testing"
	"time"

	"gpufrac/e2e/rig"
)

// The most that the daemon of the image keeps resident once its pods have gone. The scrapes are out of step with its releases of memory.
func BenchmarkIdleMemory(b *testing.B) {
	c := connect(b)
	c.run(rig.Fraction("quarter", 25, "gpuload --memory 1Gi --busy 50"), rig.Asking("whole", "gpu", 1, "gpuload"))
	c.clear()
	time.Sleep(30 * time.Second)
	most := 0
	for b.Loop() {
		time.Sleep(7500 * time.Millisecond)
		scrape := must(c.get("http://" + c.daemon().Status.PodIP + ":9400/metrics"))(b)
		most = max(most, idleState{scrape: rig.Scrape(scrape)}.count("process_resident_memory_bytes"))
	}
	c.want(most > 0, "the daemon does not report its memory")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(most)/(1<<20), "MiB")
}
