package app

import (
	"context"
	"os"
	"strconv"

	"github.com/urfave/cli/v3"

	"gpufrac/internal/daemon/cuda"
)

// cudaCommand is how the daemon calls CUDA: in a process that it can afford to lose.
func cudaCommand() *cli.Command {
	return &cli.Command{
		Name: "cuda", Hidden: true,
		Action: func(_ context.Context, cmd *cli.Command) error {
			var pids []int
			for i := 2; i < cmd.NArg(); i++ {
				pid, err := strconv.Atoi(cmd.Args().Get(i))
				if err != nil {
					return err
				}
				pids = append(pids, pid)
			}
			verb := cmd.Args().First()
			library := cmd.Args().Get(1)
			if verb == "serve" {
				return cuda.Serve(library, os.Stdin, os.Stdout)
			}
			return cuda.Do(verb, library, pids)
		},
	}
}
