package plugin

import (
	"crypto/rand"
	"os"
	"path"
	"slices"
	"strings"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"tags.cncf.io/container-device-interface/specs-go"
)

const (
	visibleDevices = "NVIDIA_VISIBLE_DEVICES"
	// void makes NVIDIA's runtime leave the container alone. CUDA images say "all".
	void      = "void"
	mountsDir = "/var/run/nvidia-container-devices"
)

// An Allocation says how a container gets its GPUs.
type Allocation struct {
	// Late names a CDI device that exists only once the claim is bound. Of the rest, only Features is then used.
	Late bool

	Strategies       []string // NVIDIA's device-list strategies
	AnnotationPrefix string
	Names            []string            // the GPUs, by UUID or by index
	Nodes            []*specs.DeviceNode // to be passed as device specs
	Features         []string            // such as GDS, which a variable tells of
	IMEX             bool                // channel 0 comes too
}

func (a Allocation) reply() *api.ContainerAllocateResponse {
	uses := func(strategy string) bool { return slices.Contains(a.Strategies, strategy) }
	reply := &api.ContainerAllocateResponse{Envs: map[string]string{visibleDevices: void}}
	for _, feature := range a.Features {
		reply.Envs["NVIDIA_"+feature] = "enabled"
	}
	nonce := strings.ToLower(rand.Text())
	devices := []string{driverKind + "=" + driverName, bindingKind + "=" + nonce}
	if a.Late || uses("cdi-cri") {
		for _, name := range devices {
			reply.CdiDevices = append(reply.CdiDevices, &api.CDIDevice{Name: name})
		}
	}
	if a.Late {
		return reply
	}
	if uses("cdi-annotations") {
		reply.Annotations = map[string]string{a.AnnotationPrefix + "gpufrac_" + nonce: strings.Join(devices, ",")}
	}
	if uses("envvar") {
		reply.Envs[visibleDevices] = strings.Join(a.Names, ",")
		if a.IMEX {
			reply.Envs["NVIDIA_IMEX_CHANNELS"] = "0"
		}
	}
	if uses("volume-mounts") {
		reply.Envs[visibleDevices] = mountsDir
		if a.IMEX {
			a.Names = append(slices.Clip(a.Names), "imex/0")
		}
		for _, name := range a.Names {
			reply.Mounts = append(reply.Mounts, &api.Mount{HostPath: os.DevNull, ContainerPath: path.Join(mountsDir, name)})
		}
	}
	if uses("envvar") || uses("volume-mounts") {
		for _, node := range a.Nodes {
			reply.Devices = append(reply.Devices, &api.DeviceSpec{HostPath: node.HostPath, ContainerPath: node.Path, Permissions: "rw"})
		}
	}
	return reply
}

// devicesOf returns the name of the binding that a reply waits for, and the CDI devices of NVIDIA's plugin that it names.
func devicesOf(reply *api.ContainerAllocateResponse) (nonce string, foreign []string) {
	var names []string
	for _, device := range reply.GetCdiDevices() {
		names = append(names, device.GetName())
	}
	for _, list := range reply.GetAnnotations() {
		names = append(names, strings.Split(list, ",")...)
	}
	for _, name := range names {
		if ours, ok := strings.CutPrefix(name, bindingKind+"="); ok {
			nonce = ours
		} else if strings.HasPrefix(name, nvidiaVendor+"/") {
			foreign = append(foreign, name)
		}
	}
	return nonce, foreign
}
