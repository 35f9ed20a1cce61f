// Package extender answers kube-scheduler, which sees only a node's total, from the room on each GPU.
//
// It runs on every replica and needs no lease, because only one scheduler calls at a time.
// Nor does it lock a node, whose daemon has the last word. Every search runs outside the cache's lock, and ends with its request.
package extender

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduler "k8s.io/kube-scheduler/extender/v1"

	"gpufrac/internal/cluster"
	"gpufrac/internal/controller/cache"
	"gpufrac/internal/controller/reconcile"
	v1 "gpufrac/sharing/api/v1"
	"gpufrac/sharing/request"
)

const (
	// The scheduler binds in the background while it goes on to the next pod. So a pod counts on the node that it is
	// likely to get until it is bound, and from then on until the API server shows the binding.
	scoredTimeout = 5 * time.Second
	boundTimeout  = time.Minute
)

// An Extender is safe for concurrent use.
type Extender struct {
	env        reconcile.Env
	preemption bool
	synced     <-chan struct{}
	// controlPlane has its nodes' addresses, by name. It is apart from the cache, so that a caller who is refused never takes that lock.
	controlPlane sync.Map

	// searches are used again, because garbage is what makes the slowest searches slow.
	searches sync.Pool

	// These are used only inside Cache.Do.
	schedulers    map[string]bool           // the schedulerNames of the pods that it has been asked about
	unschedulable map[string]*unschedulable // by the pod's UID
	reservations  []reservation             // the list is replaced, and never changed

	queue queue // only Retry uses it
}

// New returns one whose handlers wait until synced is closed. With preemption, it sends a pod to a node where room can be made for it.
func New(env reconcile.Env, preemption bool, synced <-chan struct{}) *Extender {
	return &Extender{
		env: env, preemption: preemption, synced: synced, searches: sync.Pool{New: func() any { return &search{} }},
		schedulers: map[string]bool{}, unschedulable: map[string]*unschedulable{},
	}
}

func check(args scheduler.ExtenderArgs) error {
	if args.Pod == nil || args.Pod.UID == "" || args.NodeNames == nil {
		return errors.New("want a pod and the names of nodes; set nodeCacheCapable: true for this extender")
	}
	return nil
}

// begin returns a search for the pod that the scheduler asks about, over the nodes that it offers. Give it to end afterwards.
func (e *Extender) begin(args scheduler.ExtenderArgs) *search {
	s := e.searches.Get().(*search)
	var p *cluster.Pod
	e.env.Cache.Do(func(state *cache.State) {
		p = state.BeginScheduling(args.Pod)
		e.schedulers[args.Pod.Spec.SchedulerName] = true
		s.read(state, e.reservations)
	})
	s.podCheck = newPodCheck(p, s.reservations)
	s.nodes = e.env.Cache.Nodes(s.nodes[:0], *args.NodeNames...)
	return s
}

func (e *Extender) end(s *search) { e.searches.Put(s) }

// Filter passes nodes that have room for the pod now or, if none has, the one on which room is made at least cost.
func (e *Extender) Filter(ctx context.Context, args scheduler.ExtenderArgs) (*scheduler.ExtenderFilterResult, error) {
	if err := check(args); err != nil {
		return nil, err
	}
	asked := request.Read(args.Pod)
	if staysOut(asked) {
		return refuseAll(*args.NodeNames), nil
	}
	if node := meantFor(asked, *args.NodeNames); node != "" {
		result, err := e.filter(ctx, scheduler.ExtenderArgs{Pod: args.Pod, NodeNames: &[]string{node}})
		if err != nil || len(*result.NodeNames) > 0 {
			return result, err
		}
	}
	return e.filter(ctx, args)
}

