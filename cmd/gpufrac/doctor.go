package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"

	"github.com/urfave/cli/v3"

	"gpufrac/cmd/internal/app"
	"gpufrac/internal/base/terminal"
	"gpufrac/internal/cli/doctor"
	"gpufrac/internal/daemon/reload"
	"gpufrac/internal/kube"
	"gpufrac/sharing"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:  "doctor",
		Usage: "check this node, and say how to mend it",
		Description: `It changes nothing, and exits with 1 if it finds a problem or, with --leaving, a pod to drain.
In a daemon's pod it has that daemon's settings.

Examples:
   kubectl -n gpufrac exec POD -- gpufrac doctor
   kubectl -n gpufrac exec POD -- gpufrac doctor --leaving`,
		Flags: slices.Concat([]cli.Flag{
			&cli.BoolFlag{Name: "leaving", Usage: "list the pods to drain before a return to NVIDIA's plugin", Sources: cli.EnvVars(app.Own + "LEAVING")},
			app.Text(app.Own, "run-dir", "/run/gpufrac", "the daemon's directory for files that last until a reboot"),
			outputFlag(),
		}, app.Flags("node-name", "kubeconfig", "kubelet-root", "cdi-dir", "state-dir", "host-root", "gate", "nri-socket", "proc-root", "sys-root", "validations-dir"),
			app.ConfigFlags("driver-root", "dev-root", "driver-root-ctr-path", "nvidia-cdi-hook-path")),
		Action: runDoctor,
	}
}

func runDoctor(ctx context.Context, cmd *cli.Command) error {
	asJSON, err := wantsJSON(cmd)
	// The daemon's config can say where the driver is.
	saved, _, _ := reload.ReadSaved(cmd.String("state-dir")) // the daemon reports one that cannot be read
	config, failure := sharing.ParseConfig([]byte(saved.Data))
	if err := cmp.Or(app.NoArguments(cmd), err, failure); err != nil {
		return err
	}
	if err := app.Overrides(cmd)(&config); err != nil {
		return err
	}
	n := doctor.Node{
		Driver: app.Host(cmd).Paths(config), KubeletRoot: cmd.String("kubelet-root"), CDIDir: cmd.String("cdi-dir"),
		StateDir: cmd.String("state-dir"), RunDir: cmd.String("run-dir"),
		HostRoot: app.HostRoot(cmd), NRISocket: app.NRISocket(cmd),
	}
	out := cmd.Root().Writer
	if !cmd.Bool("leaving") {
		findings := n.Examine(ctx)
		if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Result == doctor.Problem }) {
			err = errors.New("this node has a problem")
		}
		return errors.Join(show(out, asJSON, findings, findingsTable), err)
	}
	client, err := kube.Connect(cmd.String("kubeconfig"), cmd.String("node-name"), slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	affected, err := n.Leaving(ctx, client)
	if err != nil {
		return err
	}
	if len(affected) > 0 && affected[0].Drain {
		err = errors.New("some pods must be drained first")
	}
	return errors.Join(show(out, asJSON, affected, affectedTable), err)
}

func show[T any](out io.Writer, asJSON bool, value T, table func(T) terminal.Table) error {
	if asJSON {
		return terminal.JSON(out, value)
	}
	return table(value).Write(out)
}

func findingsTable(findings []doctor.Finding) (table terminal.Table) {
	for _, f := range findings {
		table.Add(f.Result, f.Check+": "+f.Detail)
		if f.Remedy != "" {
			table.Add("", f.Remedy)
		}
	}
	return table
}

func affectedTable(affected []doctor.AffectedContainer) terminal.Table {
	if len(affected) == 0 {
		return terminal.Table{{"No pod on this node depends on gpufrac."}}
	}
	table := terminal.Table{{"POD", "CONTAINER", "RESOURCE", "DO", "WHY"}}
	for _, c := range affected {
		action := "replace later"
		if c.Drain {
			action = "drain first"
		}
		table.Add(c.Pod, c.Container, c.Resource, action, c.Why)
	}
	return table
}
