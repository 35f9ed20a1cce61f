// Package cleanup removes what a release has put into the API server by itself, and which Helm therefore does not know of.
package cleanup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"gpufrac/internal/cluster"
	"gpufrac/internal/controller/autoscale"
	"gpufrac/internal/controller/gang"
	"gpufrac/internal/kube"
	v1 "gpufrac/sharing/api/v1"
)

const (
	componentLabel = "app.kubernetes.io/component"
	// writers selects the pods, of any release, that would put back what is removed.
	writers = "app.kubernetes.io/name=gpufrac," + componentLabel + " in (daemon,controller)"

	pollInterval = 500 * time.Millisecond
	parallelism  = 16
)

// Run waits for the pods of the release in a namespace to end, but no longer than timeout, since one on a dead node never does.
// It then removes all that no remaining pod of gpufrac has a use for. One failure does not stop the rest.
func Run(ctx context.Context, api kubernetes.Interface, namespace string, timeout time.Duration, log *slog.Logger) error {
	remaining, err := awaitEnd(ctx, api, namespace, timeout)
	if err != nil {
		return fmt.Errorf("cannot list gpufrac's pods: %w", err)
	}
	served := map[string]bool{}
	for _, p := range remaining {
		if p.Namespace == namespace {
			return fmt.Errorf("nothing was removed, because the pod %s/%s still runs; uninstall gpufrac first", p.Namespace, p.Name)
		}
		if p.Labels[componentLabel] == "daemon" {
			served[p.Spec.NodeName] = true
		}
	}

	failures := []error{cleanNodes(ctx, api, served), cleanNamespace(ctx, api, namespace)}
	if len(remaining) == 0 {
		failures = append(failures, deleteHistory(ctx, api))
	} else {
		log.Info("another release is installed, so its nodes and the records of disruptions are left alone", "namespace", remaining[0].Namespace)
	}
	return errors.Join(failures...)
}

// awaitEnd returns the pods of all releases that are not being deleted.
func awaitEnd(ctx context.Context, api kubernetes.Interface, namespace string, timeout time.Duration) ([]*core.Pod, error) {
	deadline := time.Now().Add(timeout)
	for {
		pods, err := cluster.List[core.Pod](ctx, api.CoreV1().Pods("").List, meta.ListOptions{LabelSelector: writers, FieldSelector: cluster.Unfinished})
		ended := err == nil && !slices.ContainsFunc(pods, func(p *core.Pod) bool { return p.Namespace == namespace })
		if ended || !time.Now().Before(deadline) {
			return slices.DeleteFunc(pods, func(p *core.Pod) bool { return p.DeletionTimestamp != nil }), err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func cleanNodes(ctx context.Context, api kubernetes.Interface, skip map[string]bool) error {
	nodes, err := cluster.List[core.Node](ctx, api.CoreV1().Nodes().List, meta.ListOptions{})
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(parallelism)
	for _, node := range nodes {
		if skip[node.Name] {
			continue
		}
		group.Go(func() error {
			if err := ignoreNotFound(cleanNode(ctx, api, node)); err != nil {
				return fmt.Errorf("cannot clean the node %s: %w", node.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// cleanNode reads the node again whenever someone else has changed it.
func cleanNode(ctx context.Context, api kubernetes.Interface, node *core.Node) error {
	name := node.Name
	return retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if node == nil {
			node, err = api.CoreV1().Nodes().Get(ctx, name, meta.GetOptions{})
		}
		if err == nil {
			err = removeMarks(ctx, api, node)
		}
		node = nil
		return err
	})
}

func removeMarks(ctx context.Context, api kubernetes.Interface, node *core.Node) (err error) {
	for _, undo := range []func(*core.Node) []byte{
		func(n *core.Node) []byte { return autoscale.ProtectionPatch(n, autoscale.None) },
		func(n *core.Node) []byte { return gang.UnitsPatch(n, nil) },
		kube.Unlabel,
	} {
		patch := undo(node)
		if patch == nil {
			continue
		}
		node, err = api.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, meta.PatchOptions{})
		if err != nil {
			return err
		}
	}
	untainted := *node
	untainted.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t core.Taint) bool {
		return t.Key == v1.TaintNoEmptyGPU || t.Key == v1.TaintConsolidating
	})
	if len(untainted.Spec.Taints) == len(node.Spec.Taints) {
		return nil
	}
	return cluster.SaveTaints(ctx, api, &untainted)
}

// cleanNamespace does not leave the ledgers and stand-ins to the garbage collector, which waits for their owners, even on a dead node.
func cleanNamespace(ctx context.Context, api kubernetes.Interface, namespace string) error {
	failures := []error{
		api.CoreV1().ConfigMaps(namespace).DeleteCollection(ctx, meta.DeleteOptions{}, meta.ListOptions{LabelSelector: v1.LabelLedger}),
		api.CoreV1().Pods(namespace).DeleteCollection(ctx, meta.DeleteOptions{}, meta.ListOptions{LabelSelector: v1.LabelStandIn}),
	}
	for _, lease := range []string{"gpufrac-controller", "gpufrac-scheduler"} {
		err := api.CoordinationV1().Leases(namespace).Delete(ctx, lease, meta.DeleteOptions{})
		failures = append(failures, ignoreNotFound(err))
	}
	return errors.Join(failures...)
}

func deleteHistory(ctx context.Context, api kubernetes.Interface) error {
	named := meta.ListOptions{FieldSelector: "metadata.name=" + v1.DisruptionsConfigMap}
	records, err := cluster.List[core.ConfigMap](ctx, api.CoreV1().ConfigMaps("").List, named)
	failures := []error{err}
	for _, record := range records {
		err := api.CoreV1().ConfigMaps(record.Namespace).Delete(ctx, v1.DisruptionsConfigMap, meta.DeleteOptions{})
		failures = append(failures, ignoreNotFound(err))
	}
	return errors.Join(failures...)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
