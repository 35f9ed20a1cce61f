package kube

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"gpufrac/sharing"
	v1 "gpufrac/sharing/api/v1"
)

// A ledger's snapshot is a ConfigMap with this label. It has the node's name under LedgerNode, and the JSON under LedgerData.
const (
	LedgerLabel = v1.LabelLedger
	LedgerNode  = "node"
	LedgerData  = "snapshot"
)

const (
	// publishDelay lets a burst of changes go out as one.
	publishDelay = 50 * time.Millisecond
	// A snapshot is sent again now and then, since the garbage collector may delete it along with an earlier daemon's pod.
	firstRepeat, longestRepeat = 2 * time.Second, 5 * time.Minute
)

// PublishAs turns Publish on. The snapshot goes when its owner, a pod, does, so that a node without a daemon has none.
func (c *Client) PublishAs(owner string) error {
	parts := strings.Split(owner, "/")
	if len(parts) != 3 {
		return fmt.Errorf("%q is not NAMESPACE/NAME/UID", owner)
	}
	if !c.Connected() {
		return errors.New("it needs an API server")
	}
	c.owner = sharing.Pod{Namespace: parts[0], Name: parts[1], UID: parts[2]}
	return nil
}

// Publishes reports whether Publish does anything.
func (c *Client) Publishes() bool { return c.owner.Name != "" }

// Publish replaces the snapshot in the background.
func (c *Client) Publish(snapshot string) {
	if old, _ := c.snapshot.Get(); old != snapshot {
		c.snapshot.Set(snapshot)
	}
}

func (c *Client) sendSnapshots(ctx context.Context) {
	repeat := firstRepeat
	failing := false
	for ctx.Err() == nil {
		snapshot, changed := c.snapshot.Get()
		err := c.applySnapshot(ctx, snapshot)
		if err != nil && !failing && ctx.Err() == nil {
			c.log.Warn("cannot publish the ledger; will keep trying", "error", err)
		}
		failing = err != nil
		if failing {
			repeat = firstRepeat
			changed = nil // a change does not bring the retry forward
		}
		select {
		case <-ctx.Done():
		case <-changed:
			time.Sleep(publishDelay)
		case <-time.After(repeat):
			repeat = min(2*repeat, longestRepeat)
		}
	}
}

func (c *Client) applySnapshot(ctx context.Context, snapshot string) error {
	if snapshot == "" {
		return nil
	}
	owner := meta.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: c.owner.Name, UID: types.UID(c.owner.UID)}
	configMap := &core.ConfigMap{
		ObjectMeta: meta.ObjectMeta{
			Namespace: c.owner.Namespace, Name: LedgerName(c.node),
			Labels: map[string]string{LedgerLabel: "true"}, OwnerReferences: []meta.OwnerReference{owner},
		},
		TypeMeta: meta.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		Data:     map[string]string{LedgerNode: c.node, LedgerData: snapshot},
	}
	patch, err := json.Marshal(configMap)
	if err != nil {
		return err
	}
	return c.api.Patch(types.ApplyPatchType).Namespace(configMap.Namespace).Resource("configmaps").Name(configMap.Name).
		Param("fieldManager", "gpufrac").Param("force", "true").Body(patch).Do(ctx).Error()
}

// LedgerName returns the name of the ConfigMap that has a node's ledger.
func LedgerName(node string) string {
	name := "gpufrac-ledger-" + node
	if len(name) > validation.DNS1123SubdomainMaxLength {
		return fmt.Sprintf("gpufrac-ledger-%x", sha256.Sum256([]byte(node)))
	}
	return name
}
