package daemon

import (
	"context"
	"time"

	"gpufrac/internal/daemon/input"
	"gpufrac/plugin"
	"gpufrac/sharing"
)

// A sync has three parts: snapshot, decide and followUp.

// changes has a channel for each input, which is closed once a snapshot of it is out of date.
type changes struct {
	config, pods, node, samples, trial, mps, runtime <-chan struct{}
}

// snapshot reads the inputs, and puts the latest config in force.
func (d *Daemon) snapshot(ctx context.Context) (s *input.Snapshot, changed changes) {
	s = &input.Snapshot{Now: time.Now(), Started: d.probes.started, Rivals: plugin.Rivals(ctx, d.opts.KubeletRoot)}
	s.Pods, changed.pods = d.opts.Kube.Pods.Get()
	s.GangUnits, changed.node = d.opts.Kube.GangUnits()
	s.State, changed.samples = d.devices.Watcher.State.Get()
	s.Trial, changed.trial = d.interposer.Trial.Get()
	s.MPS, changed.mps = d.mps.Link.Status.Get()
	s.Runtime, changed.runtime = d.runtime.Status()
	s.Config, changed.config = d.config.Reload(s)
	d.devices.Configure(s.Config.Config)
	return s, changed
}

// decide is the part of a sync that the kubelet waits for. It returns the node as it then stands.
func (d *Daemon) decide(ctx context.Context, s *input.Snapshot) sharing.Node {
	// Find out which pods want GPUs, which have left, and what state the GPUs are in.
	d.kubelet.ReadClaims(s)
	d.gate.ReadStarting(s)
	requests := d.allocator.Observe(s)
	d.limits.ReportLastDenials(s)
	d.allocator.Release(s)
	gpus := d.devices.Observe(ctx, s, d.allocator.Ledger().ByGPU())
	d.cuda.KeepHelper(ctx, s, gpus)
	d.interposer.Ensure(ctx, s, d.allocator.Ledger())

	// Make room.
	d.lender.Observe(s, requests)
	d.pauser.Begin(s)

	// Place what fits, and have the GPUs prepared for it. A pod is bound only once its spec is written.
	proposal := d.allocator.Propose(s, requests, gpus)
	node := proposal.Node
	d.mig.Reconcile(s, node)
	newMPSClients := d.kubelet.MarkMPSClients(s, node)
	d.mps.Reconcile(s, node, newMPSClients)
	d.allocator.Commit(s, proposal)

	// Act on what is stored.
	d.lender.Settle(s)
	d.limits.TakeBack(ctx, s)
	d.pauser.Advance(ctx, s)
	node.Ledger = d.allocator.Ledger()
	d.kubelet.Answer(s, node)
	d.gate.Publish(d.allocator.Waiting())
	d.podStatus.Report(s, requests)
	d.probes.synced(s)
	return node
}

// followUp is the part that can wait for a moment.
func (d *Daemon) followUp(ctx context.Context, s *input.Snapshot, node sharing.Node) {
	node.Spare = d.kubelet.KeepSpareUnits(s, node)
	d.kubelet.Advertise(ctx, s, node)

	// Hold the containers to their grants.
	tenants := node.Ledger.ByGPU()
	d.limits.HoldCaps(ctx, s)
	d.limits.Pace(s, tenants)
	d.limits.WriteLimits(s)
	d.repairFiles(s)

	// Report.
	d.limits.ReportDenials(s)
	d.metrics.Update(s, node, tenants)
	d.nodeStatus.Label(s)
	d.nodeStatus.PublishLedger(s, node)
	d.nodeStatus.ReportOffers(s, node)
	d.events.EndSync()
	d.probes.updateReadiness(s)
}
