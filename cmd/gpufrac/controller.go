package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/urfave/cli/v3"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"

	"gpufrac/cmd/internal/app"
	"gpufrac/internal/base/web"
	"gpufrac/internal/controller"
	"gpufrac/internal/controller/autoscale"
	"gpufrac/internal/controller/extender"
	"gpufrac/internal/controller/precedence"
	"gpufrac/internal/daemon/metrics"
	"gpufrac/internal/kube"
	"gpufrac/internal/rightsize"
)

func controllerCommand() *cli.Command {
	return &cli.Command{
		Name:  "controller",
		Usage: "start gangs, preempt, hand pending pods back, taint crowded nodes, ask for new ones, rightsize, and extend kube-scheduler",
		Description: `Replicas elect one of them to act. Each answers as the extender.

Examples:
   gpufrac controller --namespace gpufrac
   gpufrac controller --namespace gpufrac --preemption=false --hand-back-after 0
   gpufrac controller --rightsizing-policy policy.yaml --prometheus http://prometheus.monitoring:9090`,
		Flags: append(app.Flags("kubeconfig", "log-level", "metrics-address"),
			app.Text(app.Own, "namespace", "gpufrac", "where the daemons publish their ledgers"),
			app.Text(app.Own, "extender-address", "127.0.0.1:9401", "where to serve kube-scheduler without TLS, if it calls from loopback or a control-plane node"),
			app.Text(app.Own, "extender-callers", "", "more CIDRs that are answered there, with commas"),
			app.Text(app.Own, "extender-tls-dir", "", "serve with its tls.crt and tls.key too, to callers with a certificate from its ca.crt"),
			app.Text(app.Own, "extender-tls-address", ":9402", "where to do that"),
			&cli.BoolFlag{Name: "preemption", Value: true, Usage: "evict or pause pods for more important ones", Sources: cli.EnvVars(app.Own + "PREEMPTION")},
			&cli.BoolFlag{Name: "taint", Value: true, Usage: "give PreferNoSchedule to nodes without an empty GPU", Sources: cli.EnvVars(app.Own + "TAINT")},
			&cli.DurationFlag{Name: "hand-back-after", Value: 2 * time.Minute, Usage: "evict a pod that has been pending on its node for this long, if another node has room; 0 for never", Sources: cli.EnvVars(app.Own + "HAND_BACK_AFTER")},
			app.Text(app.Own, "urgent-priority", "", "the lowest priority of urgent pods; naming one turns on minimum run times and ageing for the rest"),
			&cli.DurationFlag{Name: "min-run-time", Value: 10 * time.Minute, Usage: "how long only urgent pods may preempt one that was preempted or has aged; 0 for no time", Sources: cli.EnvVars(app.Own + "MIN_RUN_TIME")},
			&cli.DurationFlag{Name: "age-after", Value: 30 * time.Minute, Usage: "put a pod that has waited this long ahead of all but urgent ones; 0 for never", Sources: cli.EnvVars(app.Own + "AGE_AFTER")},
			app.Text(app.Own, "autoscaler", "", "cluster-autoscaler or karpenter: ask it for a node when a pod fits no GPU, and keep it from draining nodes in use"),
			app.Text(app.Own, "gang-topology-label", "", "a node label, such as topology.kubernetes.io/zone, within one value of which the extender tries to keep a gang"),
			app.Text(app.Own, "pod-uid", "", "the UID of the pod that this runs in, with which its stand-in pods go"),
			app.Text(app.Own, "rightsizing-policy", "", "a file that turns rightsizing on, and says for which workloads"),
			app.Text(app.Own, "prometheus", "", "the URL from which rightsizing reads history"),
			app.Text(app.Own, "prometheus-token-file", "", "a file with a bearer token for that URL"),
		),
		Action: runController,
	}
}

