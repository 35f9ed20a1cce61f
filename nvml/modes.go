package nvml

import (
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// The functions here open the driver for one call. Any handle of a GPU that is held, even to watch it, can block a change.

func change(paths Paths, uuid string, do func(nvml.Device) error) error {
	d, err := start(paths)
	if err != nil {
		return err
	}
	defer d.Close()
	handle, ret := d.lib.DeviceGetHandleByUUID(uuid)
	if ret != nvml.SUCCESS {
		return ret
	}
	return do(handle)
}

// SetMIG turns a GPU's MIG mode on or off. The process must have no Driver open.
func SetMIG(paths Paths, uuid string, on bool) error {
	mode, before := nvml.DEVICE_MIG_DISABLE, nvml.DEVICE_MIG_ENABLE
	if on {
		mode, before = before, mode
	}
	return change(paths, uuid, func(handle nvml.Device) error {
		activation, ret := handle.SetMigMode(mode)
		switch {
		case ret != nvml.SUCCESS:
			return fmt.Errorf("setting MIG mode: %w", ret)
		case activation == nvml.ERROR_RESET_REQUIRED:
			return fmt.Errorf("the new MIG mode takes effect at the next reboot: %w", activation)
		case activation != nvml.SUCCESS:
			// Left pending, it would take effect at some reset when nobody wants it any more.
			_, _ = handle.SetMigMode(before)
			return fmt.Errorf("setting MIG mode: %w; stop what else holds the GPU, such as DCGM", activation)
		}
		return nil
	})
}

// ExclusiveProcess is the compute mode in which a GPU has the contexts of one process only.
const ExclusiveProcess = int(nvml.COMPUTEMODE_EXCLUSIVE_PROCESS)

// SetComputeMode sets a GPU's compute mode, once remember has taken the present one.
func SetComputeMode(paths Paths, uuid string, mode int, remember func(int) error) error {
	return change(paths, uuid, func(handle nvml.Device) error {
		before, ret := handle.GetComputeMode()
		if ret == nvml.SUCCESS {
			if err := remember(int(before)); err != nil || int(before) == mode {
				return err
			}
			ret = handle.SetComputeMode(nvml.ComputeMode(mode))
		}
		if ret != nvml.SUCCESS {
			return fmt.Errorf("setting the compute mode of %s: %w", uuid, ret)
		}
		return nil
	})
}
