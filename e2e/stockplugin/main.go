// Command stockplugin answers the kubelet as NVIDIA's device plugin does under
// deviceListStrategy: cdi-cri, so that tests have a plugin to take over from.
// It shares no code with gpufrac, and finds NVML on the loader's path.
//
//	stockplugin [flags] gpu=GPU-a gpu.shared=GPU-b::0,GPU-b::1
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/NVIDIA/nvidia-container-toolkit/pkg/nvcdi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

const vendor = "k8s.device-plugin.nvidia.com"

func main() {
	dir := flag.String("dir", api.DevicePluginPath, "the kubelet's directory of sockets")
	cdiDir := flag.String("cdi-dir", "/var/run/cdi", "where the spec goes")
	root := flag.String("driver-root", "/", "the driver's root")
	hook := flag.String("hook", "/usr/bin/nvidia-ctk", "the CDI hook")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	namer := must(nvcdi.NewDeviceNamer(nvcdi.DeviceNameStrategyUUID))
	generator := must(nvcdi.New(nvcdi.WithMode(nvcdi.ModeNvml), nvcdi.WithDriverRoot(*root), nvcdi.WithNVIDIACDIHookPath(*hook),
		nvcdi.WithVendor(vendor), nvcdi.WithClass("gpu"), nvcdi.WithDeviceNamers(namer), nvcdi.WithDisabledHooks("apply-cuda-memory-limits")))
	must(0, must(generator.GetSpec()).Save(filepath.Join(*cdiDir, vendor+"-gpu.json")))

	kubelet := must(grpc.NewClient("unix:"+filepath.Join(*dir, "kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials())))
	for _, offer := range flag.Args() {
		name, ids, _ := strings.Cut(offer, "=")
		socket, server := "nvidia-"+name+".sock", grpc.NewServer()
		api.RegisterDevicePluginServer(server, plugin{ids: strings.Split(ids, ",")})
		listener := must(net.Listen("unix", filepath.Join(*dir, socket)))
		go func() { must(0, server.Serve(listener)) }()
		defer server.Stop()
		must(api.NewRegistrationClient(kubelet).Register(ctx, &api.RegisterRequest{Version: api.Version, Endpoint: socket, ResourceName: "nvidia.com/" + name}))
	}
	log.Print("registered")
	<-ctx.Done()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

type plugin struct {
	api.UnimplementedDevicePluginServer
	ids []string
}

func (plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{}, nil
}

func (p plugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	list := &api.ListAndWatchResponse{}
	for _, id := range p.ids {
		list.Devices = append(list.Devices, &api.Device{ID: id, Health: api.Healthy})
	}
	err := stream.Send(list)
	<-stream.Context().Done()
	return err
}

func (plugin) Allocate(_ context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	response := &api.AllocateResponse{}
	for _, container := range request.GetContainerRequests() {
		reply := &api.ContainerAllocateResponse{}
		for _, id := range container.GetDevicesIds() {
			uuid, _, _ := strings.Cut(id, "::")
			name := vendor + "/gpu=" + uuid
			if !slices.ContainsFunc(reply.CdiDevices, func(d *api.CDIDevice) bool { return d.GetName() == name }) {
				reply.CdiDevices = append(reply.CdiDevices, &api.CDIDevice{Name: name})
			}
		}
		response.ContainerResponses = append(response.ContainerResponses, reply)
	}
	return response, nil
}
