package node

import (
	"fmt"
	"strings"

	"gpufrac/internal/kube"
	"gpufrac/sharing"
)

// notices has a lasting condition reported once: when it begins.
type notices struct {
	last, this map[string]bool
}

// fresh records that a condition holds in this turn, and reports whether it did not in the last.
func (n *notices) fresh(condition ...string) bool {
	if n.this == nil {
		n.this = map[string]bool{}
	}
	key := strings.Join(condition, "\x00")
	known := n.last[key] || n.this[key]
	n.this[key] = true
	return !known
}

func (n *notices) endTurn() { n.last, n.this = n.this, nil }

func (n *Node) noticeDraining(state sharing.Node) {
	for _, offer := range state.Plan.Offers {
		if state.Draining(offer) && n.notices.fresh("draining", offer.UUID, offer.String()) {
			n.log.Info("GPU draining", "gpu", offer.Index, "for", offer.String())
			n.kube.NodeEvent(kube.Normal, "GPUDraining", fmt.Sprintf("GPU %d takes no new pod until its tenants, such as %s, have ended; then it is offered as: %s",
				offer.Index, state.Ledger.On(offer.UUID)[0].Pod, offer))
		}
	}
}
