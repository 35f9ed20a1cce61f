package gang

import (
	"context"
	"encoding/json"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpufrac/internal/controller/cache"
	v1 "gpufrac/sharing/api/v1"
)

// askForUnits tells each node what a plan has it keep free for members, and withdraws what the plan no longer needs.
func (r *Reconciler) askForUnits(ctx context.Context, s cache.Snapshot, decisions []decision) {
	wanted := map[string]units{}
	for _, d := range decisions {
		for node, amounts := range d.spare {
			for resource, amount := range wanted[node] {
				amounts[resource] += amount
			}
			wanted[node] = amounts
		}
	}
	for _, n := range s.Nodes {
		if n.Object == nil {
			continue
		}
		patch := UnitsPatch(n.Object, wanted[n.Name])
		if patch == nil {
			continue
		}
		_, err := r.env.API.CoreV1().Nodes().Patch(ctx, n.Name, types.MergePatchType, patch, meta.PatchOptions{})
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			r.env.Log.Warn("cannot ask a node for a gang's units", "node", n.Name, "error", err)
			return
		}
	}
}

// UnitsPatch returns a merge patch after which a node is asked to keep just those units free, or nil if nothing is to change.
// It fails with a conflict if the node has changed since it was read.
func UnitsPatch(node *core.Node, wanted map[string]int) []byte {
	present, asked := node.Annotations[v1.AnnotationGangUnits]
	var value any // nil removes it
	if len(wanted) > 0 {
		data, _ := json.Marshal(wanted) // numbers cannot fail
		value = string(data)
	}
	if value == nil && !asked || value == present {
		return nil
	}
	patch, _ := json.Marshal(map[string]any{ // nor can strings
		"metadata": map[string]any{"resourceVersion": node.ResourceVersion, "annotations": map[string]any{v1.AnnotationGangUnits: value}},
	})
	return patch
}