func (e *Extender) filter(ctx context.Context, args scheduler.ExtenderArgs) (*scheduler.ExtenderFilterResult, error) {
	s := e.begin(args)
	defer e.end(s)
	passed, failed := s.filter(ctx, *args.NodeNames)
	if names := *args.NodeNames; len(names) == 1 && waitsOn(s.Pod.Request, names[0]) {
		passed, failed = names, nil
	}
	if len(passed) == 0 {
		if n := e.preemptionNode(ctx, &s.podCheck, s.nodes, e.env.Cache.Snapshot); n != nil {
			passed = append(passed, n.Name)
			delete(failed, n.Name)
		}
	}
	if len(passed) == 1 { // there will be no scoring
		_, _ = e.hold(ctx, s, passed[0], scoredTimeout) // Bind looks again at a node that has filled up meanwhile
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	var record *unschedulable
	if len(passed) == 0 {
		record = &unschedulable{offered: cache.NewNodeSet(s.nodes), generation: s.generation, keptOut: s.keptOut, aged: s.Pod.Precedence.HasAged()}
	}
	e.env.Cache.Do(func(*cache.State) {
		delete(e.unschedulable, s.Pod.UID)
		if record != nil {
			e.unschedulable[s.Pod.UID] = record
		}
	})
	// Evicting by count would not help on the failed nodes, so the scheduler is told not to try.
	return &scheduler.ExtenderFilterResult{NodeNames: &passed, FailedAndUnresolvableNodes: failed}, nil
}

// Prioritize gives the one best node the top score. The packer's costs mean something only beside each other.
func (e *Extender) Prioritize(ctx context.Context, args scheduler.ExtenderArgs) (scheduler.HostPriorityList, error) {
	if err := check(args); err != nil {
		return nil, err
	}
	s := e.begin(args)
	defer e.end(s)
	if len(s.nodes) == 0 {
		return nil, nil
	}
	at, _ := s.best(s.nodes)
	best := (*args.NodeNames)[at]
	_, _ = e.hold(ctx, s, best, scoredTimeout) // Bind looks again at a node that has filled up meanwhile
	return scheduler.HostPriorityList{{Host: best, Score: scheduler.MaxExtenderPriority}}, ctx.Err()
}

// Bind binds a pod that still has its room. A failure is in the result, where the scheduler looks for it.
func (e *Extender) Bind(ctx context.Context, args scheduler.ExtenderBindingArgs) (scheduler.ExtenderBindingResult, error) {
	binding := &core.Binding{
		ObjectMeta: meta.ObjectMeta{Namespace: args.PodNamespace, Name: args.PodName, UID: args.PodUID},
		Target:     core.ObjectReference{Kind: "Node", Name: args.Node},
	}
	err := e.confirm(ctx, binding)
	if err == nil {
		err = e.env.API.CoreV1().Pods(args.PodNamespace).Bind(ctx, binding, meta.CreateOptions{})
	}
	if err != nil {
		e.env.Cache.Do(func(s *cache.State) { s.Forget(string(args.PodUID)) })
		return scheduler.ExtenderBindingResult{Error: err.Error()}, nil
	}
	return scheduler.ExtenderBindingResult{}, nil
}

// confirm makes sure that the pod still has its room, and has the binding tell the daemon which GPUs that is.
func (e *Extender) confirm(ctx context.Context, binding *core.Binding) error {
	uid := string(binding.UID)
	node := binding.Target.Name
	s := e.searches.Get().(*search)
	defer e.end(s)
	var p *cluster.Pod
	var gpus []string
	var held bool
	e.env.Cache.Do(func(state *cache.State) {
		p, _ = state.Scheduling(uid)
		gpus, held = state.Renew(uid, node, boundTimeout)
		if !held {
			state.Forget(uid)
			s.read(state, e.reservations)
		}
	})
	if p == nil || p.Namespace != binding.Namespace || p.Name != binding.Name {
		return errors.New("gpufrac has not been asked to filter or score this pod since it last started")
	}
	if !held {
		s.podCheck = newPodCheck(p, s.reservations)
		var err error
		gpus, err = e.hold(ctx, s, node, boundTimeout)
		if err != nil {
			return err
		}
	}
	if len(p.Request.Containers) > 0 {
		binding.Annotations = map[string]string{v1.AnnotationPrefer: strings.Join(gpus, ",")}
	}
	return nil
}

// hold chooses the pod's GPUs on a node and counts it there for a time, if it has room there or room can be made.
// Another request can take that room meanwhile, so it starts again if the node has changed.
func (e *Extender) hold(ctx context.Context, s *search, node string, lasts time.Duration) ([]string, error) {
	for ctx.Err() == nil {
		nodes := e.env.Cache.Nodes(nil, node)
		gpus, refusal := s.gpusOn(nodes[0])
		if refusal.Refused() && !waitsOn(s.Pod.Request, node) && e.preemptionNode(ctx, &s.podCheck, nodes, e.env.Cache.Snapshot) == nil {
			return nil, fmt.Errorf("%s has changed since the filter: 1 %s", node, refusal)
		}
		var stale bool
		e.env.Cache.Do(func(state *cache.State) { stale = state.Assume(s.Pod.UID, nodes[0], gpus, lasts) })
		if !stale {
			return gpus, nil
		}
	}
	return nil, ctx.Err()
}
