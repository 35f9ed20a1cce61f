package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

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
}

func newConfigFlags() []cli.Flag {
	const category = "Overrides of the config:"
	var flags []cli.Flag
	for _, f := range configFlags {
		names, variables := strings.Fields(f.names), f.variables
		if variables == "" {
			variables = strings.ToUpper(strings.ReplaceAll(f.names, "-", "_"))
		}
		usage, sources := f.usage+" ("+f.key+")", cli.EnvVars(strings.Fields(variables)...)
		if f.isBool {
			flags = append(flags, &cli.BoolFlag{Name: names[0], Usage: usage, Sources: sources, Category: category, HideDefault: true})
		} else {
			flags = append(flags, &cli.StringFlag{Name: names[0], Aliases: names[1:], Usage: usage, Sources: sources, Category: category})
		}
	}
	return flags
}

// overrides returns a function that applies the config flags that were given.
func overrides(cmd *cli.Command) func(*sharing.Config) error {
	return func(config *sharing.Config) error {
		for _, f := range configFlags {
			name := strings.Fields(f.names)[0]
			if value := fmt.Sprint(cmd.Value(name)); cmd.IsSet(name) && value != "" {
				if err := config.Set(f.key, value); err != nil {
					return fmt.Errorf("--%s: %w", name, err)
				}
			}
		}
		return nil
	}
}

// text returns a string flag. Its variable is its name in capitals, after prefix.
func text(prefix, name, value, usage string) *cli.StringFlag {
	variable := prefix + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	return &cli.StringFlag{Name: name, Value: value, Usage: usage, Sources: cli.EnvVars(variable)}
}

// own prefixes the variables of gpufrac's own flags. NVIDIA's and Kubernetes' have none.
const own = "GPUFRAC_"
