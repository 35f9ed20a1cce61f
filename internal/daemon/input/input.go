// Package input holds what one sync of the daemon works from. Every component reads the same snapshot,
// so they agree on the time, the pods, the config and the samples.
package input

import (
	"errors"
	"fmt"
	"time"

	"gpufrac/internal/host/cri"
	"gpufrac/internal/host/interposer"
	"gpufrac/internal/host/mps"
	"gpufrac/internal/host/watcher"
	"gpufrac/internal/kube"
	"gpufrac/nvml"
	"gpufrac/sharing"
)

// StaleAfter is how far a sample may be overdue before it is neither shown nor relied on.
const StaleAfter = 5 * time.Second

// A Snapshot is the inputs of one sync.
type Snapshot struct {
	watcher.State
	Now     time.Time
	Started time.Time // when the daemon did
	Config  Config
	Pods    kube.Pods
	Trial   Trial
	MPS     mps.Status
	Runtime cri.Status
	// GangUnits is what the controller wants free of each resource, for members of a gang.
	GangUnits map[string]int
	// Rivals lists the sockets of other device plugins that serve this node's GPUs.
	Rivals []string

	// A front end fills in the rest, before the allocator runs.

	// Claims has what each pod's containers were allocated, by pod UID. With ClaimsErr it is the last good result.
	Claims    map[string][]sharing.Claim
	ClaimsErr error
	// Starting has the UIDs of the pods for which a container is waiting for leave to start.
	Starting map[string]bool

	// Uncertain has the GPUs on which a pod may have more than the ledger says, by UUID. The allocator fills it in.
	Uncertain map[string]bool

	byUUID map[string]*nvml.Device
}

// A Config is the one in force, and what it makes of the node's GPUs.
type Config struct {
	sharing.Config
	Source  string // its text
	Plan    sharing.Plan
	Usable  bool      // it is somebody's choice, and may be advertised
	Changed time.Time // when the latest text came
	Applied time.Time // when the config or the plan last changed
	Refusal error     // why the latest text is not in force
}

// Enforces reports whether caps are held, and not only reported.
func (c *Config) Enforces() bool { return c.Enforcement.Action != "report" }

// LimitsThreads reports whether the MPS clients on a GPU are limited to their shares of its threads.
func (c *Config) LimitsThreads(gpu string) bool {
	return c.Enforces() && c.Plan.Compute(gpu) != sharing.ComputeOff
}

// A Trial is the outcome of trying the interposer on a driver.
type Trial struct {
	Driver       *nvml.Driver
	Installation *interposer.Installation // nil if it failed
	Err          error
	Ended        time.Time
	RetryDelay   time.Duration // after a failure
}

// Devices returns the GPUs, or nil while the driver is down.
func (s *Snapshot) Devices() []*nvml.Device {
	if s.Driver == nil {
		return nil
	}
	return s.Driver.Devices
}

// Device returns the GPU with that UUID, or nil.
func (s *Snapshot) Device(uuid string) *nvml.Device {
	if s.byUUID == nil {
		s.byUUID = make(map[string]*nvml.Device, len(s.Devices()))
		for _, device := range s.Devices() {
			s.byUUID[device.UUID] = device
		}
	}
	return s.byUUID[uuid]
}

// GPUName returns how messages call a GPU.
func (s *Snapshot) GPUName(uuid string) string {
	if device := s.Device(uuid); device != nil {
		return fmt.Sprintf("GPU %d (%s)", device.Index, uuid)
	}
	return uuid
}

// Reserved returns the bytes of a GPU that the config keeps for the host.
func (s *Snapshot) Reserved(device *nvml.Device) int64 {
	offers := s.Config.Plan.Offers
	for i := 0; s.Config.Reserve != nil && i < len(offers); i++ {
		if offers[i].UUID == device.UUID {
			return device.Memory - offers[i].Memory
		}
	}
	return 0
}

// AllSampled reports whether the driver is open, and every GPU has answered it once.
func (s *Snapshot) AllSampled() bool {
	return s.Driver != nil && len(s.Readings) >= len(s.Driver.Devices)
}

// DriverIdle reports whether the driver is down for a reason that is no failure.
func (s *Snapshot) DriverIdle() bool {
	return errors.Is(s.Err, nvml.ErrNoDriver) || errors.Is(s.Err, watcher.ErrPaused)
}
