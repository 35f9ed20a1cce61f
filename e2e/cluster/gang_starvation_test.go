//go:build cluster

package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"gpufrac/e2e/rig"
	v1 "gpufrac/sharing/api/v1"
)

// Small pods end one at a time, and another always waits to take each one's place, so the node never has the units of a member.
func TestSlowTheStockSchedulersSmallPodsDoNotStarveAGang(t *testing.T) {
	t.Run("stock", func(t *testing.T) { streamPast(t, rig.Fraction("train", 100, "gpuload")) })
	t.Run("extender", func(t *testing.T) { streamPast(t, extended(rig.Fraction("train", 100, "gpuload"))) })
}

func streamPast(t *testing.T, member *core.Pod) {
	c := withGangs(connect(t))
	made := 0
	addSmall := func() {
		c.create(rig.Fraction(fmt.Sprintf("small-%03d", made), 25, "gpuload"))
		made++
	}
	for range 8 {
		addSmall()
	}
	c.prints("small-007", "holds")
	c.gang(2, member)
	c.members("train", 2, anyMember)
	time.Sleep(time.Second) // a pod's age is in whole seconds
	addSmall()

	for end := time.Now().Add(4 * time.Minute); ; time.Sleep(2 * time.Second) {
		pods := c.pods("")
		if slices.ContainsFunc(pods, func(p core.Pod) bool { return p.Annotations[v1.AnnotationGang] != "" && memberRuns(p) }) {
			break
		}
		c.want(time.Now().Before(end), "the gang still waits, after %d small pods", made)
		if oldest := slices.IndexFunc(pods, memberRuns); oldest >= 0 {
			addSmall()
			c.delete(pods[oldest].Name)
		}
	}
	c.members("train", 2, memberRuns)
	c.event("train", v1.EventGangWaiting, "later pods have taken its room")
	c.await(func() error {
		asked := c.kubectl("get node node1 -o jsonpath={.metadata.annotations.gpufrac/gang-units}")
		return rig.Want(asked == "", "node1 is still asked for %s", asked)
	})
	t.Logf("the gang started after %d small pods", made)
}
