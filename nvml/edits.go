package nvml

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/NVIDIA/nvidia-container-toolkit/pkg/nvcdi"
	"github.com/NVIDIA/nvidia-container-toolkit/pkg/nvcdi/transform/root"
	"tags.cncf.io/container-device-interface/specs-go"
)

// findEdits asks nvcdi what containers need, so that binding one later takes no driver call.
func (d *Driver) findEdits(paths Paths, library string, log *slog.Logger) error {
	devRoot := paths.root()
	if _, err := os.Stat(filepath.Join(devRoot, "dev/nvidiactl")); err != nil {
		devRoot = "/"
	}
	generator, err := nvcdi.New(
		nvcdi.WithMode(nvcdi.ModeNvml),
		nvcdi.WithNvmlLib(d.lib),
		nvcdi.WithLogger(toolkitLogger{log}),
		nvcdi.WithDriverRoot(paths.root()),
		nvcdi.WithDevRoot(devRoot),
		nvcdi.WithNVIDIACDIHookPath(paths.Hook),
		nvcdi.WithFeatureFlags(nvcdi.FeatureDisableNvsandboxUtils),
		// This hook takes its limits from variables that a pod can set.
		nvcdi.WithDisabledHooks("apply-cuda-memory-limits"),
	)
	if err != nil {
		return fmt.Errorf("setting up nvcdi: %w", err)
	}
	common, err := generator.GetCommonEdits()
	if err != nil {
		return fmt.Errorf("finding the driver's files: %w", err)
	}
	d.Edits = *common.ContainerEdits
	d.separateLibraries(library)
	if d.Edits, err = paths.onHost(d.Edits); err != nil {
		return err
	}
	if d.Libraries, err = paths.onHost(d.Libraries); err != nil {
		return err
	}
	for _, device := range d.Devices {
		found, err := generator.GetDeviceSpecsByID(device.UUID)
		if err != nil {
			return fmt.Errorf("finding the device nodes of GPU %d: %w", device.Index, err)
		}
		if len(found) == 0 || len(found[0].ContainerEdits.DeviceNodes) == 0 {
			return fmt.Errorf("GPU %d has no device node under %s", device.Index, filepath.Join(devRoot, "dev"))
		}
		if device.Edits, err = paths.onHost(found[0].ContainerEdits); err != nil {
			return err
		}
	}
	return nil
}

// separateLibraries moves from Edits to Libraries what differs in a container that has the interposer.
// A 32-bit copy of a library is not beside this process's NVML, and stays.
func (d *Driver) separateLibraries(library string) {
	d.Files = map[string]string{}
	home, _ := os.Stat(filepath.Dir(library))
	d.Edits.Mounts = slices.DeleteFunc(d.Edits.Mounts, func(m *specs.Mount) bool {
		name, _, _ := strings.Cut(filepath.Base(m.HostPath), ".so.")
		dir, _ := os.Stat(filepath.Dir(m.HostPath))
		if name != "libcuda" && name != "libnvidia-ml" || !os.SameFile(home, dir) {
			return false
		}
		d.Files[name], d.Libraries.Mounts = m.HostPath, append(d.Libraries.Mounts, m)
		return true
	})
	d.Edits.Hooks = slices.DeleteFunc(d.Edits.Hooks, func(h *specs.Hook) bool {
		moves := slices.Contains(h.Args, "enable-cuda-compat") || slices.Contains(h.Args, "update-ldcache") // they must keep their order
		if moves {
			d.Libraries.Hooks = append(d.Libraries.Hooks, h)
		}
		return moves
	})
}

// onHost turns the paths that this process sees into the host's.
func (p Paths) onHost(edits specs.ContainerEdits) (specs.ContainerEdits, error) {
	spec := specs.Spec{ContainerEdits: edits}
	if err := root.New(root.WithRoot(p.root()), root.WithTargetRoot(p.HostRoot)).Transform(&spec); err != nil {
		return edits, fmt.Errorf("rewriting the driver's paths: %w", err)
	}
	edits = spec.ContainerEdits
	for _, node := range edits.DeviceNodes {
		node.HostPath = filepath.Join(cmp.Or(p.HostDevRoot, p.HostRoot), node.Path)
	}
	// The transform also moves nvcdi's own mount of /dev/null, which is not the driver's.
	for _, mount := range edits.Mounts {
		if filepath.Base(mount.ContainerPath) == "void" {
			mount.HostPath = os.DevNull
		}
	}
	return edits, nil
}
