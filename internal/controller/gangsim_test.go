package controller

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	scheduling "k8s.io/api/scheduling/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpufrac/internal/cluster"
	"gpufrac/internal/controller/cache"
	"gpufrac/sharing"
	v1 "gpufrac/sharing/api/v1"
)

// A gangCluster has stand-ins for the API server, the Job controller, kube-scheduler and the daemons, each of which moves only when it is told to.
// The controller sees them through a cache that can lag.
type gangCluster struct {
	*testCluster
	truth  *testCluster // only its cache is used
	random *rand.Rand

	mu       sync.Mutex
	pods     map[string]*core.Pod
	told     map[string]*core.Pod // what the controller's cache has
	ledgers  map[string]*sharing.Snapshot
	jobs     map[string]*gangJob
	class    *scheduling.PriorityClass
	evicted  []string
	versions int
	failing  func() bool // says whether a write to a pod fails
	// extended has pods go through the extender, and unpausable has the daemons refuse to pause the pods of that name.
	extended   bool
	unpausable string
}

type gangJob struct {
	*batch.Job
	template *core.Pod
	made     int
}

func newGangCluster(t testing.TB, seed uint64, nodes int, gpus string, edits ...func(*Options)) *gangCluster {
	c := &gangCluster{
		testCluster: newCluster(t, nodes, gpus, edits...), truth: newCluster(t, nodes, gpus), random: rand.New(rand.NewPCG(seed, 1)),
		pods: map[string]*core.Pod{}, told: map[string]*core.Pod{}, ledgers: map[string]*sharing.Snapshot{}, jobs: map[string]*gangJob{}, failing: func() bool { return false },
	}
	c.api.lists = map[string]any{}
	c.api.refuse = c.serve
	for _, name := range c.names {
		c.runDaemon(name)
	}
	c.sync()
	return c
}

// restart gives the cluster a controller that remembers nothing.
func (c *gangCluster) restart() {
	c.Controller = New(c.api.client(), c.time, c.opts)
	c.t.Cleanup(c.events.Shutdown)
	close(c.synced)
	c.cache = c.env.Cache
	for _, name := range c.names {
		c.cache.SetNode(c.truth.node(name).Object, false)
	}
	if c.class != nil {
		c.cache.SetPriorityClass(c.class, false)
	}
	clear(c.told)
	c.sync()
}

func (c *gangCluster) store(p *core.Pod) {
	c.versions++
	p.ResourceVersion = strconv.Itoa(c.versions)
	c.pods[p.Name] = p
	c.truth.cache.SetPod(p, false)
}

func (c *gangCluster) remove(name string) {
	c.truth.cache.SetPod(c.pods[name], true)
	delete(c.pods, name)
}

// serve carries out one of the controller's writes, and reports whether it refuses that.
func (c *gangCluster) serve(w write) (refused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if node, isNode := strings.CutPrefix(w.path, "nodes/"); isNode && strings.Contains(w.body, v1.AnnotationGangUnits) {
		var patch core.Node
		c.want(json.Unmarshal([]byte(w.body), &patch), nil)
		c.editNodeObject(node, func(n *core.Node) {
			n.Annotations = maps.Clone(patch.Annotations)
			maps.DeleteFunc(n.Annotations, func(_, value string) bool { return value == "" })
		})
	}
	rest, isPod := strings.CutPrefix(w.path, "namespaces/ns/pods/")
	name, verb, _ := strings.Cut(rest, "/")
	if !isPod || c.pods[name] == nil || w.dryRun() || verb == "binding" {
		return false
	}
	if verb == "eviction" {
		c.evicted = append(c.evicted, name)
		c.remove(name)
		return false
	}
	var patch struct {
		Metadata struct {
			ResourceVersion string
			Annotations     map[string]*string
		}
		Status map[string]string
	}
	c.want(json.Unmarshal([]byte(w.body), &patch), nil)
	p := c.pods[name].DeepCopy()
	if version := patch.Metadata.ResourceVersion; version != "" && version != p.ResourceVersion || c.failing() {
		return true
	}
	for key, value := range patch.Metadata.Annotations {
		delete(p.Annotations, key)
		if value != nil {
			p.Annotations[key] = *value
		}
	}
	if node, has := patch.Status["nominatedNodeName"]; has {
		p.Status.NominatedNodeName = node
	}
	c.store(p)
	return false
}

