package kube

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"gpufrac/sharing"
	v1 "gpufrac/sharing/api/v1"
	"gpufrac/sharing/request"
)

// deletedPodRetention is far longer than the kubelet takes to remove a pod's
// directory, which from then on is the sign that the pod has gone.
const deletedPodRetention = 10 * time.Minute

// A Pod is what the daemon needs to know of one.
type Pod struct {
	sharing.Pod
	Priority    int32
	Created     time.Time
	Labels      map[string]string
	Annotations map[string]string
	Workload    Workload
	Request     request.Pod
	Memory      map[string]int64 // the limits of containers
	PodMemory   int64            // the limit that they share, or 0
	Deleting    bool
	Finished    bool              // for good: it succeeded, failed or was deleted
	Names       map[string]string // of containers, by id
	Exited      []string          // the containers that are not running and have run
	OwnShm      []string          // the containers that mount a volume at /dev/shm
	GPUReady    *GPUReady         // nil if it lacks that condition
	GatedOnGPU  bool              // it has that condition as a readiness gate
	Precedence  *v1.Precedence    // nil if it has never had any

	apiUID  types.UID // differs from UID for a static pod
	deleted time.Time
}

// Pods are a node's, by UID. None of them changes.
type Pods map[string]*Pod

var noPod Pod

// Of returns the pod with that UID, or else a zero one.
func (p Pods) Of(uid string) *Pod { return cmp.Or(p[uid], &noPod) }

// A Workload is a pod's top controller, as far as the pod itself tells. A bare pod is its own, of kind Pod.
// Whoever creates the pod can put any text here.
type Workload struct{ Kind, Name string }

func workloadOf(p *core.Pod) Workload {
	owner := meta.GetControllerOfNoCopy(p)
	if owner == nil {
		return Workload{"Pod", p.Name}
	}
	kind, name := owner.Kind, owner.Name
	if dash := strings.LastIndex(name, "-"); dash > 0 {
		suffix := name[dash+1:]
		switch {
		case kind == "ReplicaSet" && suffix != "" && suffix == p.Labels["pod-template-hash"]:
			kind, name = "Deployment", name[:dash]
		case kind == "Job" && isSchedule(suffix, p.CreationTimestamp.Time):
			kind, name = "CronJob", name[:dash]
		}
	}
	return Workload{clip(kind), clip(name)}
}

// isSchedule reports whether the end of a Job's name is the minute, counted from 1970, for which a CronJob
// made it. That is in the year before its pod was created, which a serial number or a date such as 20250131 is not.
func isSchedule(suffix string, created time.Time) bool {
	minute, err := strconv.ParseInt(suffix, 10, 32)
	age := created.Sub(time.Unix(minute*60, 0))
	return err == nil && age > -time.Hour && age < 365*24*time.Hour
}

// clip cuts a text to the longest name that an object can have. The API server does not check an owner's.
func clip(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), 253)], "")
}

// PodRequest returns the pod's, without its claims.
func (p Pod) PodRequest() sharing.PodRequest {
	return sharing.PodRequest{
		Pod: p.Pod, Priority: p.Priority, Created: p.Created, Wishes: sharing.Wishes(p.Request.Preferences),
		Interpose: !p.Request.NoInterposer, Privileged: p.Request.Privileged, StayPaused: p.Request.StayPaused,
		Precedence: p.Precedence, Gang: p.Request.Gang.Hold(),
	}
}

