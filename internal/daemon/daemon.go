// Package daemon runs gpufrac on one node. It wires the components together and calls them in order, from one
// goroutine; sync.go has that order. Each component owns its part of the state, and package sharing makes the decisions.
//
//	input      the snapshot that one sync works from
//	reload     the config in force
//	kubelet    the front end: device lists, claims and PreStartContainer
//	nri        the gate, which holds a waiting pod before it has a sandbox
//	allocator  the ledger, and each pod's place in its lifecycle
//	lifecycle  the state machine of a pod's GPUs
//	store      CDI specs and the other files
//	devices    each GPU's samples and health
//	modes      MIG instances and MPS control daemons
//	lend       the loans of idle memory, and who is to be swapped out
//	pause      moving a pod's GPU memory to the host and back
//	limits     caps, pacing and the interposer
//	arbiter    turns on each GPU, in a goroutine of its own
//	status     Events, annotations, labels, the published ledger and metrics
package daemon

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"gpufrac/internal/daemon/allocator"
	"gpufrac/internal/daemon/arbiter"
	"gpufrac/internal/daemon/cuda"
	"gpufrac/internal/daemon/devices"
	"gpufrac/internal/daemon/events"
	"gpufrac/internal/daemon/input"
	"gpufrac/internal/daemon/kubelet"
	"gpufrac/internal/daemon/lend"
	"gpufrac/internal/daemon/limits"
	"gpufrac/internal/daemon/metrics"
	"gpufrac/internal/daemon/modes"
	"gpufrac/internal/daemon/nri"
	"gpufrac/internal/daemon/pause"
	"gpufrac/internal/daemon/profile"
	"gpufrac/internal/daemon/reload"
	"gpufrac/internal/daemon/status"
	"gpufrac/internal/daemon/store"
	"gpufrac/internal/host/cri"
	"gpufrac/internal/kube"
	"gpufrac/nvml"
	"gpufrac/sharing"
)

const (
	// resyncInterval is a little longer than the default interval of samples, each round of which brings a sync anyway.
	resyncInterval = 1200 * time.Millisecond
	// debounce is how long changes must have stopped before followUp. A pod's arrival
	// brings several, and the kubelet's call should not wait behind each.
	debounce = 10 * time.Millisecond
	// standbyInterval keeps the gap short when another plugin leaves the node to this one.
	standbyInterval = 20 * time.Millisecond
)

// Options are the daemon's surroundings.
type Options struct {
	KubeletRoot, KubeletSocket, CDIDir, StateDir, RunDir, InterposerDir string
	// MPSShm is the host directory that MPS and its clients have as /dev/shm.
	MPSShm string
	// HostRoot is where the sockets of the container runtime are found. NRISocket is a path under it, or empty for no gate.
	HostRoot, NRISocket string
	Host                nvml.Host
	Health              sharing.HealthPolicy
	// CUDA is the command that calls it, given what to do, libcuda's file and any PIDs.
	CUDA []string
	// Labels turns on those of GPU Feature Discovery.
	Labels bool

	Config profile.Source
	// Override applies the command line to a config.
	Override func(*sharing.Config) error
	Kube     *kube.Client
	Accounts *metrics.Accounts
	Log      *slog.Logger
}

// A Daemon runs gpufrac on one node.
type Daemon struct {
	opts       Options
	events     *events.Recorder
	cuda       *cuda.Runner
	probes     *probes
	fileChecks fileChecks

	config     *reload.Reloader
	kubelet    *kubelet.FrontEnd
	gate       *nri.Gate
	runtime    *cri.Monitor
	allocator  *allocator.Allocator
	devices    *devices.Monitor
	mig        *modes.MIG
	mps        *modes.MPS
	lender     *lend.Lender
	pauser     *pause.Pauser
	interposer *limits.Installer
	limits     *limits.Enforcer
	arbiter    *arbiter.Arbiter

	podStatus  *status.Pods
	nodeStatus *status.Node
	metrics    *status.Metrics
}

