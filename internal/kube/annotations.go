package kube

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"gpufrac/sharing"
	v1 "gpufrac/sharing/api/v1"
)

const (
	// These retries outlast some 25 minutes without an API server.
	annotationRetries      = 60
	firstAnnotationRetry   = 100 * time.Millisecond
	longestAnnotationRetry = 30 * time.Second

	patchTimeout = 10 * time.Second
)

// A podAnnotation names one annotation of one pod. With the key v1.ConditionGPUReady it stands for that condition.
type podAnnotation struct {
	pod sharing.Pod
	key string
}

// An annotationQueue holds the annotations that have yet to be sent.
// Their values are kept apart from the queue's items, so that a retry sends the latest one.
type annotationQueue struct {
	queue workqueue.TypedRateLimitingInterface[podAnnotation]

	mu     sync.Mutex
	values map[podAnnotation]string
}

func newAnnotationQueue() *annotationQueue {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[podAnnotation](firstAnnotationRetry, longestAnnotationRetry)
	return &annotationQueue{queue: workqueue.NewTypedRateLimitingQueue(backoff), values: map[podAnnotation]string{}}
}

func (q *annotationQueue) set(a podAnnotation, value string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.values[a] = value
	q.queue.Forget(a) // a new value gets all its retries
	q.queue.Add(a)
}

func (q *annotationQueue) latest(a podAnnotation) (value string, pending bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	value, pending = q.values[a]
	return value, pending
}

// finish drops a value, unless another has taken its place meanwhile.
func (q *annotationQueue) finish(a podAnnotation, value string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.values[a] == value {
		delete(q.values, a)
	}
	q.queue.Forget(a)
}

// Annotate sets an annotation on a pod in the background, if its name is known. The last value given is the one that stays.
func (c *Client) Annotate(pod sharing.Pod, key, value string) {
	if c.Connected() && pod.Name != "" {
		c.annotations.set(podAnnotation{pod, key}, value)
	}
}

// sendAnnotations returns when the queue is shut down.
func (c *Client) sendAnnotations(ctx context.Context) {
	for {
		a, closed := c.annotations.queue.Get()
		if closed {
			return
		}
		c.sendAnnotation(ctx, a)
		c.annotations.queue.Done(a)
	}
}

func (c *Client) sendAnnotation(ctx context.Context, a podAnnotation) {
	value, pending := c.annotations.latest(a)
	if !pending {
		return // this retry was overtaken by a later value
	}
	err := c.patchAnnotation(ctx, a, value)
	// A conflict or an invalid patch means that another pod has taken the name.
	podGone := apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err)
	retries := c.annotations.queue.NumRequeues(a)
	if err == nil || podGone || retries >= annotationRetries {
		c.annotations.finish(a, value)
		return
	}
	if retries == 0 && ctx.Err() == nil {
		c.log.Warn("cannot patch a pod; will keep trying", "pod", a.pod, "key", a.key, "error", err)
	}
	c.annotations.queue.AddRateLimited(a)
}

func (c *Client) patchAnnotation(ctx context.Context, a podAnnotation, value string) error {
	metadata := map[string]any{"uid": c.apiUID(a.pod)}
	fields := map[string]any{"metadata": metadata}
	patchType := types.MergePatchType
	var subresources []string
	if a.key == v1.ConditionGPUReady {
		fields["status"] = gpuReadyPatch(value)
		patchType = types.StrategicMergePatchType // it leaves the other conditions alone
		subresources = []string{"status"}
	} else {
		metadata["annotations"] = map[string]string{a.key: value}
	}
	patch, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	return c.api.Patch(patchType).Namespace(a.pod.Namespace).Resource("pods").Name(a.pod.Name).SubResource(subresources...).Body(patch).Do(ctx).Error()
}
