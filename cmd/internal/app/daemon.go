package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"gpufrac/internal/daemon"
	"gpufrac/internal/daemon/metrics"
	"gpufrac/internal/daemon/profile"
	"gpufrac/internal/kube"
	"gpufrac/sharing"
)

func daemonCommand() *cli.Command {
	return &cli.Command{
		Name:  "daemon",
		Usage: "advertise this node's GPUs, bind containers to them and hold their caps",
		Description: `Examples:
   gpufrac daemon --node-name gpu-7 --config-map gpufrac/gpufrac
   gpufrac daemon --config-file /etc/gpufrac.yaml --driver-root /run/nvidia/driver`,
		Flags: slices.Concat(Flags("node-name", "kubeconfig", "kubelet-root", "cdi-dir", "state-dir", "host-root", "gate", "nri-socket", "proc-root", "sys-root", "validations-dir", "log-level", "metrics-address"), []cli.Flag{
			Text("", "config-file", "", "a config file to follow"),
			Text(Own, "config-map", "", "a ConfigMap of profiles to follow, as `NAMESPACE/NAME`"),
			Text("", "default-config", "", "the key for nodes that have no label and no key of their own"),
			Text(Own, "run-dir", "/run/gpufrac", "for files that last until a reboot, at the same path as on the host"),
			Text(Own, "interposer-dir", "", "the interposer's files (default: ../lib/gpufrac from this program)"),
			Text(Own, "mps-shm-dir", "/dev/shm/gpufrac-mps", "the host directory that gpufrac mps and its clients have as /dev/shm"),
			&cli.BoolFlag{Name: "node-labels", Value: true, Usage: "keep the labels of GPU Feature Discovery", Sources: cli.EnvVars(Own + "NODE_LABELS")},
			Text(Own, "ledger-owner", "", "publish the ledger for the controller, beside this pod: `NAMESPACE/NAME/UID`"),
			Text(Own, "account-labels", "", "keys of the pod labels to count GPU-seconds by, with commas"),
			Text("", "kubelet-socket", "", "where to register (default: kubelet.sock under --kubelet-root)"),
			Text("", "cdi-feature-flags", "", "for NVIDIA's CDI generator, with commas"),
			Text("", "cdi-disable-hooks", "", "hooks to leave out of CDI specs, with commas, or all"),
			Text("DP_", "disable-healthchecks", "", "XIDs that are no fault, with commas; all turns off ECC and the driver's verdict too"),
			Text("DP_", "enable-healthchecks", "", "XIDs that are a fault in any case, with commas, or all"),
		}, ConfigFlags()),
		Action: runDaemon,
	}
}

func runDaemon(ctx context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return fmt.Errorf("unexpected argument %q; a config goes in --config-file", cmd.Args().First())
	}
	if cmd.IsSet("kubelet-socket") && cmd.String("kubelet-socket") == "" {
		return errors.New("--kubelet-socket is empty, but gpufrac cannot run without registering; leave it unset")
	}
	log, err := Logger(cmd)
	if err != nil {
		return err
	}
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0))) // on a large host the rest would only cost memory and wake-ups
	}
	health, malformed := sharing.ParseHealthPolicy(cmd.String("disable-healthchecks"), cmd.String("enable-healthchecks"))
	for _, item := range malformed {
		log.Warn("skipping an item of the health checks that is no XID", "item", item)
	}
	accounts, err := metrics.NewAccounts(strings.Fields(strings.ReplaceAll(cmd.String("account-labels"), ",", " ")))
	if err != nil {
		return fmt.Errorf("--account-labels: %w", err)
	}
	client, err := kube.Connect(cmd.String("kubeconfig"), cmd.String("node-name"), log)
	if err != nil {
		return err
	}
	if owner := cmd.String("ledger-owner"); owner != "" {
		if err := client.PublishAs(owner); err != nil {
			return fmt.Errorf("--ledger-owner: %w", err)
		}
	}
	source, err := configSource(cmd, client)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	d, err := daemon.New(daemon.Options{
		RunDir: cmd.String("run-dir"), InterposerDir: cmp.Or(cmd.String("interposer-dir"), filepath.Join(self, "../../lib/gpufrac")),
		KubeletRoot: cmd.String("kubelet-root"), CDIDir: cmd.String("cdi-dir"), StateDir: cmd.String("state-dir"),
		KubeletSocket: cmd.String("kubelet-socket"), MPSShm: cmd.String("mps-shm-dir"), Host: Host(cmd),
		HostRoot: HostRoot(cmd), NRISocket: NRISocket(cmd),
		Health: health, CUDA: []string{"/proc/self/exe", "cuda"}, Labels: cmd.Bool("node-labels"),
		Config: source, Override: Overrides(cmd), Kube: client, Accounts: accounts, Log: log,
	})
	if err != nil {
		return err
	}

	server, err := MetricsPort.Serve(ctx, cmd, d.Handler(cmd.Root().Version), log)
	if err != nil {
		return err
	}
	defer server.Close()
	log.Info("started", "version", cmd.Root().Version, "metrics", server.Addr)
	return d.Run(ctx)
}

func configSource(cmd *cli.Command, client *kube.Client) (profile.Source, error) {
	file, configMap := cmd.String("config-file"), cmd.String("config-map")
	namespace, name, _ := strings.Cut(configMap, "/")
	switch {
	case file != "" && configMap != "":
		return nil, errors.New("give --config-file or --config-map, not both")
	case file != "":
		return profile.File(file), nil
	case configMap == "":
		return profile.Fixed(profile.Defaults), nil
	case namespace == "" || name == "":
		return nil, fmt.Errorf("--config-map: %q is not NAMESPACE/NAME", configMap)
	case !client.Connected():
		return nil, errors.New("--config-map needs an API server: run in a pod, or give --kubeconfig")
	}
	return profile.ConfigMap(client, namespace, name, cmd.String("node-name"), cmd.String("default-config")), nil
}