// New returns a daemon that does nothing until it is run.
func New(opts Options) (*Daemon, error) {
	d := &Daemon{opts: opts, events: &events.Recorder{Log: opts.Log, Kube: opts.Kube}, cuda: cuda.NewRunner(opts.CUDA, opts.Log)}
	files, err := store.New(store.Dirs{CDI: opts.CDIDir, Run: opts.RunDir, MPSShm: opts.MPSShm}, d.events)
	if err != nil {
		return nil, err
	}
	d.config, err = reload.New(opts.StateDir, opts.Override, d.events)
	if err != nil {
		return nil, err
	}
	d.fileChecks.store = files
	d.mps = modes.NewMPS(d.events)
	d.devices = devices.New(opts.Host, opts.Health, d.mps, d.cuda, d.events)
	d.mig = modes.NewMIG(d.devices.Watcher)
	d.allocator = allocator.New(opts.KubeletRoot, files, d.mig, d.devices.Resample, d.events)
	d.lender, err = lend.New(d.allocator, d.devices, files, d.events)
	if err != nil {
		return nil, err
	}
	d.podStatus = status.NewPods(d.allocator, d.lender, d.events)
	d.kubelet = kubelet.New(opts.KubeletRoot, opts.KubeletSocket, d.allocator, d.podStatus.RecordStart, d.events)
	d.gate = nri.New(nri.Options{
		HostRoot: opts.HostRoot, Socket: opts.NRISocket, KubeletRoot: opts.KubeletRoot, CDIDir: opts.CDIDir, ProcRoot: opts.Host.Proc,
	}, opts.Log)
	d.runtime = cri.NewMonitor(opts.HostRoot, opts.Log)
	d.pauser = &pause.Pauser{
		Allocator: d.allocator, Devices: d.devices, Lender: d.lender, Store: files, CUDA: d.cuda, Events: d.events, Report: d.podStatus.ReportPause,
	}
	d.interposer = &limits.Installer{
		SourceDir: opts.InterposerDir, StateDir: opts.StateDir, RunDir: opts.RunDir, Devices: d.devices, MIG: d.mig, Events: d.events,
	}
	d.arbiter, err = arbiter.New()
	if err != nil {
		return nil, err
	}
	d.limits = limits.NewEnforcer(d.allocator, d.devices, d.lender, d.arbiter, files, d.events)
	d.nodeStatus = &status.Node{DiscoveryLabels: opts.Labels, SysRoot: opts.Host.Sys, Allocator: d.allocator, MPS: d.mps, Events: d.events}
	d.metrics = &status.Metrics{
		Accounts: opts.Accounts, Allocator: d.allocator, Devices: d.devices, Lender: d.lender, Limits: d.limits, MPS: d.mps, Gate: d.gate, Kube: opts.Kube,
	}
	d.probes = newProbes(d.kubelet.Servers)
	return d, nil
}

// Handler serves the daemon's metrics and probes.
func (d *Daemon) Handler(version string) http.Handler {
	return metrics.Handler(d.probes, version, d.metrics.Latest, d.podStatus.BindDuration, d.lender.WakeDuration)
}

// Run serves until ctx ends, or returns watcher.ErrReplaced. It leaves the
// bindings in place and never sends the kubelet a last, shorter list.
func (d *Daemon) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer d.lender.Close()
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()
	background.Go(func() { d.opts.Kube.Run(ctx) })
	background.Go(func() { d.opts.Config(ctx, d.config.Text.Set) })
	background.Go(func() { d.mps.Link.Run(ctx) })
	background.Go(func() { d.runtime.Run(ctx) })
	// A daemon that stands by keeps the gate too, so that no pod gets past it during the handover.
	background.Go(func() { d.gate.Run(ctx) })
	// Nobody waits for the watcher, which may be stuck in the driver.
	failed := make(chan error, 1)
	d.devices.Configure(d.config.Current().Config)
	go func() { failed <- d.devices.Watcher.Run(ctx) }()

	lock := d.standBy(ctx)
	defer lock.Close()
	defer d.kubelet.Servers.Wait()
	defer cancel()
	if ctx.Err() != nil {
		return nil
	}
	d.takeOver()
	background.Go(func() { d.arbiter.Run(ctx) })
	background.Go(func() { d.interposer.RemoveOld(ctx, d.opts.CDIDir, d.opts.Host.Proc) })
	background.Go(func() { d.releaseWhileIdle(ctx) })
	return d.loop(ctx, failed)
}

// loop syncs whenever an input has changed. It decides every time, and follows up after
// each round of samples, or once other changes have stopped coming.
func (d *Daemon) loop(ctx context.Context, watcherFailed <-chan error) error {
	followUpDue := true
	lastFollowUp := time.Now()
	for ctx.Err() == nil {
		s, changed := d.snapshot(ctx)
		node := d.decide(ctx, s)
		if again := d.kubelet.AnswerLate(s, node); again {
			continue
		}
		timeout := debounce
		if followUpDue || s.Now.Sub(lastFollowUp) > resyncInterval/2 {
			d.followUp(ctx, s, node)
			lastFollowUp = s.Now
			timeout = d.idleTimeout(s)
		}
		followUpDue = false
		select {
		case <-ctx.Done():
		case err := <-watcherFailed:
			return err
		case call := <-d.kubelet.Incoming():
			d.kubelet.Hold(call)
		case outcome := <-d.cuda.Outcomes():
			outcome()
		case <-d.gate.SyncWanted():
		case <-changed.runtime:
		case <-d.lender.Asked():
		case <-d.lender.Again():
		case <-changed.config:
		case <-changed.pods:
		case <-changed.node:
		case <-changed.trial:
		case <-changed.mps:
		case <-changed.samples:
			followUpDue = true
		case <-time.After(timeout):
			followUpDue = true
		}
	}
	return nil
}

// idleTimeout is how long the loop may wait for a change.
func (d *Daemon) idleTimeout(s *input.Snapshot) time.Duration {
	switch {
	case d.kubelet.StandingBy(s):
		return standbyInterval
	case d.kubelet.Holding(), time.Since(s.Started) < kubelet.FirstListTimeout:
		return kubelet.FirstListTimeout
	}
	return resyncInterval
}
