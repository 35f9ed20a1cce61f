// Package watcher keeps the driver open, samples each GPU, and knows which
// container a process is in. Only its own goroutines ever wait for the driver.
package watcher

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"gpufrac/internal/wake"
	"gpufrac/nvml"
)

// ErrReplaced says that another NVML has been installed than the one loaded.
// The loader never lets go of the first, so only a new program image can go on.
var ErrReplaced = errors.New("the driver's library has been replaced")

const (
	retryInterval = time.Second
	checkInterval = 5 * time.Second
)

// Settings say where the driver is and how often to sample.
type Settings struct {
	Paths    nvml.Paths
	Interval time.Duration
}

// State is the driver as last seen. It is zero until the first attempt to open it has ended.
type State struct {
	Driver   *nvml.Driver // nil while it is down
	Err      error        // why it is down
	Opened   time.Time
	Readings map[string]Reading // by UUID
}

// A Reading is the latest sample of a GPU, with the owners of its processes.
type Reading struct {
	nvml.Sample
	Taken     time.Time // when the sampling began
	Err       error
	XIDCounts map[int]int
}

// A Watcher watches the GPUs of one node.
type Watcher struct {
	// State is replaced after every sample.
	State wake.Value[State]

	procRoot string
	log      *slog.Logger
	settings wake.Value[Settings]
	library  string // the file that has been loaded
}

// New returns a watcher that does nothing until it is configured and run.
func New(procRoot string, log *slog.Logger) *Watcher {
	return &Watcher{procRoot: procRoot, log: log}
}

// Configure changes the settings, and has every GPU sampled at once.
func (w *Watcher) Configure(s Settings) { w.settings.Set(s) }

// Run opens the driver, and again whenever it has gone, until ctx ends or the
// library is replaced. It can outlive ctx by as long as the driver hangs.
func (w *Watcher) Run(ctx context.Context) error {
	var lastFailure string
	for {
		settings, reconfigured := w.settings.Get()
		err := w.session(ctx, settings.Paths)
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, ErrReplaced) {
			return err
		}
		if err == nil {
			continue
		}
		if old, _ := w.State.Get(); old.Driver != nil || err.Error() != lastFailure {
			w.report(err)
		}
		lastFailure = err.Error()
		select {
		case <-ctx.Done():
		case <-reconfigured:
		case <-time.After(retryInterval):
		}
	}
}

func (w *Watcher) report(err error) {
	if errors.Is(err, nvml.ErrNoDriver) {
		w.log.Info("idle until a driver appears", "reason", err)
	} else {
		w.log.Error("cannot use the driver; will keep trying", "error", err)
	}
	w.State.Set(State{Err: err})
}

// session opens the driver and samples until it fails, or its paths change.
func (w *Watcher) session(ctx context.Context, paths nvml.Paths) error {
	if err := w.checkLibrary(paths); err != nil {
		return err
	}
	driver, err := nvml.Open(paths, w.log)
	if err != nil {
		return err
	}
	defer driver.Close()
	w.log.Info("driver opened", "version", driver.Version, "gpus", len(driver.Devices))
	w.State.Set(State{Driver: driver, Opened: time.Now()})

	ctx, stop := context.WithCancelCause(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop(nil)
	for _, device := range driver.Devices {
		workers.Go(func() { stop(w.sample(ctx, device)) })
	}
	check := time.NewTicker(checkInterval)
	defer check.Stop()
	for {
		settings, reconfigured := w.settings.Get()
		if settings.Paths != paths {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-reconfigured:
		case <-check.C:
			if err := w.checkLibrary(paths); err != nil {
				return err
			}
		}
	}
}

func (w *Watcher) checkLibrary(paths nvml.Paths) error {
	library, err := paths.Library()
	if err != nil {
		return err
	}
	if w.library != "" && w.library != library {
		return ErrReplaced
	}
	w.library = library
	return nil
}

// sample is the worker of one GPU. It returns when ctx ends or the whole driver has gone.
func (w *Watcher) sample(ctx context.Context, device *nvml.Device) error {
	xids := map[int]int{}
	for {
		settings, poked := w.settings.Get()
		reading := Reading{Taken: time.Now()}
		reading.Sample, reading.Err = device.Sample()
		if errors.Is(reading.Err, nvml.ErrDriverGone) {
			return reading.Err
		}
		for i, p := range reading.Processes {
			reading.Processes[i].Owner = w.ownerOf(p.PID)
		}
		for _, xid := range reading.XIDs {
			w.log.Warn("XID raised", "gpu", device.Index, "xid", xid)
			xids[xid]++
		}
		reading.XIDCounts = maps.Clone(xids)
		w.State.Update(func(s State) State {
			readings := map[string]Reading{}
			maps.Copy(readings, s.Readings)
			readings[device.UUID] = reading
			s.Readings = readings
			return s
		})
		select {
		case <-ctx.Done():
			return nil
		case <-poked:
		case <-time.After(time.Until(reading.Taken.Add(settings.Interval))):
		}
	}
}
