package node

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gpufrac/internal/metrics"
	"gpufrac/nvml"
	"gpufrac/sharing"
)

var errStarting = errors.New("starting")

// Snapshot implements metrics.Daemon.
func (n *Node) Snapshot() metrics.Snapshot { return n.published.Load().snapshot }

// Alive implements metrics.Daemon. A bad config or driver is no reason to restart.
func (n *Node) Alive() error {
	if age := time.Since(n.published.Load().at); age > time.Minute {
		return fmt.Errorf("the loop has not turned for %s", age.Round(time.Second))
	}
	return nil
}

// Ready implements metrics.Daemon.
func (n *Node) Ready() error {
	if err := n.published.Load().notReady; err != nil {
		return err
	}
	if missing := n.servers.Unregistered(); len(missing) > 0 {
		return fmt.Errorf("not registered with the kubelet: %s", strings.Join(missing, ", "))
	}
	return nil
}

func (n *Node) notReady(w *world) error {
	switch {
	case errors.Is(w.Err, nvml.ErrNoDriver), w.Err != nil && !n.config.inForce.Flags.FailOnInitError:
		return nil
	case w.Err != nil:
		return w.Err
	case w.Driver == nil || !n.config.usable:
		return cmp.Or(n.config.refusal, errStarting)
	}
	return w.checkpointErr
}

// A tally is what has been seen of one container on one GPU.
type tally struct {
	peak int64
	busy time.Time
}

func (n *Node) snapshot(w *world, state sharing.Node, waiters map[string]sharing.Waiter) metrics.Snapshot {
	s := metrics.Snapshot{ConfigValid: n.config.refusal == nil}
	for _, waiter := range waiters {
		if waiter.Never {
			s.NeverFitting += waiter.Containers
		} else {
			s.Waiting += waiter.Containers
		}
	}
	for _, k := range n.kills {
		s.Kills = append(s.Kills, k.Kill)
	}
	for i, device := range w.devices() {
		reading, status := w.Readings[device.UUID], state.Status[device.UUID]
		gpu := metrics.GPU{
			GPU: device.GPU, Mode: sharing.Offer{}.String(), Healthy: status.Fault == "",
			Allocated: state.Ledger.Allocated(device.UUID), XIDs: reading.XIDCounts,
		}
		if i < len(state.Plan.Offers) {
			gpu.Mode = state.Plan.Offers[i].String()
		}
		if n.gpus[device.UUID].fresh {
			gpu.Used, gpu.Utilization, gpu.Temperature, gpu.Power = reading.MemoryUsed, reading.Utilization, reading.Temperature, reading.Power
			if reading.ProcessMemory {
				gpu.Unclaimed = new(float64(status.Unclaimed))
			}
		}
		s.DriverVersion, s.GPUs = w.Driver.Version, append(s.GPUs, gpu)
		s.Containers = append(s.Containers, n.containers(w, device)...)
	}
	return s
}

// containers returns the figures of a GPU's tenants, and brings their tallies up to date.
func (n *Node) containers(w *world, device *nvml.Device) []metrics.Container {
	g, reading := n.gpus[device.UUID], w.Readings[device.UUID]
	tallies := map[string]*tally{}
	var containers []metrics.Container
	for _, b := range n.ledger.On(device.UUID) {
		var used int64
		var utilization float64
		running, certain := false, g.fresh
		for _, u := range g.usages {
			if u.Binding == nil || u.Binding.Pod.UID != b.Pod.UID {
				continue
			}
			if certain = certain && !u.Guessed; u.Binding.Container == b.Container {
				running, used, utilization = true, used+u.Memory, min(1, utilization+u.Utilization)
			}
		}
		key := b.Pod.UID + "/" + b.Container
		t := cmp.Or(g.tallies[key], &tally{busy: w.now})
		tallies[key] = t
		if !running && (slices.Contains(w.pods[b.Pod.UID].Exited, b.Container) || !n.pods[b.Pod.UID].over.IsZero()) {
			continue
		}

		grant, _ := b.Grant(device.UUID)
		c := metrics.Container{Tenant: metrics.Tenant{GPU: device.Index, UUID: device.UUID, Pod: b.Pod, Container: b.Container}, Share: grant.Share}
		if grant.Bytes > 0 {
			c.Limit = new(float64(grant.Bytes))
		}
		if certain && reading.ProcessMemory {
			t.peak = max(t.peak, used)
			c.Used, c.Peak = new(float64(used)), new(float64(t.peak))
		}
		if certain && reading.ProcessUtilization {
			if utilization > 0 {
				t.busy = w.now
			}
			c.Utilization, c.Idle = &utilization, new(w.now.Sub(t.busy).Seconds())
		}
		containers = append(containers, c)
	}
	g.tallies = tallies
	return containers
}
