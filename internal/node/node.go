// Package node is the daemon's loop. Each turn takes a snapshot of the world,
// has package sharing decide, and applies the result. One goroutine owns all
// the state; the kubelet's calls and scrapes read what it last published.
package node

import (
	"context"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"gpufrac/internal/kube"
	"gpufrac/internal/metrics"
	"gpufrac/internal/profile"
	"gpufrac/internal/wake"
	"gpufrac/internal/watcher"
	"gpufrac/nvml"
	"gpufrac/plugin"
	"gpufrac/sharing"
)

const (
	tick = time.Second
	// startPatience is how long the first device list waits for the config and
	// the driver. After that the ids that pods hold are listed without them.
	startPatience = 300 * time.Millisecond
)

// Options are the daemon's surroundings.
type Options struct {
	KubeletRoot, ProcRoot, SysRoot, CDIDir, StateDir, RunDir, InterposerDir string

	Config profile.Source
	// Override applies the command line to a config.
	Override func(*sharing.Config) error
	Kube     *kube.Client
	Log      *slog.Logger
}

// A Node runs gpufrac on one machine.
type Node struct {
	// BindDuration is for the metrics registry.
	BindDuration prometheus.Histogram

	opts       Options
	log        *slog.Logger
	kube       *kube.Client
	watcher    *watcher.Watcher
	servers    *plugin.Servers
	checkpoint *plugin.Checkpoint
	text       wake.Value[profile.Text]
	trial      wake.Value[trial]
	newAsks    chan *ask
	published  atomic.Pointer[view]

	// The rest belongs to the loop.
	started    time.Time
	config     configState
	settings   watcher.Settings
	tried      *nvml.Driver // the last on which a trial was started
	triedAt    time.Time
	store      store
	ledger     sharing.Ledger
	asks       []*ask
	pods       map[string]*podState // by UID
	gpus       map[string]*gpuState // by UUID
	kills      map[metrics.Tenant]*kill
	advertised sharing.Node // what the device lists were made from
	notices    notices
}

// A view is the outcome of one turn. It does not change.
type view struct {
	at       time.Time
	node     sharing.Node
	config   sharing.Config
	driver   *nvml.Driver
	snapshot metrics.Snapshot
	notReady error
}

// New returns a node with the bindings that are in the CDI directory.
func New(opts Options) (*Node, error) {
	specs, err := plugin.OpenSpecs(opts.CDIDir)
	if err != nil {
		return nil, err
	}
	n := &Node{
		BindDuration: metrics.NewBindDuration(),
		opts:         opts, log: opts.Log, kube: opts.Kube,
		watcher:    watcher.New(opts.ProcRoot, opts.Log),
		checkpoint: plugin.NewCheckpoint(opts.KubeletRoot),
		newAsks:    make(chan *ask),
		started:    time.Now(),
		pods:       map[string]*podState{}, gpus: map[string]*gpuState{}, kills: map[metrics.Tenant]*kill{},
	}
	n.servers = plugin.NewServers(opts.KubeletRoot, n, opts.Log)
	if n.ledger, err = specs.Load(); err != nil {
		n.log.Error("some bindings cannot be read", "error", err)
	}
	if n.store, err = newStore(specs, n.ledger, opts.RunDir); err != nil {
		n.log.Error("cannot use the run directory", "error", err)
	}
	if err := n.loadConfig(); err != nil {
		return nil, err
	}
	n.published.Store(&view{at: n.started, config: n.config.inForce, notReady: errStarting})
	return n, nil
}

// Run serves until ctx ends, or returns watcher.ErrReplaced. It leaves the
// bindings in place and never sends the kubelet a last, shorter list.
func (n *Node) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var parts sync.WaitGroup
	defer parts.Wait()
	defer n.servers.Wait()
	defer cancel()
	parts.Go(func() { n.kube.Run(ctx) })
	parts.Go(func() { n.opts.Config(ctx, n.text.Set) })
	// Nobody waits for the watcher, which may be stuck in the driver.
	failed := make(chan error, 1)
	n.configureWatcher(false)
	go func() { failed <- n.watcher.Run(ctx) }()

	for pause := startPatience; ; pause = tick {
		text, textChanged := n.text.Get()
		pods, podsChanged := n.kube.Pods.Get()
		gpus, gpusChanged := n.watcher.State.Get()
		trial, trialEnded := n.trial.Get()
		n.turn(ctx, &world{now: time.Now(), text: text, pods: pods, trial: trial, State: gpus})
		if time.Since(n.started) < startPatience {
			pause = startPatience
		}
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case a := <-n.newAsks:
			n.asks = append(n.asks, a)
			n.checkpoint.Forget()
		case <-textChanged:
		case <-podsChanged:
		case <-gpusChanged:
		case <-trialEnded:
		case <-time.After(pause):
		}
	}
}

func (n *Node) turn(ctx context.Context, w *world) {
	n.reconfigure(w)
	demands := n.observePods(w)
	n.release(w)
	status := n.observeGPUs(w)
	n.tryInterposer(ctx, w)
	state := sharing.Node{Plan: n.config.plan, Ledger: n.ledger, Demands: demands, Status: status}
	waiters := n.bind(w, state)
	state.Ledger = n.ledger
	n.enforce(w)
	n.observeTenants(w)
	n.steer(w)
	n.noticeDraining(state)
	n.notices.endTurn()

	n.published.Store(&view{
		at: w.now, node: state, config: n.config.inForce, driver: w.Driver,
		snapshot: n.snapshot(w, state, waiters), notReady: n.notReady(w),
	})
	n.answer(w, state, waiters)
	settled := n.config.usable && (w.Driver != nil || w.Err != nil)
	if (settled || w.now.Sub(n.started) >= startPatience) && !reflect.DeepEqual(state, n.advertised) {
		n.advertised = state
		n.servers.Advertise(ctx, state.Advertise())
	}
}

// configureWatcher passes on the config in force. With resample, it has the GPUs sampled now in any case.
func (n *Node) configureWatcher(resample bool) {
	c := n.config.inForce
	settings := watcher.Settings{Interval: c.Enforcement.Interval, Paths: Paths(c, n.opts.SysRoot)}
	if resample || settings != n.settings {
		n.settings = settings
		n.watcher.Configure(settings)
	}
}

// Paths returns where a config says that the driver is.
func Paths(c sharing.Config, sysRoot string) nvml.Paths {
	return nvml.Paths{
		Root: c.Flags.Plugin.ContainerDriverRoot, HostRoot: c.Flags.DriverRoot, HostDevRoot: c.Flags.DevRoot,
		Hook: c.Flags.Plugin.HookPath, Sys: sysRoot,
	}
}
