package controller

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpufrac/sharing"
)

// crowded steers the stock scheduler, which sees only a node's total, to nodes where any pod fits.
var crowded = core.Taint{Key: "gpufrac/no-empty-gpu", Effect: core.TaintEffectPreferNoSchedule}

const warnEvery = 30 * time.Minute

// retainted returns the node with the taints that it should have, or nil if it has them.
func (c *Controller) retainted(n *node) *core.Node {
	isOurs := func(t core.Taint) bool { return t.MatchTaint(&crowded) }
	wanted := c.opts.Taint && n.look().served.Crowded()
	if n.object == nil || wanted == slices.ContainsFunc(n.object.Spec.Taints, isOurs) {
		return nil
	}
	object := *n.object
	if object.Spec.Taints = slices.DeleteFunc(slices.Clone(object.Spec.Taints), isOurs); wanted {
		object.Spec.Taints = append(object.Spec.Taints, crowded)
	}
	return &object
}

// taint replaces the list, unless somebody has changed the node since. That change brings another try.
func (c *Controller) taint(ctx context.Context, n *core.Node) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]string{"resourceVersion": n.ResourceVersion}, "spec": map[string]any{"taints": n.Spec.Taints}})
	if err == nil {
		_, err = c.api.CoreV1().Nodes().Patch(ctx, n.Name, types.MergePatchType, patch, meta.PatchOptions{})
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// warnOfMixedUse concerns the pods that did not come through the extender.
func (c *Controller) warnOfMixedUse(n *node, now time.Time) {
	stock := func(uid string) bool {
		_, extended := n.pods[uid].Annotations[sharing.PreferAnnotation]
		return !extended && c.assumed[uid] == nil
	}
	if n.object == nil || now.Before(c.warned[n.name]) || !n.look().asked.BothWays(stock) {
		return
	}
	c.warned[n.name] = now.Add(warnEvery)
	// The name as the UID is the kubelet's convention, and kubectl describe looks for it.
	c.tell(&core.ObjectReference{Kind: "Node", Name: n.name, UID: types.UID(n.name)}, core.EventTypeWarning, "GPUMixedUse",
		"pods ask for the same GPUs under different resources, which the scheduler counts apart, so some will wait here while other nodes have room; "+
			"ask for nvidia.com/gpu-fraction everywhere, or use the extender")
}