// PodOf reads a pod.
func PodOf(p *core.Pod) Pod {
	pod := Pod{
		Pod:         sharing.Pod{UID: string(p.UID), Namespace: p.Namespace, Name: p.Name},
		Created:     p.CreationTimestamp.Time,
		Labels:      p.Labels,
		Annotations: p.Annotations,
		Workload:    workloadOf(p),
		Deleting:    p.DeletionTimestamp != nil,
		Finished:    p.Status.Phase == core.PodSucceeded || p.Status.Phase == core.PodFailed,
		Names:       map[string]string{},
		Memory:      map[string]int64{},
		Request:     request.Read(p),
		GPUReady:    gpuReadyOf(p),
		GatedOnGPU:  slices.Contains(p.Spec.ReadinessGates, core.PodReadinessGate{ConditionType: v1.ConditionGPUReady}),
		Precedence:  PrecedenceOf(p),
		apiUID:      p.UID,
	}
	// Anyone can write this annotation, but a hash without dashes is no ordinary pod's UID.
	if hash := p.Annotations[core.MirrorPodAnnotationKey]; len(hash) == 32 && !strings.Contains(hash, "-") {
		pod.UID = hash
	}
	if p.Spec.Priority != nil {
		pod.Priority = *p.Spec.Priority
	}
	if p.Spec.Resources != nil {
		pod.PodMemory = p.Spec.Resources.Limits.Memory().Value()
	}
	for _, container := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		pod.Memory[container.Name] = container.Resources.Limits.Memory().Value()
		if slices.ContainsFunc(container.VolumeMounts, func(m core.VolumeMount) bool { return path.Clean(m.MountPath) == "/dev/shm" }) {
			pod.OwnShm = append(pod.OwnShm, container.Name)
		}
	}
	for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses, p.Status.EphemeralContainerStatuses) {
		if _, id, ok := strings.Cut(status.ContainerID, "://"); ok {
			pod.Names[id] = status.Name
		}
		if status.State.Terminated != nil {
			pod.Exited = append(pod.Exited, status.Name)
		}
	}
	return pod
}

// ListPods asks the API server for the node's pods, once. The client must be connected.
func (c *Client) ListPods(ctx context.Context) (Pods, error) {
	var list core.PodList
	onNode := fields.OneTermEqualSelector("spec.nodeName", c.node)
	if err := c.api.Get().Resource("pods").Param("fieldSelector", onNode.String()).Do(ctx).Into(&list); err != nil {
		return nil, err
	}
	pods := Pods{}
	for _, p := range list.Items {
		pod := PodOf(&p)
		pods[pod.UID] = &pod
	}
	return pods, nil
}

// A podSummary is what an informer keeps in place of the whole pod, which is many times larger.
type podSummary struct {
	meta.ObjectMeta
	pod *Pod
}

func summarize(object any) (any, error) {
	if p, ok := object.(*core.Pod); ok {
		return &podSummary{meta.ObjectMeta{Namespace: p.Namespace, Name: p.Name, ResourceVersion: p.ResourceVersion}, new(PodOf(p))}, nil
	}
	return object, nil
}

func (c *Client) podAdded(object any) {
	if summary, ok := object.(*podSummary); ok {
		c.changePods(func(pods Pods) { pods[summary.pod.UID] = summary.pod.keepingCompute(pods[summary.pod.UID]) })
	}
}

// podUpdated allows for a pod that has taken another's name while the watch was down.
func (c *Client) podUpdated(old, object any) {
	if old.(*podSummary).pod.apiUID != object.(*podSummary).pod.apiUID {
		c.podDeleted(old)
	}
	c.podAdded(object)
}

// podDeleted marks a pod as finished if the watch has reported its deletion. A pod that is only missing
// from a new list, or whose mirror was deleted, is forgotten instead.
func (c *Client) podDeleted(object any) {
	missing, inferred := object.(cache.DeletedFinalStateUnknown)
	if inferred {
		object = missing.Obj
	}
	summary, ok := object.(*podSummary)
	if !ok {
		return
	}
	c.changePods(func(pods Pods) {
		pod := *summary.pod
		isMirror := pod.UID != string(pod.apiUID)
		if inferred || isMirror {
			delete(pods, pod.UID)
			return
		}
		pod.Finished = true
		pod.deleted = time.Now()
		pods[pod.UID] = &pod
	})
}

func (c *Client) changePods(change func(Pods)) {
	c.Pods.Update(func(old Pods) Pods {
		pods := make(Pods, len(old)+1)
		maps.Copy(pods, old)
		maps.DeleteFunc(pods, func(_ string, p *Pod) bool { return !p.deleted.IsZero() && time.Since(p.deleted) > deletedPodRetention })
		change(pods)
		return pods
	})
}