// precedencePolicy is zero unless the flags say who is urgent, which only the cluster's admin knows.
func precedencePolicy(cmd *cli.Command) (precedence.Policy, error) {
	policy := precedence.Policy{MinRunTime: cmd.Duration("min-run-time"), AgeAfter: cmd.Duration("age-after")}
	if policy.MinRunTime < 0 || policy.AgeAfter < 0 {
		return policy, errors.New("--min-run-time or --age-after is negative; 0 turns either off")
	}
	if cmd.String("urgent-priority") == "" {
		return precedence.Policy{}, nil
	}
	urgent, err := strconv.ParseInt(cmd.String("urgent-priority"), 10, 32)
	if err != nil {
		return policy, fmt.Errorf("--urgent-priority is %q; write the value of a PriorityClass, such as 1000", cmd.String("urgent-priority"))
	}
	policy.Urgent = int32(urgent)
	return policy, nil
}

func runController(ctx context.Context, cmd *cli.Command) error {
	log, err := app.Logger(cmd)
	identity, failure := os.Hostname()
	if err := cmp.Or(app.NoArguments(cmd), err, failure); err != nil {
		return err
	}
	if cmd.Duration("hand-back-after") < 0 {
		return errors.New("--hand-back-after is negative; 0 turns it off")
	}
	owed, err := precedencePolicy(cmd)
	if err != nil {
		return err
	}
	autoscaler, err := autoscale.Parse(cmd.String("autoscaler"))
	if err != nil {
		return fmt.Errorf("--autoscaler: %w", err)
	}
	callers, err := extender.ParseCallers(cmd.String("extender-callers"))
	if err != nil {
		return fmt.Errorf("--extender-callers: %w", err)
	}
	secure := app.Port{Flag: "extender-tls-address", MaxBody: extender.MaxRequest}
	if dir := cmd.String("extender-tls-dir"); dir != "" {
		secure.TLS, err = web.MutualTLS(dir)
		if err != nil {
			return fmt.Errorf("--extender-tls-dir: %w", err)
		}
	}
	config, err := kube.Credentials(cmd.String("kubeconfig"))
	if err != nil {
		return fmt.Errorf("the controller needs an API server; run it in a pod, or give --kubeconfig: %w", err)
	}
	config.QPS, config.Burst = 200, 400 // it binds every pod of its scheduler
	api, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	options := controller.Options{
		Namespace: cmd.String("namespace"), Identity: identity, Log: log,
		Preempt: cmd.Bool("preemption"), Taint: cmd.Bool("taint"), HandBackAfter: cmd.Duration("hand-back-after"),
		Precedence: owed, Autoscaler: autoscaler, RightsizingPolicy: cmd.String("rightsizing-policy"),
		GangTopologyLabel: cmd.String("gang-topology-label"),
	}
	if uid := cmd.String("pod-uid"); uid != "" {
		options.Pod = &meta.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: identity, UID: types.UID(uid)}
	}
	if options.RightsizingPolicy != "" {
		options.Prometheus, err = rightsize.NewPrometheus(cmd.String("prometheus"), cmd.String("prometheus-token-file"), nil)
		if err != nil {
			return fmt.Errorf("--rightsizing-policy needs --prometheus: %w", err)
		}
	}
	c := controller.New(api, clock.RealClock{}, options)
	probes, err := app.MetricsPort.Serve(ctx, cmd, metrics.Handler(c, version, nil, c.Collectors()...), log)
	if err != nil {
		return err
	}
	defer probes.Close()
	plain, err := app.Port{Flag: "extender-address", MaxBody: extender.MaxRequest}.Serve(ctx, cmd, c.Extender.PlainHandler(callers), log)
	if err != nil {
		return err
	}
	defer plain.Close()
	if secure.TLS != nil {
		server, err := secure.Serve(ctx, cmd, c.Extender.Handler(), log)
		if err != nil {
			return err
		}
		defer server.Close()
		log.Info("serving the extender over TLS", "address", server.Addr)
	}
	log.Info("started", "version", version, "extender", plain.Addr, "metrics", probes.Addr)
	c.Run(ctx)
	return nil
}
