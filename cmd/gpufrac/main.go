// Command gpufrac shares NVIDIA GPUs between the pods of a Kubernetes node.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v3"

	"gpufrac/internal/watcher"
)

// version is set by the linker.
var version = "dev"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := command().Run(ctx, os.Args)
	stop()
	if errors.Is(err, watcher.ErrReplaced) {
		// Start afresh in the same process, so that the container does not count a restart.
		err = syscall.Exec("/proc/self/exe", os.Args, os.Environ())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpufrac:", err)
		os.Exit(1)
	}
}

func command() *cli.Command {
	root := &cli.Command{
		Name:     "gpufrac",
		Usage:    "share NVIDIA GPUs on Kubernetes",
		Version:  version,
		Commands: []*cli.Command{daemonCommand(), checkCommand(), doctorCommand(), mpsCommand(), selfTestCommand()},
		Action: func(_ context.Context, cmd *cli.Command) error {
			if cmd.Args().Present() {
				return fmt.Errorf("unknown command %q; see gpufrac --help", cmd.Args().First())
			}
			return cli.ShowRootCommandHelp(cmd)
		},
	}
	for _, cmd := range append(root.Commands, root) {
		cmd.OnUsageError = func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
			return fmt.Errorf("%w; see %s --help", err, cmd.FullName())
		}
	}
	return root
}