func (c *gangCluster) editNodeObject(name string, edit func(*core.Node)) {
	object := c.truth.node(name).Object.DeepCopy()
	edit(object)
	c.truth.cache.SetNode(object, false)
	c.cache.SetNode(object, false)
}

// offerSpareUnits has a node leave free what the controller has asked it to. It never takes them back.
func (c *gangCluster) offerSpareUnits(node string) {
	n := c.truth.node(node)
	var wanted map[core.ResourceName]int64
	if json.Unmarshal([]byte(n.Object.Annotations[v1.AnnotationGangUnits]), &wanted) != nil {
		return
	}
	free := new(n.View).Free()
	c.editNodeObject(node, func(object *core.Node) {
		for name, units := range wanted {
			left, all := free[name], object.Status.Allocatable[name]
			all.Set(all.Value() + max(0, units-left.Value()))
			object.Status.Allocatable[name] = all
		}
	})
}

// job starts a gang of so many pods like the template, which is named as the Job is.
func (c *gangCluster) job(template *core.Pod, size int32) {
	job := &batch.Job{
		TypeMeta:   meta.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: meta.ObjectMeta{Namespace: "ns", Name: template.Name, UID: template.UID, CreationTimestamp: template.CreationTimestamp},
		Spec: batch.JobSpec{Parallelism: &size, Completions: &size, PodFailurePolicy: &batch.PodFailurePolicy{Rules: []batch.PodFailurePolicyRule{{
			Action: batch.PodFailurePolicyActionIgnore, OnPodConditions: []batch.PodFailurePolicyOnPodConditionsPattern{{Type: core.DisruptionTarget}},
		}}}},
	}
	template = annotated(template, v1.AnnotationGang, "true")
	template.OwnerReferences = []meta.OwnerReference{*meta.NewControllerRef(job, job.GroupVersionKind())}
	c.jobs[job.Name] = &gangJob{Job: job, template: template}
	c.api.lists[job.Name] = job
	c.runJob(job.Name)
}

func (c *gangCluster) members(job string) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(c.pods)) {
		if strings.HasPrefix(name, job+"-") {
			names = append(names, name)
		}
	}
	return names
}

// runJob makes the pods that a Job lacks.
func (c *gangCluster) runJob(name string) {
	job := c.jobs[name]
	for len(c.members(name)) < int(*job.Spec.Parallelism) {
		p := job.template.DeepCopy()
		p.Name = fmt.Sprint(name, "-", job.made)
		p.UID = types.UID(p.Name)
		c.ages++
		p.CreationTimestamp = meta.Unix(int64(c.ages), 0)
		job.made++
		c.store(p)
	}
}

func (c *gangCluster) finish(job string) {
	for _, name := range c.members(job) {
		c.remove(name)
	}
	delete(c.jobs, job)
}

func (c *gangCluster) put(name, node string) {
	p := c.pods[name].DeepCopy()
	p.Spec.NodeName = node
	p.Status = core.PodStatus{Phase: core.PodPending, Conditions: []core.PodCondition{{Type: core.PodScheduled, Status: core.ConditionTrue, LastTransitionTime: meta.NewTime(c.time.Now())}}}
	c.store(p)
}

// runScheduler tries one pod, by each node's totals and its nominees.
func (c *gangCluster) runScheduler(name string) {
	p := c.pods[name]
	if p == nil || p.Spec.NodeName != "" {
		return
	}
	asked := cluster.PodOf(p)
	var open []string
	for _, node := range c.names {
		view := new(c.truth.node(node).View)
		for _, other := range c.pods {
			if other != p && other.Status.NominatedNodeName == node && *other.Spec.Priority >= asked.Priority {
				view = view.Adding(new(cluster.PodOf(other)))
			}
		}
		if !view.Filter(&asked).Refused() {
			open = append(open, node)
		}
	}
	if slices.Contains(open, p.Status.NominatedNodeName) && !c.extended {
		open = []string{p.Status.NominatedNodeName}
	}
	if c.extended && open != nil {
		c.sync()
		all := c.names
		c.names = open
		open = strings.Fields(c.schedule(p))
		c.names = all
	}
	switch {
	case len(open) > 0:
		c.put(name, open[c.random.IntN(len(open))])
	case p.Status.Conditions == nil, p.Status.NominatedNodeName != "" && !asked.NeverPreempts():
		p = p.DeepCopy()
		p.Status.NominatedNodeName = ""
		p.Status.Conditions = []core.PodCondition{{Type: core.PodScheduled, Status: core.ConditionFalse, Reason: core.PodReasonUnschedulable, Message: "Insufficient nvidia.com/gpu-fraction"}}
		c.store(p)
	}
}

