package gang

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"gpufrac/internal/cluster"
	"gpufrac/internal/controller/cache"
	"gpufrac/internal/controller/reconcile"
	v1 "gpufrac/sharing/api/v1"
	"gpufrac/sharing/request"
)

const (
	// specInterval is between two reads of a waiting gang's Job or PodGroup.
	specInterval = 5 * time.Second
	// messageInterval is between two writes that change only the words. Each makes the kubelet and the scheduler try every member again.
	messageInterval = 5 * time.Second
	// A gang that has seemed to fit for stallTimeout without starting goes last for passOverPeriod.
	stallTimeout   = 2 * time.Minute
	passOverPeriod = 5 * time.Minute
	// The time between two rounds of evictions for one gang doubles, so that a round which did not help uses up no Job's retries in a hurry.
	firstCoolDown, longestCoolDown = 5 * time.Second, 5 * time.Minute
	// retryDelay follows a write that was refused.
	retryDelay = time.Second
	// restFactor is how many times as long as a plan took the next one waits, since preemption shares its loop.
	restFactor = 3
	maxWriters = 16
)

// Options say how gangs are placed.
type Options struct {
	Preempt bool
	// Autoscaled says that a node may be added for a member that fits none.
	Autoscaled bool
	// TopologyLabel is the key of the node label within one value of which a gang is kept, or "".
	TopologyLabel string
}

// A Reconciler is for one goroutine.
type Reconciler struct {
	env      reconcile.Env
	opts     Options
	gangs    *prometheus.GaugeVec
	gaveWay  prometheus.Counter
	records  map[request.GangID]*record
	nextPlan time.Time
}

// A record is what the reconciler remembers of a gang. Losing it in a restart costs only a read, or an Event that is repeated.
type record struct {
	spec     spec
	read     time.Time
	readWith int // the members that there were then

	// written has the version that each member had before the last write to it. Nothing is decided until the cache shows a later one.
	written    map[string]string
	wordsAfter time.Time
	retryAfter time.Time
	reported   map[string]string // the last message of each reason

	fitsSince, passedUntil time.Time
	evictAfter             time.Time
	coolDown               time.Duration
}

// New returns one that has seen no gang.
func New(env reconcile.Env, opts Options) *Reconciler {
	return &Reconciler{
		env: env, opts: opts,
		gangs: prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "gpufrac_gangs", Help: "Gangs, by the step that they are at."}, []string{"step"}),
		gaveWay: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "gpufrac_gang_evictions_total", Help: "Members that were evicted before they started, so that a gang or another pod could.",
		}),
	}
}

// Collectors are for the metrics registry.
func (r *Reconciler) Collectors() []prometheus.Collector {
	return []prometheus.Collector{r.gangs, r.gaveWay}
}

// Reconcile takes each gang one step further, if it can go.
func (r *Reconciler) Reconcile(ctx context.Context, s cache.Snapshot) {
	gangs, running := gangsOf(s)
	r.count(gangs, running)
	before := r.records
	r.records = make(map[request.GangID]*record, len(gangs))
	var decisions []decision
	var waiting []*gang
	for _, g := range gangs {
		rec := before[g.id]
		if rec == nil {
			rec = &record{}
		}
		r.records[g.id] = rec
		if d, started := g.started(s); started {
			decisions = append(decisions, d)
			continue
		}
		// A Job's size falls as its pods succeed, so one that seems to lack pods is read again soon.
		age := s.Now.Sub(rec.read)
		if age >= specInterval || age >= retryDelay && len(g.members) != rec.readWith {
			if read := readSpec(ctx, r.env.API, g.id); read.unread == nil || rec.spec.size == 0 {
				rec.spec = read
			}
			rec.read, rec.readWith = s.Now, len(g.members)
		}
		g.with(rec.spec)
		g.passedOver = s.Now.Before(rec.passedUntil)
		waiting = append(waiting, g)
	}
	began := r.env.Clock.Now()
	plans := !began.Before(r.nextPlan)
	if plans {
		decisions = append(decisions, plan(s, waiting, r.opts)...)
		r.nextPlan = began.Add((1 + restFactor) * r.env.Clock.Since(began))
	}
	for _, d := range decisions {
		r.apply(ctx, s, d)
	}
	if plans {
		r.askForUnits(ctx, s, decisions)
	}
}

