package scenarios

import (
	"fmt"
	"os"
	"testing"

	"gpufrac/e2e/rig"
)

func replicas(count int) string {
	return fmt.Sprintf("version: v1\nsharing:\n  timeSlicing:\n    resources:\n      - {name: nvidia.com/gpu, replicas: %d}\n", count)
}

func TestEditsAndLabelsChangeCapacityLive(t *testing.T) {
	n := start(t, "2xt4", replicas(4))
	pod := n.run(rig.Asking("pod", "gpu", 1, "gpuload"))
	n.must(n.Configure(replicas(8)))
	n.advertises(counts{whole: 16})

	n.API.LabelNode(map[string]string{"nvidia.com/device-plugin.config": "late"})
	n.event("", "GPUConfigRefused", `"late"`, "the last good config stays in force")
	n.metric(0, "config_valid")
	n.advertises(counts{whole: 16})

	n.API.SetProfiles(map[string]string{"default": replicas(8), "late": replicas(2)})
	n.advertises(counts{whole: 4})
	n.metric(1, "config_valid")
	n.alive(pod)
}

func TestEachGPUHasItsOwnMode(t *testing.T) {
	n := start(t, "4xh100-80gb", `
sharing:
  timeSlicing:
    resources:
      - {name: gpu, devices: [1], replicas: 2, rename: gpu.half}
      - {name: gpu, devices: [2], replicas: 8, rename: gpu.shared, memory: equal}
  fractions: {devices: [3]}`)
	n.advertises(counts{whole: 1, "nvidia.com/gpu.half": 2, shared: 8, fraction: 100})
	for gpu, resource := range []string{"gpu", "gpu.half", "gpu.shared", "gpu-fraction"} {
		n.on(n.run(rig.Asking(resource, resource, 1, "gpuload")), gpu)
	}
	n.metric(h100/8, "container_memory_limit_bytes", "pod=gpu.shared")
	n.noMetric("container_memory_limit_bytes", "pod=gpu.half")
}

func TestABadEditChangesNothingAndSaysWhy(t *testing.T) {
	n := start(t, "8xt4", replicas(4))
	for config, texts := range map[string][]string{
		replicas(20000):                           {"line 5", "largest workable value of replicas is 7500"},
		"sharing:\n  timeSlicng: {}\n":            {"line 2", "timeSlicng", `"timeSlicing"`},
		"flags: {deviceDiscoveryStrategy: tegra}": {"tegra", "not supported"},
	} {
		n.must(n.Configure(config))
		n.event("", "GPUConfigRefused", texts...)
		n.advertises(counts{whole: 32})
	}
	n.restartDaemon()
	n.metric(0, "config_valid")
	n.advertises(counts{whole: 32})

	n.must(n.Configure(replicas(7500)))
	n.advertises(counts{whole: 60000})
}

func TestAGPUInUseTakesItsNewModeOnceDrained(t *testing.T) {
	n := start(t, "2xh100-80gb", "")
	pod := n.run(rig.Fraction("pod", 25, "gpuload"))
	n.must(n.Configure(replicas(4)))
	n.event("", "GPUDraining", "GPU 0", "default/pod")
	n.advertises(counts{fraction: 25, whole: 4})
	n.must(n.Kubelet.Readmit())
	pod.Restart(func() {})
	n.on(pod, 0)
	n.metric(percentOf(h100, 25), "container_memory_limit_bytes", "pod=pod")

	pod.Delete()
	n.advertises(counts{whole: 8})
}

func TestWithoutAnAPIServerAFileIsFollowed(t *testing.T) {
	n := boot(t, rig.Options{GPUs: "2xt4", Config: replicas(2), NoAPI: true})
	n.advertises(counts{whole: 4})
	n.must(n.Configure("\ufeff" + replicas(3)))
	n.advertises(counts{whole: 6})

	n.must(os.WriteFile(n.ConfigFile()+".new", []byte("sharing: {fractions: {}}"), 0o600))
	n.must(os.Rename(n.ConfigFile()+".new", n.ConfigFile()))
	n.advertises(counts{fraction: 200})

	n.must(os.Remove(n.ConfigFile()))
	n.metric(0, "config_valid")
	n.advertises(counts{fraction: 200})
}