// runDaemon has a node pause, bind and resume. A pause and a resumption take one step each.
func (c *gangCluster) runDaemon(node string) {
	c.offerSpareUnits(node)
	n := c.truth.node(node)
	refusals := map[string]string{}
	c.truth.amend(node, func(s *sharing.Snapshot) {
		for _, p := range n.Pods {
			switch {
			case !n.PauseInForce(p):
			case p.Name == c.unpausable:
				refusals[p.UID] = "its driver is too old"
			default:
				s.Ledger = s.Ledger.WithPause(p.UID, &sharing.Pause{Step: sharing.Paused})
			}
		}
	})
	c.truth.catchUp(node)
	c.truth.amend(node, func(s *sharing.Snapshot) {
		s.Gangs, s.Unpausable = true, refusals
		for _, b := range s.Ledger {
			if b.Pause != nil && b.Pause.Step == sharing.Resuming {
				s.Ledger = s.Ledger.WithPause(b.Pod.UID, nil)
			}
		}
	})
}

// sync brings the controller's cache up to date.
func (c *gangCluster) sync() {
	for name, p := range c.told {
		if c.pods[name] == nil {
			c.cache.SetPod(p, true)
			delete(c.told, name)
		}
	}
	for name, p := range c.pods {
		if c.told[name] != p {
			c.cache.SetPod(p, false)
			c.told[name] = p
		}
	}
	for _, name := range c.names {
		if snapshot := c.truth.node(name).Snapshot; c.node(name).Snapshot == nil || snapshot != c.ledgers[name] {
			c.publish(name, *snapshot)
			c.ledgers[name] = snapshot
		}
	}
}

func (c *gangCluster) runController() {
	var all []any
	for _, p := range c.pods {
		all = append(all, &core.Pod{ObjectMeta: meta.ObjectMeta{Name: p.Name, ResourceVersion: p.ResourceVersion}})
	}
	c.api.lists["pods"] = list("v1", "Pod", all...)
	c.pass(append(slices.Clone(c.disrupting), c.Extender.Retry)...)
}

// round has everything move once, and takes a second.
func (c *gangCluster) round() {
	for _, name := range slices.Sorted(maps.Keys(c.jobs)) {
		c.runJob(name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.pods)) {
		c.runScheduler(name)
	}
	for _, name := range c.names {
		c.runDaemon(name)
	}
	c.sync()
	c.runController()
	c.time.Step(time.Second)
}

func (c *gangCluster) settle() {
	for range 15 {
		c.round()
	}
}

func (c *gangCluster) nodeOf(pod string) *cache.Node { return c.truth.node(c.pods[pod].Spec.NodeName) }

// runs reports whether a pod is on its GPUs.
func (c *gangCluster) runs(pod string) bool {
	bindings := c.nodeOf(pod).Bound.Ledger.Of(pod)
	return bindings != nil && !bindings[0].Away()
}

// running counts the members of a Job that are.
func (c *gangCluster) running(job string) (count int) {
	for _, name := range c.members(job) {
		if c.runs(name) {
			count++
		}
	}
	return count
}

func (c *gangCluster) status(pod string) v1.GangStatus {
	return cluster.PodOf(c.pods[pod]).Request.Gang.Status
}

// says checks a member's step, and some words of its message.
func (c *gangCluster) says(pod string, step v1.GangStep, words string) {
	c.t.Helper()
	if status := c.status(pod); status.Step != step || !strings.Contains(status.Message, words) {
		c.t.Errorf("%s has %+v, want %s and %q", pod, status, step, words)
	}
}

// want shows the pods if the values differ.
func (c *gangCluster) want(got, want any) {
	c.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		c.t.Errorf("got %v, want %v:%s", got, want, c.describe())
	}
}

func (c *gangCluster) describe() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c.pods)) {
		p := cluster.PodOf(c.pods[name])
		fmt.Fprintf(&text, "\n%s asks %s at %d on %q (%s), runs %t: %+v", name, path.Base(p.DescribeRequest()), p.Priority, p.Object.Spec.NodeName, p.Object.Status.NominatedNodeName, c.runs(name), c.status(name))
	}
	return text.String()
}
