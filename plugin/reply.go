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
	// Late names a CDI device that exists only once the claim is bound. The rest is then unused.
	Late bool

	Strategies       []string // NVIDIA's device-list strategies
	AnnotationPrefix string
	Names            []string            // the GPUs, by UUID or by index
	Nodes            []*specs.DeviceNode // to be passed as device specs
}

func (a Allocation) reply() *api.ContainerAllocateResponse {
	uses := func(strategy string) bool { return slices.Contains(a.Strategies, strategy) }
	reply := &api.ContainerAllocateResponse{Envs: map[string]string{visibleDevices: void}}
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
	}
	if uses("volume-mounts") {
		reply.Envs[visibleDevices] = mountsDir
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

// nonceOf returns the name of the binding that a reply waits for, if any.
func nonceOf(reply *api.ContainerAllocateResponse) string {
	var names []string
	for _, device := range reply.GetCdiDevices() {
		names = append(names, device.GetName())
	}
	for _, list := range reply.GetAnnotations() {
		names = append(names, strings.Split(list, ",")...)
	}
	for _, name := range names {
		if nonce, ok := strings.CutPrefix(name, bindingKind+"="); ok {
			return nonce
		}
	}
	return ""
}
