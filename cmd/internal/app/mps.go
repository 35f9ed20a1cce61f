package app

import (
	"context"
	"errors"

	"github.com/urfave/cli/v3"

	"gpufrac/internal/host/mps"
)

func mpsCommand() *cli.Command {
	return &cli.Command{
		Name:  "mps",
		Usage: "supervise the MPS control daemons that this node's daemon asks for",
		Description: `It reads no config: the daemon says which GPUs are in MPS. When it ends, so do the clients.

Example:
   gpufrac mps --driver-root /run/nvidia/driver`,
		Flags: append(Flags("log-level", "validations-dir"), ConfigFlags("driver-root", "driver-root-ctr-path", "mps-root")...),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			log, err := Logger(cmd)
			config, failure := configOfFlags(cmd)
			if err := errors.Join(NoArguments(cmd), err, failure); err != nil {
				return err
			}
			return mps.Supervise(ctx, mps.Root(config.Flags.MPSRoot), Host(cmd).Paths(config), log)
		},
	}
}
