//go:build cluster

package cluster

import (
	"context"
	"maps"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"gpufrac/e2e/rig"
)

// This file makes, follows and deletes the pods of a chaos run.

func unfinished(l podHistory) bool { return l.ended.IsZero() }

// launchNext creates the plan's next pod.
func (c *chaos) launchNext() {
	ordinary := func(l podHistory) bool { return unfinished(l) && l.gang() == "" && l.pod.Labels[laneLabel] == "" }
	if len(c.selectPods(ordinary)) < podsAtOnce {
		c.launch(c.plan.pod(c.launched))
		c.launched++
	}
}

func (c *chaos) launch(pod *core.Pod) {
	c.mu.Lock()
	c.histories[pod.Name] = &podHistory{pod: pod, created: time.Now(), lastGood: time.Now(), exits: map[string]int32{}}
	c.mu.Unlock()
	c.check(rig.Await(func() error {
		if _, err := c.CoreV1().Pods("default").Create(c.ctx, pod, meta.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	}))
}

// remove deletes a pod as part of the plan.
func (c *chaos) remove(name string, options meta.DeleteOptions) error {
	c.mu.Lock()
	if l := c.histories[name]; l != nil { // or it has been judged
		l.deleted = l.deleted || unfinished(*l) && !l.evicted
	}
	c.mu.Unlock()
	err := c.CoreV1().Pods("default").Delete(c.ctx, name, options)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// deleteFinished deletes the pods that have ended, and those that the plan gives up on. What fails is tried again.
func (c *chaos) deleteFinished() {
	for _, l := range c.selectPods(func(l podHistory) bool { return l.pod.DeletionTimestamp == nil && l.gang() == "" && c.exists(l) }) {
		var options meta.DeleteOptions
		if l.role() == abandoned && !l.started.IsZero() {
			options.GracePeriodSeconds = new(int64(0))
		}
		timedOut := l.role() == infeasible && time.Since(l.created) > infeasibleTimeout
		if !unfinished(l) || options.GracePeriodSeconds != nil || timedOut {
			_ = c.remove(l.pod.Name, options)
		}
	}
}

func (c *chaos) exists(l podHistory) bool {
	_, exists, _ := c.listed.GetByKey("default/" + l.pod.Name)
	return exists
}

// follow returns the function that keeps the histories up to date. It is back as soon as the API server is: an informer can
// take a minute, in which a pod may come and go unseen.
func (c *chaos) follow(ctx context.Context) func() {
	c.listed = cache.NewUndeltaStore(c.recordChanges, cache.MetaNamespaceKeyFunc)
	pods := cache.NewFilteredListWatchFromClient(c.CoreV1().RESTClient(), "pods", "", func(*meta.ListOptions) {})
	reflector := cache.NewReflectorWithOptions(pods, &core.Pod{}, c.listed, cache.ReflectorOptions{Backoff: &wait.Backoff{Duration: sampleGap}})
	return func() { reflector.RunWithContext(ctx) }
}

// recordChanges records each pod that has changed or gone.
func (c *chaos) recordChanges([]any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, l := range c.histories {
		if !unfinished(*l) {
			continue
		}
		switch pod, exists, _ := c.listed.GetByKey("default/" + name); {
		case exists && pod != l.pod:
			l.record(pod.(*core.Pod), false, time.Now())
		case !exists && l.pod.UID != "":
			l.record(l.pod, true, time.Now())
		}
	}
}

// selectPods returns copies of the histories that pass a test, or of all.
func (c *chaos) selectPods(test func(podHistory) bool) (histories []podHistory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.histories {
		if copied := *l; test == nil || test(copied) {
			copied.exits = maps.Clone(l.exits)
			copied.pauses = slices.Clone(l.pauses)
			copied.seen = c.sightings[l.pod.Name]
			histories = append(histories, copied)
		}
	}
	return histories
}

// drain waits for as long as pods keep ending.
func (c *chaos) drain() {
	for left := len(c.selectPods(unfinished)); left > 0; left = len(c.selectPods(unfinished)) {
		if rig.Await(func() error { return rig.Want(len(c.selectPods(unfinished)) < left, "stuck") }) != nil {
			return // podViolations names them
		}
	}
}
