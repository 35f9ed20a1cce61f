// Package nvml is gpufrac's one way to the NVIDIA driver: which GPUs there are,
// what a container needs in order to use them, and what runs on them.
//
// Any call may block for as long as the driver likes, and cannot be cancelled.
package nvml

import (
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/nvidia-container-toolkit/pkg/lookup"
	"tags.cncf.io/container-device-interface/specs-go"
)

// Errors that callers tell apart.
var (
	ErrNoDriver   = errors.New("no NVIDIA driver is installed")
	ErrDriverGone = errors.New("the NVIDIA driver is not working")
)

// Paths says where the driver is.
type Paths struct {
	Root        string // the driver root as this process sees it; HostRoot if there is nothing there
	HostRoot    string // the same on the host
	HostDevRoot string // the host directory that holds dev/; HostRoot if empty
	Hook        string // nvidia-cdi-hook or nvidia-ctk on the host
	Sys         string // sysfs
}

func (p Paths) root() string {
	if _, err := os.Stat(p.Root); err != nil {
		return p.HostRoot
	}
	return p.Root
}

// Library returns the file of the installed NVML, or ErrNoDriver.
func (p Paths) Library() (string, error) {
	locator := lookup.NewLibraryLocator(lookup.WithRoot(p.root()), lookup.WithLogger(toolkitLogger{slog.New(slog.DiscardHandler)}))
	files, err := locator.Locate("libnvidia-ml.so.1")
	if err != nil || len(files) == 0 {
		return "", fmt.Errorf("%w: libnvidia-ml.so.1 is not under the driver root %s", ErrNoDriver, p.HostRoot)
	}
	return files[0], nil
}

// A Driver is an open NVML and the GPUs that it found. Its fields do not change.
type Driver struct {
	Version string
	Devices []*Device
	// Libraries give a container CUDA and NVML, and have its loader find them.
	// Edits give it the driver's other files and the control nodes.
	Libraries, Edits specs.ContainerEdits
	// Files holds those two libraries as this process sees them, by name without ".so".
	Files map[string]string

	lib nvml.Interface
}

// required are the symbols that nothing works without. Calling a symbol that is
// missing would end the process, so each is looked up first.
var required = []string{
	"nvmlSystemGetDriverVersion", "nvmlDeviceGetCount_v2", "nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetHandleByUUID",
	"nvmlDeviceGetIndex", "nvmlDeviceGetUUID", "nvmlDeviceGetName", "nvmlDeviceGetMinorNumber", "nvmlDeviceGetPciInfo_v3",
	"nvmlDeviceIsMigDeviceHandle", "nvmlDeviceGetMigMode", "nvmlDeviceGetMemoryInfo", "nvmlDeviceGetUtilizationRates",
	"nvmlDeviceGetTemperature", "nvmlDeviceGetPowerUsage", "nvmlDeviceGetTopologyCommonAncestor",
	"nvmlDeviceGetNvLinkState", "nvmlDeviceGetNvLinkRemotePciInfo_v2",
	"nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetGraphicsRunningProcesses_v3",
	"nvmlEventSetCreate", "nvmlEventSetFree", "nvmlDeviceRegisterEvents", "nvmlEventSetWait_v2",
}

// Open loads NVML and takes stock. A GPU that does not answer is logged and left out.
// A process can load only one file as NVML in its life, even if Open fails.
func Open(paths Paths, log *slog.Logger) (*Driver, error) {
	library, err := paths.Library()
	if err != nil {
		return nil, err
	}
	d := &Driver{lib: nvml.New(nvml.WithLibraryPath(library))}
	if ret := d.lib.Init(); ret != nvml.SUCCESS {
		return nil, fmt.Errorf("%w: starting %s: %w", ErrDriverGone, library, ret)
	}
	if err := d.load(paths, library, log); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Driver) load(paths Paths, library string, log *slog.Logger) error {
	for _, symbol := range required {
		if !d.has(symbol) {
			return fmt.Errorf("the driver lacks %s; install version 535.104 or later", symbol)
		}
	}
	var ret nvml.Return
	if d.Version, ret = d.lib.SystemGetDriverVersion(); ret != nvml.SUCCESS {
		return fmt.Errorf("reading the driver's version: %w", ret)
	}
	if err := d.findDevices(paths.Sys, log); err != nil {
		return err
	}
	return d.findEdits(paths, library, log)
}

func (d *Driver) has(symbol string) bool { return d.lib.Extensions().LookupSymbol(symbol) == nil }

// Close lets go of the driver. No other call may be in progress.
func (d *Driver) Close() {
	for _, device := range d.Devices {
		if device.events != nil {
			_ = device.events.Free() // there is nothing to do about a failure
		}
	}
	_ = d.lib.Shutdown()
}

// toolkitLogger keeps the container toolkit's many notes, most of them about
// optional files, at debug level.
type toolkitLogger struct{ log *slog.Logger }

func (l toolkitLogger) Debugf(string, ...any) {}
func (l toolkitLogger) Tracef(string, ...any) {}
func (l toolkitLogger) Infof(format string, args ...any) {
	l.log.Debug("nvcdi", "note", fmt.Sprintf(format, args...))
}
func (l toolkitLogger) Warningf(format string, args ...any) { l.Infof(format, args...) }
func (l toolkitLogger) Errorf(format string, args ...any) {
	l.log.Warn("nvcdi", "error", fmt.Sprintf(format, args...))
}
