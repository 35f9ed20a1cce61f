package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"gpufrac/plugin"
	"gpufrac/sharing"
)

// preStartPatience is short because the kubelet cannot delete a pod while its call is open.
const preStartPatience = 2 * time.Second

// Prefer implements plugin.Backend.
func (n *Node) Prefer(resource string, available, must []string, size int) []string {
	return n.published.Load().node.Prefer(resource, available, must, size)
}

// Allocate implements plugin.Backend.
func (n *Node) Allocate(resource string, ids []string) (plugin.Allocation, error) {
	v := n.published.Load()
	late, err := v.node.Allocate(resource, ids)
	if late || err != nil {
		return plugin.Allocation{Late: true}, err
	}
	flags := v.config.Flags.Plugin
	a := plugin.Allocation{Strategies: flags.ListStrategy, AnnotationPrefix: flags.AnnotationPrefix}
	nodes := slices.Clone(v.driver.Edits.DeviceNodes)
	for _, device := range v.driver.Devices {
		if !slices.ContainsFunc(ids, func(id string) bool { return sharing.GPUOf(id) == device.UUID }) {
			continue
		}
		name := device.UUID
		if flags.IDStrategy == "index" {
			name = strconv.Itoa(device.Index)
		}
		a.Names, nodes = append(a.Names, name), append(nodes, device.Edits.DeviceNodes...)
	}
	if flags.PassDeviceSpecs {
		a.Nodes = nodes
	}
	return a, nil
}

// An ask is a PreStartContainer call that the loop has yet to answer.
type ask struct {
	resource string
	ids      []string // sorted
	deadline time.Time
	reply    chan error
}

// PreStart implements plugin.Backend.
func (n *Node) PreStart(ctx context.Context, resource string, ids []string) error {
	a := &ask{resource: resource, ids: ids, deadline: time.Now().Add(preStartPatience), reply: make(chan error, 1)}
	select {
	case n.newAsks <- a:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-a.reply:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// claimOf returns d's claim with the ask's ids, or nil.
func (a *ask) claimOf(d sharing.Demand) *sharing.Claim {
	for _, c := range d.Claims {
		if c.Resource == a.resource && slices.Equal(c.IDs, a.ids) {
			return &c
		}
	}
	return nil
}

// answer replies to the asks that are settled or out of time.
func (n *Node) answer(w *world, state sharing.Node, waiters map[string]sharing.Waiter) {
	n.asks = slices.DeleteFunc(n.asks, func(a *ask) bool {
		final, err := verdict(a, w, state, waiters)
		if !final && w.now.Before(a.deadline) {
			return false
		}
		if err != nil {
			err = fmt.Errorf("gpufrac: %w", err)
		}
		a.reply <- err
		return true
	})
}

// verdict says why the asking container may not start, and whether waiting could change that.
func verdict(a *ask, w *world, state sharing.Node, waiters map[string]sharing.Waiter) (final bool, err error) {
	at := slices.IndexFunc(state.Demands, func(d sharing.Demand) bool { return a.claimOf(d) != nil })
	if at < 0 {
		return false, cmp.Or(w.checkpointErr, errors.New("no pod that is still wanted holds these devices in the kubelet's checkpoint"))
	}
	d := state.Demands[at]
	if waiter, waits := waiters[d.Pod.UID]; waits {
		return waiter.Never, errors.New(waiter.Reason)
	}
	for _, b := range state.Ledger.Of(d.Pod.UID) {
		if b.Container != a.claimOf(d).Container {
			continue
		}
		for _, grant := range b.Grants {
			if fault := state.Status[grant.GPU].Fault; fault != "" {
				return true, fmt.Errorf("the container's GPU %s is unhealthy: %s", grant.GPU, fault)
			}
		}
		return true, nil
	}
	if w.pods[d.Pod.UID].Deleting {
		return true, errors.New("the pod is being deleted")
	}
	return false, errors.New("the API server has not told of this pod yet")
}
