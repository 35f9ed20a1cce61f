package app

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"
	"k8s.io/klog/v2"

	"gpufrac/nvml"
	"gpufrac/sharing"
)

// configFlags are NVIDIA's flags. Each overrides a key of the config. Its
// variables are its names in capitals, unless it lists others.
var configFlags = []struct {
	names, key, usage string
	isBool            bool
	variables         string
}{
	{names: "mig-strategy", key: "flags.migStrategy", usage: "none, single or mixed"},
	{names: "fail-on-init-error", key: "flags.failOnInitError", usage: "fail /readyz while an installed driver does not work", isBool: true},
	{names: "driver-root nvidia-driver-root", variables: "NVIDIA_DRIVER_ROOT", key: "flags.nvidiaDriverRoot", usage: "the driver's root on the host"},
	{names: "dev-root nvidia-dev-root", variables: "NVIDIA_DEV_ROOT", key: "flags.nvidiaDevRoot", usage: "the host directory that holds dev/"},
	{names: "driver-root-ctr-path container-driver-root", key: "flags.plugin.containerDriverRoot", usage: "where the driver's root is mounted"},
	{names: "nvidia-cdi-hook-path nvidia-ctk-path", key: "flags.plugin.nvidiaCTKPath", usage: "nvidia-cdi-hook or nvidia-ctk on the host"},
	{names: "device-list-strategy", key: "flags.plugin.deviceListStrategy", usage: "any of cdi-cri, cdi-annotations, envvar, volume-mounts, with commas"},
	{names: "device-id-strategy", key: "flags.plugin.deviceIDStrategy", usage: "uuid or index"},
	{names: "pass-device-specs", key: "flags.plugin.passDeviceSpecs", usage: "list device nodes in the Allocate reply", isBool: true},
	{names: "cdi-annotation-prefix", key: "flags.plugin.cdiAnnotationPrefix", usage: "for the cdi-annotations strategy"},
	{names: "shared-devices-allocation-policy", key: "flags.plugin.sharedDevicesAllocationPolicy", usage: "distributed or packed"},
	{names: "mps-root", key: "flags.mpsRoot", usage: "MPS's directory, at the same path as on the host"},
	{names: "gds-enabled", key: "flags.gdsEnabled", usage: "give containers GPUDirect Storage", isBool: true},
	{names: "mofed-enabled", key: "flags.mofedEnabled", usage: "give containers the InfiniBand devices", isBool: true},
	{names: "gdrcopy-enabled", key: "flags.gdrcopyEnabled", usage: "give containers GDRCopy", isBool: true},
	{names: "imex-channel-ids", key: "imex.channelIDs", usage: "0 gives containers that IMEX channel"},
	{names: "imex-required", key: "imex.required", usage: "offer nothing without that channel", isBool: true},
	{names: "device-discovery-strategy", key: "flags.deviceDiscoveryStrategy", usage: "auto or nvml; the others are refused"},
	{names: "no-timestamp", variables: "GFD_NO_TIMESTAMP", key: "flags.gfd.noTimestamp", usage: "leave out the label gfd.timestamp", isBool: true},
	{names: "machine-type-file", variables: "GFD_MACHINE_TYPE_FILE", key: "flags.gfd.machineTypeFile", usage: "the text of the label gpu.machine"},
	{names: "oneshot", variables: "GFD_ONESHOT", key: "flags.gfd.oneshot", usage: "has no effect", isBool: true},
	{names: "sleep-interval", variables: "GFD_SLEEP_INTERVAL", key: "flags.gfd.sleepInterval", usage: "has no effect"},
	{names: "output-file", variables: "GFD_OUTPUT_FILE", key: "flags.gfd.outputFile", usage: "has no effect"},
	{names: "use-node-feature-api", variables: "GFD_USE_NODE_FEATURE_API USE_NODE_FEATURE_API", key: "flags.useNodeFeatureAPI", usage: "has no effect", isBool: true},
}

// ConfigFlags returns the config flags with the given names, or all.
func ConfigFlags(only ...string) []cli.Flag {
	const category = "Overrides of the config:"
	var flags []cli.Flag
	for _, f := range configFlags {
		names := strings.Fields(f.names)
		if only != nil && !slices.Contains(only, names[0]) {
			continue
		}
		variables := f.variables
		if variables == "" {
			variables = strings.ToUpper(strings.ReplaceAll(f.names, "-", "_"))
		}
		usage := f.usage + " (" + f.key + ")"
		sources := cli.EnvVars(strings.Fields(variables)...)
		if f.isBool {
			flags = append(flags, &cli.BoolFlag{Name: names[0], Usage: usage, Sources: sources, Category: category, HideDefault: true})
		} else {
			flags = append(flags, &cli.StringFlag{Name: names[0], Aliases: names[1:], Usage: usage, Sources: sources, Category: category})
		}
	}
	return flags
}

