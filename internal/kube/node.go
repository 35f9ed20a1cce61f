package kube

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

const (
	// Each of these annotations lists the labels that its writer keeps.
	ownLabels = "gpufrac/labels"
	nfdLabels = "nfd.node.kubernetes.io/feature-labels"

	// labelPause keeps a fight with some other writer of the same labels slow.
	labelPause = time.Second
)

func (c *Client) followNode(ctx context.Context) {
	seen := func(object any) {
		if node, ok := object.(*core.Node); ok {
			c.Node.Set(node)
		}
	}
	_, informer := c.watch("nodes", "", "metadata.name", c.node, &core.Node{}, cache.ResourceEventHandlerFuncs{
		AddFunc: seen, UpdateFunc: func(_, node any) { seen(node) },
	})
	informer.RunWithContext(ctx)
}

// Label has the node keep these labels, and lose those that were given before. The map must not be changed afterwards.
func (c *Client) Label(labels map[string]string) {
	if old, _ := c.labels.Get(); old == nil || !maps.Equal(old, labels) {
		c.labels.Set(labels)
	}
}

func (c *Client) sendLabels(ctx context.Context) {
	for failed := false; ctx.Err() == nil; {
		node, nodeChanged := c.Node.Get()
		labels, labelsChanged := c.labels.Get()
		if patch := labelPatch(node, labels); patch != nil {
			_, err := c.api.Nodes().Patch(ctx, c.node, types.MergePatchType, patch, meta.PatchOptions{})
			if err != nil && !failed && ctx.Err() == nil {
				c.log.Warn("cannot label the node; will keep trying", "error", err)
			}
			failed = err != nil
			select {
			case <-ctx.Done():
			case <-time.After(labelPause):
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

// labelPatch returns nil if nothing is to change. Labels that Node Feature Discovery keeps are left to it.
func labelPatch(node *core.Node, wanted map[string]string) []byte {
	if node == nil || wanted == nil {
		return nil
	}
	list := func(annotation string) []string {
		return strings.FieldsFunc(node.Annotations[annotation], func(r rune) bool { return r == ',' })
	}
	changes := map[string]*string{}
	for _, key := range list(ownLabels) {
		changes[key] = nil
	}
	for key, value := range wanted {
		changes[key] = &value
	}
	var keys []string
	for key, value := range changes {
		old, has := node.Labels[key]
		theirs := slices.Contains(list(nfdLabels), key)
		if value != nil && !theirs {
			keys = append(keys, key)
		}
		if theirs || value == nil && !has || value != nil && has && old == *value {
			delete(changes, key)
		}
	}
	if slices.Sort(keys); len(changes) == 0 && slices.Equal(keys, list(ownLabels)) {
		return nil
	}
	patch, _ := json.Marshal(map[string]any{ // maps of strings always can be
		"metadata": map[string]any{"labels": changes, "annotations": map[string]string{ownLabels: strings.Join(keys, ",")}},
	})
	return patch
}
