package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/urfave/cli/v3"

	"gpufrac/cmd/internal/app"
	"gpufrac/internal/cli/check"
	"gpufrac/nvml"
	"gpufrac/sharing"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:      "check",
		Usage:     "validate a config and print what a node would advertise",
		ArgsUsage: "FILE",
		Description: `FILE may be - for standard input. Without --gpus, this machine's GPUs are used.
To try a change on a cluster's own nodes and workloads, run kubectl gpufrac check.

Examples:
   gpufrac check --gpus 8xh100-80gb config.yaml
   kubectl -n gpufrac get configmap gpufrac -o yaml | gpufrac check --config-map --gpus 2xt4 -`,
		Flags: append([]cli.Flag{
			app.Text(app.Own, "gpus", "", "the node to check for, such as 8xh100-80gb, 2xt4,a10 or, for any other model, 2xNAME:24Gi"),
			&cli.BoolFlag{Name: "config-map", Usage: "FILE is a ConfigMap manifest: check every profile", Sources: cli.EnvVars(app.Own + "CHECK_CONFIG_MAP")},
			outputFlag(),
		}, app.ConfigFlags()...),
		Action: runCheck,
	}
}

func runCheck(_ context.Context, cmd *cli.Command) (err error) {
	if cmd.NArg() != 1 {
		return errors.New("name one file to check; see gpufrac check --help")
	}
	asJSON, err := wantsJSON(cmd)
	if err != nil {
		return err
	}
	checker := check.Checker{GPUs: localGPUs, Override: app.Overrides(cmd), JSON: asJSON, Out: cmd.Root().Writer}
	if description := cmd.String("gpus"); description != "" {
		gpus, err := sharing.Models(description)
		if err != nil {
			return fmt.Errorf("--gpus: %w", err)
		}
		checker.GPUs = func(sharing.Config) ([]sharing.GPU, error) { return gpus, nil }
	}
	name, input := "standard input", cmd.Root().Reader
	if path := cmd.Args().First(); path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		name, input = path, file
	}
	if cmd.Bool("config-map") {
		err = checker.ConfigMap(input)
	} else {
		err = checker.Config(input)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func localGPUs(config sharing.Config) ([]sharing.GPU, error) {
	driver, err := nvml.Open(nvml.Host{Sys: "/sys", Proc: "/proc"}.Paths(config), slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	defer driver.Close()
	return driver.GPUs(), nil
}
