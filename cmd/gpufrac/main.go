// Command gpufrac shares NVIDIA GPUs between the pods of a Kubernetes node.
package main

import (
	"github.com/urfave/cli/v3"

	"gpufrac/cmd/internal/app"
)

// version is set by the linker.
var version = "dev"

func main() { app.Main(command()) }

func command() *cli.Command {
	return app.Root("gpufrac", "share NVIDIA GPUs on Kubernetes", version, checkCommand(), doctorCommand(), controllerCommand(), cleanupCommand())
}
