package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v3"
	"k8s.io/klog/v2"

	"gpufrac/internal/kube"
	"gpufrac/internal/metrics"
	"gpufrac/internal/node"
	"gpufrac/internal/profile"
)

func daemonCommand() *cli.Command {
	return &cli.Command{
		Name:  "daemon",
		Usage: "advertise this node's GPUs, bind containers to them and hold their caps",
		Description: `Examples:
   gpufrac daemon --node-name gpu-7 --config-map gpufrac/gpufrac
   gpufrac daemon --config-file /etc/gpufrac.yaml --driver-root /run/nvidia/driver`,
		Flags: append([]cli.Flag{
			text("", "node-name", "", "this node's name in Kubernetes"),
			text("", "kubeconfig", "", "credentials for the API server (default: the pod's own)"),
			text("", "config-file", "", "a config file to follow"),
			text(own, "config-map", "", "a ConfigMap of profiles to follow, as `NAMESPACE/NAME`"),
			text("", "default-config", "", "the key for nodes that have no label and no key of their own"),
			text(own, "metrics-address", ":9400", "where to serve /metrics, /healthz and /readyz"),
			text(own, "kubelet-root", "/var/lib/kubelet", "the kubelet's directory"),
			text(own, "cdi-dir", "/var/run/cdi", "where the container runtime reads CDI specs"),
			text(own, "state-dir", "/var/lib/gpufrac", "the daemon's own directory, at the same path as on the host"),
			text(own, "run-dir", "/run/gpufrac", "for files that last until a reboot, at the same path as on the host"),
			text(own, "interposer-dir", "", "the interposer's files (default: ../lib/gpufrac from this program)"),
			text(own, "proc-root", "/proc", "the host's procfs"),
			text(own, "sys-root", "/sys", "the host's sysfs"),
			text(own, "log-level", "info", "debug, info, warn or error"),
		}, newConfigFlags()...),
		Action: runDaemon,
	}
}

func runDaemon(ctx context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return fmt.Errorf("unexpected argument %q; a config goes in --config-file", cmd.Args().First())
	}
	var level slog.Level
	if level.UnmarshalText([]byte(cmd.String("log-level"))) != nil {
		return fmt.Errorf("--log-level: %q is not one of: debug, info, warn, error", cmd.String("log-level"))
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	klog.SetSlogLogger(log)

	client, err := kube.Connect(cmd.String("kubeconfig"), cmd.String("node-name"), log)
	if err != nil {
		return err
	}
	source, err := configSource(cmd, client)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	daemon, err := node.New(node.Options{
		RunDir: cmd.String("run-dir"), InterposerDir: cmp.Or(cmd.String("interposer-dir"), filepath.Join(self, "../../lib/gpufrac")),
		KubeletRoot: cmd.String("kubelet-root"), CDIDir: cmd.String("cdi-dir"), StateDir: cmd.String("state-dir"),
		ProcRoot: cmd.String("proc-root"), SysRoot: cmd.String("sys-root"),
		Config: source, Override: overrides(cmd), Kube: client, Log: log,
	})
	if err != nil {
		return err
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cmd.String("metrics-address"))
	if err != nil {
		return fmt.Errorf("--metrics-address: %w", err)
	}
	server := &http.Server{Handler: metrics.Handler(daemon, version, daemon.BindDuration), ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // if this fails, so does the liveness probe
	log.Info("started", "version", version, "metrics", listener.Addr())
	return daemon.Run(ctx)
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
