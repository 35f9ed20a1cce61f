package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v3"
	"k8s.io/client-go/kubernetes"

	"gpufrac/cmd/internal/app"
	"gpufrac/internal/controller/cleanup"
	"gpufrac/internal/kube"
)

func cleanupCommand() *cli.Command {
	return &cli.Command{
		Name:  "cleanup",
		Usage: "after an uninstall, remove gpufrac's taints, labels, annotations, ledgers and leases",
		Description: `helm uninstall runs this by itself. It removes nothing while the release still runs.

Examples:
   gpufrac cleanup --namespace gpufrac --kubeconfig ~/.kube/config`,
		Flags: append(app.Flags("kubeconfig", "log-level"),
			app.Text(app.Own, "namespace", "gpufrac", "where gpufrac was installed"),
			&cli.DurationFlag{Name: "wait", Value: 45 * time.Second, Usage: "how long to wait for its pods to end"},
		),
		Action: runCleanup,
	}
}

func runCleanup(ctx context.Context, cmd *cli.Command) error {
	log, err := app.Logger(cmd)
	if err := cmp.Or(app.NoArguments(cmd), err); err != nil {
		return err
	}
	config, err := kube.Credentials(cmd.String("kubeconfig"))
	if err != nil {
		return fmt.Errorf("cleanup needs an API server; run it in a pod, or give --kubeconfig: %w", err)
	}
	// Each node takes up to three writes.
	config.QPS = 200
	config.Burst = 400
	api, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	if err := cleanup.Run(ctx, api, cmd.String("namespace"), cmd.Duration("wait"), log); err != nil {
		return err
	}
	log.Info("removed what gpufrac had left in the cluster")
	return nil
}
