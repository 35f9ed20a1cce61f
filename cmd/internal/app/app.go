// Package app is what gpufrac and gpufrac-node share: their start, their flags, and the commands that serve a GPU node.
package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/urfave/cli/v3"

	"gpufrac/internal/host/watcher"
)

// Main runs a program until it ends or is told to.
func Main(root *cli.Command) {
	runtime.MemProfileRate = 0 // nothing reads that profile, and its table comes to take a MiB
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := root.Run(ctx, os.Args)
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

// Root returns a program that has the commands of a GPU node, and then the others.
func Root(name, usage, version string, others ...*cli.Command) *cli.Command {
	root := &cli.Command{
		Name:     name,
		Usage:    usage,
		Version:  version,
		Commands: append([]*cli.Command{daemonCommand(), mpsCommand(), cudaCommand()}, others...),
		Action: func(_ context.Context, cmd *cli.Command) error {
			if cmd.Args().Present() {
				return fmt.Errorf("unknown command %q; see %s --help", cmd.Args().First(), name)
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
