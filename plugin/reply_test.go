package plugin

import (
	"fmt"
	"strings"
	"testing"

	"tags.cncf.io/container-device-interface/specs-go"
)

func TestEachDeviceListStrategy(t *testing.T) {
	for strategies, want := range map[string]string{
		"cdi-cri":              "env void, 2 CDI devices, 0 annotations, 0 mounts, 0 nodes, nonce true",
		"cdi-annotations":      "env void, 0 CDI devices, 1 annotations, 0 mounts, 0 nodes, nonce true",
		"envvar":               "env GPU-a,GPU-b, 0 CDI devices, 0 annotations, 0 mounts, 1 nodes, nonce false",
		"envvar volume-mounts": "env /var/run/nvidia-container-devices, 0 CDI devices, 0 annotations, 2 mounts, 1 nodes, nonce false",
		"envvar late":          "env void, 2 CDI devices, 0 annotations, 0 mounts, 0 nodes, nonce true",
	} {
		r := Allocation{
			Late: strings.HasSuffix(strategies, "late"), Strategies: strings.Fields(strategies),
			Names: []string{"GPU-a", "GPU-b"}, Nodes: []*specs.DeviceNode{{Path: "/dev/nvidia0"}},
		}.reply()
		nonce, _ := devicesOf(r)
		got := fmt.Sprintf("env %s, %d CDI devices, %d annotations, %d mounts, %d nodes, nonce %t", r.GetEnvs()[visibleDevices],
			len(r.GetCdiDevices()), len(r.GetAnnotations()), len(r.GetMounts()), len(r.GetDevices()), nonce != "")
		if got != want {
			t.Errorf("%s: got %s", strategies, got)
		}
	}
}