// Overrides returns a function that applies the config flags that were given.
func Overrides(cmd *cli.Command) func(*sharing.Config) error {
	return func(config *sharing.Config) error {
		for _, f := range configFlags {
			name := strings.Fields(f.names)[0]
			if !cmd.IsSet(name) {
				continue
			}
			if value := fmt.Sprint(cmd.Value(name)); value != "" {
				if err := config.Set(f.key, value); err != nil {
					return fmt.Errorf("--%s: %w", name, err)
				}
			}
		}
		return nil
	}
}

// configOfFlags returns the built-in config with those flags applied.
func configOfFlags(cmd *cli.Command) (sharing.Config, error) {
	config, err := sharing.ParseConfig(nil)
	if err != nil {
		return config, err
	}
	err = Overrides(cmd)(&config)
	return config, err
}

// Flags returns flags that several commands have.
func Flags(names ...string) []cli.Flag {
	return slices.DeleteFunc([]cli.Flag{
		Text("", "node-name", "", "this node's name in Kubernetes"),
		Text("", "kubeconfig", "", "credentials for the API server (default: the pod's own)"),
		Text(Own, "kubelet-root", "/var/lib/kubelet", "the kubelet's directory"),
		Text(Own, "cdi-dir", "/var/run/cdi", "where the container runtime reads CDI specs"),
		Text(Own, "state-dir", "/var/lib/gpufrac", "the daemon's own directory, at the same path as on the host"),
		Text(Own, "proc-root", "/proc", "the host's procfs"),
		Text(Own, "host-root", "", "the host's root directory (default: that of process 1)"),
		&cli.BoolFlag{Name: "gate", Value: true, Usage: "hold waiting pods through the runtime's NRI, where they show no error", Sources: cli.EnvVars(Own + "GATE")},
		Text(Own, "nri-socket", "/var/run/nri/nri.sock", "the runtime's NRI socket, as a path on the host"),
		Text(Own, "sys-root", "/sys", "the host's sysfs"),
		Text(Own, "validations-dir", "", "wait for the GPU Operator's readiness files here, and take the driver's roots from them"),
		Text(Own, "metrics-address", ":9400", "where to serve /metrics, /healthz and /readyz"),
		Text(Own, "log-level", "info", "debug, info, warn or error"),
	}, func(f cli.Flag) bool { return !slices.Contains(names, f.Names()[0]) })
}

// Host says where the host's files are. A flag that the command lacks reads as empty.
func Host(cmd *cli.Command) nvml.Host {
	return nvml.Host{
		Sys: cmd.String("sys-root"), Proc: cmd.String("proc-root"), Validations: cmd.String("validations-dir"),
		CDIFeatures: cmd.String("cdi-feature-flags"), CDIDisabledHooks: cmd.String("cdi-disable-hooks"),
	}
}

// HostRoot needs no mount, since the daemon shares the host's PID namespace.
func HostRoot(cmd *cli.Command) string {
	return cmp.Or(cmd.String("host-root"), filepath.Join(cmd.String("proc-root"), "1/root"))
}

// NRISocket is empty if the gate is turned off.
func NRISocket(cmd *cli.Command) string {
	if !cmd.Bool("gate") {
		return ""
	}
	return cmd.String("nri-socket")
}

// Logger returns one at the level of --log-level, and makes it client-go's too.
func Logger(cmd *cli.Command) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(cmd.String("log-level"))); err != nil {
		return nil, fmt.Errorf("--log-level: %q is not one of: debug, info, warn, error", cmd.String("log-level"))
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	klog.SetSlogLogger(log)
	return log, nil
}

// NoArguments refuses anything but flags.
func NoArguments(cmd *cli.Command) error {
	if cmd.Args().Present() {
		return fmt.Errorf("unexpected argument %q; see %s --help", cmd.Args().First(), cmd.FullName())
	}
	return nil
}

// Text returns a string flag. Its variable is its name in capitals, after prefix.
func Text(prefix, name, value, usage string) *cli.StringFlag {
	variable := prefix + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	return &cli.StringFlag{Name: name, Value: value, Usage: usage, Sources: cli.EnvVars(variable)}
}

// Own prefixes the variables of gpufrac's own flags. NVIDIA's and Kubernetes' have none.
const Own = "GPUFRAC_"
