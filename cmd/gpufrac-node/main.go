// Command gpufrac-node has only those commands of gpufrac that run for ever on every GPU node. The others link
// every API group of Kubernetes, which takes memory even when it is not used.
package main

import "gpufrac/cmd/internal/app"

// version is set by the linker.
var version = "dev"

func main() {
	app.Main(app.Root("gpufrac-node", "the daemon and the MPS supervisor of gpufrac, in less memory", version))
}