func (r *Reconciler) count(gangs []*gang, running int) {
	counts := map[v1.GangStep]int{v1.GangRunning: running}
	for _, g := range gangs {
		counts[g.members[slices.IndexFunc(g.members, hasGPUs)].Request.Gang.Hold().Step]++
	}
	for _, step := range []v1.GangStep{v1.GangMalformed, v1.GangWaiting, v1.GangGathering, v1.GangCommitted, v1.GangStarting, v1.GangRunning, v1.GangPausing} {
		r.gangs.WithLabelValues(string(step)).Set(float64(counts[step]))
	}
}

func (r *Reconciler) apply(ctx context.Context, s cache.Snapshot, d decision) {
	rec := r.records[d.gang.id]
	stale := func(p *cluster.Pod) bool {
		version, written := rec.written[p.UID]
		return written && version == p.Object.ResourceVersion
	}
	if s.Now.Before(rec.retryAfter) || slices.ContainsFunc(d.gang.members, stale) {
		return
	}
	rec.written = nil
	if d.statuses != nil {
		rec.followProgress(d, s.Now)
	}

	changed := map[*cluster.Pod]v1.GangStatus{}
	for p, status := range d.statuses {
		old := statusOf(p)
		if s.Now.Before(rec.wordsAfter) {
			old.Message = status.Message
		}
		if old != status {
			changed[p] = status
		}
	}
	r.report(s, d, rec, changed)
	if len(changed) > 0 {
		r.write(ctx, rec, changed, s.Now)
		return
	}
	if len(d.evictions) > 0 && !s.Now.Before(rec.evictAfter) {
		r.evict(ctx, s, d, rec)
		return
	}
	if d.evictions == nil {
		if err := r.nominate(ctx, d); err != nil {
			rec.retryAfter = s.Now.Add(retryDelay)
		}
	}
}

// followProgress passes over a gang that should have started long ago.
func (rec *record) followProgress(d decision, now time.Time) {
	switch {
	case !d.fits:
		rec.fitsSince = time.Time{}
	case rec.fitsSince.IsZero():
		rec.fitsSince = now
	case now.Sub(rec.fitsSince) > stallTimeout:
		rec.passedUntil = now.Add(passOverPeriod)
	}
}

// write stores statuses side by side. Each gives way to any change since the snapshot, so no old decision overwrites a new one.
func (r *Reconciler) write(ctx context.Context, rec *record, statuses map[*cluster.Pod]v1.GangStatus, now time.Time) {
	rec.written = map[string]string{}
	rec.wordsAfter = now.Add(messageInterval)
	var mu sync.Mutex
	var writers errgroup.Group
	writers.SetLimit(maxWriters)
	for p, status := range statuses {
		writers.Go(func() error {
			patch := map[string]any{"metadata": map[string]any{
				"resourceVersion": p.Object.ResourceVersion, "annotations": map[string]string{v1.AnnotationGangStatus: encode(status)},
			}}
			var subresource []string
			if node := p.Object.Status.NominatedNodeName; !scheduled(p) && node != "" && node == statusOf(p).Node && node != status.Node {
				patch["status"] = map[string]any{"nominatedNodeName": nil}
				subresource = []string{"status"}
			}
			err := r.patch(ctx, p, patch, subresource...)
			mu.Lock()
			defer mu.Unlock()
			if err == nil || errors.Is(err, reconcile.ErrOutdated) {
				rec.written[p.UID] = p.Object.ResourceVersion
				return nil
			}
			return err
		})
	}
	if err := writers.Wait(); err != nil {
		rec.retryAfter = now.Add(retryDelay)
	}
}

func (r *Reconciler) patch(ctx context.Context, p *cluster.Pod, patch map[string]any, subresource ...string) error {
	data, err := json.Marshal(patch)
	if err == nil {
		_, err = r.env.API.CoreV1().Pods(p.Namespace).Patch(ctx, p.Name, types.MergePatchType, data, meta.PatchOptions{}, subresource...)
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return reconcile.ErrOutdated
	}
	if err != nil {
		r.env.Log.Warn("cannot write to a member of a gang", "pod", p.String(), "error", err)
	}
	return err
}

func encode(status v1.GangStatus) string {
	data, _ := json.Marshal(status) // it has only strings and numbers
	return string(data)
}

