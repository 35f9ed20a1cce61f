package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"

	"gpufrac/sharing"
)

// A ledger's snapshot is a ConfigMap with this label. It has the node's name under LedgerNode, and the JSON under LedgerData.
const (
	LedgerLabel = "gpufrac/ledger"
	LedgerNode  = "node"
	LedgerData  = "snapshot"
)

const (
	publishPause = 50 * time.Millisecond
	// It is sent again now and then, in case it has been deleted: the pod that owned it before takes it along.
	firstRepeat, longestRepeat = 2 * time.Second, 5 * time.Minute
)

// PublishAs turns Publish on. The snapshot goes when its owner, a pod, does, so that a node without a daemon has none.
func (c *Client) PublishAs(owner string) error {
	parts := strings.Split(owner, "/")
	if len(parts) != 3 {
		return fmt.Errorf("%q is not NAMESPACE/NAME/UID", owner)
	} else if !c.Connected() {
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
	name := "gpufrac-ledger-" + c.node
	if len(name) > 253 {
		name = fmt.Sprintf("gpufrac-ledger-%x", sha256.Sum256([]byte(c.node)))
	}
	var failure error
	for repeat := firstRepeat; ctx.Err() == nil; {
		snapshot, changed := c.snapshot.Get()
		var err error
		if snapshot != "" {
			_, err = c.api.ConfigMaps(c.owner.Namespace).Apply(ctx, applycore.ConfigMap(name, c.owner.Namespace).
				WithLabels(map[string]string{LedgerLabel: "true"}).WithData(map[string]string{LedgerNode: c.node, LedgerData: snapshot}).
				WithOwnerReferences(applymeta.OwnerReference().WithAPIVersion("v1").WithKind("Pod").WithName(c.owner.Name).WithUID(types.UID(c.owner.UID))),
				meta.ApplyOptions{FieldManager: "gpufrac", Force: true})
		}
		if err != nil && cmp.Or(failure, ctx.Err()) == nil {
			c.log.Warn("cannot publish the ledger; will keep trying", "error", err)
		}
		if failure = err; err != nil {
			repeat, changed = firstRepeat, nil
		}
		select {
		case <-ctx.Done():
		case <-changed:
			time.Sleep(publishPause) // changes come in bursts
		case <-time.After(repeat):
			repeat = min(2*repeat, longestRepeat)
		}
	}
}
