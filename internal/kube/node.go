package kube

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	v1 "gpufrac/sharing/api/v1"
)

const (
	// nfdLabels is the annotation in which Node Feature Discovery lists the labels that it keeps.
	nfdLabels = "nfd.node.kubernetes.io/feature-labels"

	// labelInterval keeps a fight with some other writer of the same labels slow.
	labelInterval = time.Second
)

func (c *Client) followNode(ctx context.Context) {
	setNode := func(object any) {
		if node, ok := object.(*core.Node); ok {
			c.Node.Set(node)
		}
	}
	_, informer := c.watch("nodes", "", "metadata.name", c.node, &core.Node{}, cache.ResourceEventHandlerFuncs{
		AddFunc: setNode, UpdateFunc: func(_, node any) { setNode(node) },
	})
	informer.RunWithContext(ctx)
}

// GangUnits returns what the controller wants free on the node, and a channel that is closed when the Node changes.
func (c *Client) GangUnits() (units map[string]int, changed <-chan struct{}) {
	node, changed := c.Node.Get()
	if node == nil || node.Annotations[v1.AnnotationGangUnits] == "" {
		return nil, changed
	}
	if json.Unmarshal([]byte(node.Annotations[v1.AnnotationGangUnits]), &units) != nil {
		return nil, changed // the controller replaces it
	}
	return units, changed
}

// Label has the node keep these labels, and lose those that were given before. The map must not be changed afterwards.
func (c *Client) Label(labels map[string]string) {
	if old, _ := c.labels.Get(); old == nil || !maps.Equal(old, labels) {
		c.labels.Set(labels)
	}
}

func (c *Client) sendLabels(ctx context.Context) {
	failing := false
	for ctx.Err() == nil {
		node, nodeChanged := c.Node.Get()
		labels, labelsChanged := c.labels.Get()
		if patch := labelPatch(node, labels); patch != nil {
			err := c.api.Patch(types.MergePatchType).Resource("nodes").Name(c.node).Body(patch).Do(ctx).Error()
			if err != nil && !failing && ctx.Err() == nil {
				c.log.Warn("cannot label the node; will keep trying", "error", err)
			}
			failing = err != nil
			select {
			case <-ctx.Done():
			case <-time.After(labelInterval):
			}
			continue
		}
		select {
		case <-ctx.Done():
		case <-nodeChanged:
		case <-labelsChanged:
		}
	}
}

// Unlabel returns a merge patch that takes off a node the labels that its daemon keeps there, and their list. It is nil if there is no list.
func Unlabel(node *core.Node) []byte {
	if _, listed := node.Annotations[v1.AnnotationLabels]; !listed {
		return nil
	}
	changes := map[string]any{}
	ownedByNFD := strings.Split(node.Annotations[nfdLabels], ",")
	for key := range strings.SplitSeq(node.Annotations[v1.AnnotationLabels], ",") {
		// A daemon can write any key into its list, but may itself change only these.
		describesGPUs := key == v1.LabelMPS || strings.HasPrefix(key, v1.ResourcePrefix)
		if describesGPUs && !slices.Contains(ownedByNFD, key) {
			changes[key] = nil
		}
	}
	patch, _ := json.Marshal(map[string]any{ // maps of strings cannot fail
		"metadata": map[string]any{"labels": changes, "annotations": map[string]any{v1.AnnotationLabels: nil}},
	})
	return patch
}

// labelPatch returns nil if nothing is to change. Labels that Node Feature Discovery keeps are left to it.
func labelPatch(node *core.Node, wanted map[string]string) []byte {
	if node == nil || wanted == nil {
		return nil
	}
	list := func(annotation string) []string {
		return strings.FieldsFunc(node.Annotations[annotation], func(r rune) bool { return r == ',' })
	}
	ownedBefore := list(v1.AnnotationLabels)
	ownedByNFD := list(nfdLabels)

	changes := map[string]*string{} // nil removes a label
	for _, key := range ownedBefore {
		_, present := node.Labels[key]
		_, stays := wanted[key]
		if present && !stays && !slices.Contains(ownedByNFD, key) {
			changes[key] = nil
		}
	}
	var owned []string
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if slices.Contains(ownedByNFD, key) {
			continue
		}
		owned = append(owned, key)
		if value, present := node.Labels[key]; !present || value != wanted[key] {
			changes[key] = new(wanted[key])
		}
	}
	if len(changes) == 0 && slices.Equal(owned, ownedBefore) {
		return nil
	}
	patch, _ := json.Marshal(map[string]any{ // maps of strings cannot fail
		"metadata": map[string]any{"labels": changes, "annotations": map[string]string{v1.AnnotationLabels: strings.Join(owned, ",")}},
	})
	return patch
}