// nominate has kube-scheduler keep a node's units for each nominee, against pods that are no more important. It leaves another's nomination alone.
func (r *Reconciler) nominate(ctx context.Context, d decision) error {
	for p, node := range d.nominees {
		var value any
		if node != "" {
			value = node
		}
		if node != "" && p.Object.Status.NominatedNodeName != "" {
			continue
		}
		patch := map[string]any{"metadata": map[string]any{"resourceVersion": p.Object.ResourceVersion}, "status": map[string]any{"nominatedNodeName": value}}
		if err := r.patch(ctx, p, patch, "status"); err != nil && !errors.Is(err, reconcile.ErrOutdated) {
			return err
		}
	}
	return nil
}

// evict reads each victim and its ledger again, so that one which has been let start meanwhile is not taken for unstarted.
func (r *Reconciler) evict(ctx context.Context, s cache.Snapshot, d decision, rec *record) {
	confirm := func() error {
		for _, one := range d.evictions {
			if err := r.env.Confirm(ctx, one.Pod, s.Node(one.Pod.Object.Spec.NodeName)); err != nil {
				return err
			}
		}
		return r.nominate(ctx, d)
	}
	done, _, err := r.env.Evictor.EvictIf(ctx, confirm, d.evictions...)
	for _, one := range d.evictions[:done] {
		r.env.Cache.Expect(one.Pod.UID, cache.Evicting)
		if one.Reason.Cause() == v1.CauseHandedBack {
			r.gaveWay.Inc()
		}
		if owner := r.records[one.Pod.Request.Gang.ID]; owner != nil && owner.spec.job != nil && one.Reason == v1.DisruptionGaveWay {
			r.env.Events.Event(owner.spec.job, core.EventTypeWarning, v1.EventGangGaveWay, one.Pod.Name+" was "+one.Message)
		}
	}
	switch {
	case errors.Is(err, reconcile.ErrOutdated):
	case err != nil:
		r.env.Log.Warn("cannot evict the members of a gang", "for", d.gang.id.String(), "error", err)
		rec.evictAfter = s.Now.Add(firstCoolDown)
	default:
		rec.coolDown = min(max(firstCoolDown, 2*rec.coolDown), longestCoolDown)
		rec.evictAfter = s.Now.Add(rec.coolDown)
	}
}

// report posts the Events that a decision calls for: on the Job, or else on the first member. Each member's daemon repeats the status to it.
func (r *Reconciler) report(s cache.Snapshot, d decision, rec *record, changed map[*cluster.Pod]v1.GangStatus) {
	g := d.gang
	post := func(kind, reason, message string, subjects ...*cluster.Pod) {
		if rec.reported[reason] == message {
			return
		}
		if rec.reported == nil {
			rec.reported = map[string]string{}
		}
		rec.reported[reason] = message
		var objects []runtime.Object
		if rec.spec.job != nil {
			objects = append(objects, rec.spec.job)
		} else if subjects == nil {
			subjects = g.members[:1]
		}
		for _, p := range subjects {
			objects = append(objects, p.Object)
		}
		for _, object := range objects {
			r.env.Events.Event(object, kind, reason, message)
		}
	}
	pods := slices.SortedFunc(maps.Keys(changed), cluster.QueueOrder)
	if len(pods) == 0 {
		// Most gangs start at once, and get no Event about waiting.
		if p := g.first(v1.GangWaiting, v1.GangGathering); p != nil && s.Now.Sub(p.Created) >= settleTime {
			post(core.EventTypeNormal, v1.EventGangWaiting, statusOf(p).Message)
		}
		return
	}
	switch status := changed[pods[0]]; {
	case status.Step == v1.GangMalformed:
		post(core.EventTypeWarning, v1.EventGangMalformed, status.Message, pods...)
	case status.Step.Started() && g.unread != nil:
		post(core.EventTypeWarning, v1.EventGangIgnored, fmt.Sprintf("it starts without waiting for the rest of its group, since %s", g.absent()), pods...)
	case status.Step.Started() && g.size > 1:
		post(core.EventTypeNormal, v1.EventGangStarted, fmt.Sprintf("%s has room for the %d members that it needs, which start together", g.id, g.size))
		*rec = record{spec: rec.spec}
	}
}
