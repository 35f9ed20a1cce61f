//go:build cluster

package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	scheduling "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	applypolicy "k8s.io/client-go/applyconfigurations/policy/v1"
	"k8s.io/client-go/tools/cache"

	"gpufrac/e2e/rig"
	v1 "gpufrac/sharing/api/v1"
)

var (
	chaosSeed   = flag.Uint64("chaos.seed", 1, "fixes the pods and the faults")
	chaosPods   = flag.Int("chaos.pods", 1, "play rounds until the kubelets have admitted this many pods")
	chaosScenes = flag.String("chaos.scenes", "bursts,resume,storm,rightsizing,faults", "the scenes of each round, with commas, or all")
	chaosFaults = flag.String("chaos.faults", "", "strike only with the faults that have this in their names")
)

const (
	podGap            = 500 * time.Millisecond
	faultGap          = 2 * time.Second
	sampleGap         = 250 * time.Millisecond
	podsAtOnce        = 30
	infeasibleTimeout = 6 * time.Second
)

// A chaos is one run. Its methods, unlike the cluster's, may be called from any goroutine.
type chaos struct {
	cluster
	plan   plan
	listed cache.Store // every pod

	// booting is held, by node, while that node has no driver to read.
	booting map[string]*sync.Mutex
	// savedConfig keeps a spoilt config apart from the loss of the saved one. The daemon would rightly wait for a good one.
	savedConfig sync.Mutex

	mu         sync.Mutex
	histories  map[string]*podHistory // of the scene that is playing
	judged     []podHistory           // of the earlier ones
	sightings  map[string]sighting    // by pod
	launched   int                    // of the plan's pods
	briefs     int
	gangs      int
	periods    []faultPeriod
	budgets    []budget
	violations map[string]bool
	readings   int
}

// TestChaos plays rounds of scenes. After each scene, its pods must all end, and leave nothing.
func TestChaos(t *testing.T) {
	c := &chaos{
		cluster: connectAll(t), plan: plan(*chaosSeed), booting: map[string]*sync.Mutex{},
		histories: map[string]*podHistory{}, sightings: map[string]sighting{}, violations: map[string]bool{},
	}
	c.prepare()
	ctx, cancel := context.WithCancel(c.ctx)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer cancel()
	watchers.Go(c.follow(ctx))
	watchers.Go(func() { every(ctx, sampleGap, c.deleteFinished) })
	watchers.Go(func() { every(ctx, sampleGap, c.ownGangs) })
	// Only the last 200 records are kept. Those that cannot be read now are tried again.
	watchers.Go(func() { every(ctx, 5*time.Second, func() { _ = c.readDisruptions() }) })
	for node := range profiles {
		watchers.Go(func() { every(ctx, sampleGap, func() { c.audit(node) }) })
	}

	began := time.Now()
	for round := 0; !t.Failed(); round++ {
		c.playScripted(t, round)
		c.playFaults(round)
		c.playTeams(round)
		c.playElastic(t, round)
		if admitted := c.admitted(); admitted >= *chaosPods || admitted == 0 {
			break
		}
	}
	cancel()
	watchers.Wait()
	e := c.evidence()
	e.histories = append(e.histories, c.judged...)
	t.Logf("seed %d, %v; %d readings of the drivers showed %d pods\n%s", c.plan, time.Since(began).Round(time.Second), c.readings, len(c.sightings), report(e))
	started := slices.DeleteFunc(e.histories, func(l podHistory) bool { return l.started.IsZero() })
	c.want(2*len(c.sightings) > len(started), "the drivers showed too few of the %d pods that started", len(started))
}

// admitted counts the pods that a kubelet has taken so far.
func (c *chaos) admitted() int {
	return len(slices.DeleteFunc(append(c.selectPods(nil), c.judged...), func(l podHistory) bool { return !l.admitted() }))
}

func chosen(scene string) bool {
	return *chaosScenes == "all" || slices.Contains(strings.Split(*chaosScenes, ","), scene)
}

// prepare gives every node more GPUs, and the cluster what the scenes need, until the test ends.
func (c *chaos) prepare() {
	for name := range strings.SplitSeq(*chaosScenes, ",") {
		scripted := slices.ContainsFunc(scriptedScenes(), func(s scene) bool { return s.name == name })
		c.want(scripted || slices.Contains([]string{faultsScene, overlapScene, teamsScene, elasticScene, "all"}, name), "there is no scene %q", name)
	}
	for node := range profiles {
		c.booting[node] = new(sync.Mutex)
	}
	c.createPriorityClasses()
	c.t.Cleanup(func() {
		c.kubectl("delete poddisruptionbudgets --all")
		c.rebootAll(2, map[string]string{})
	})
	if chosen(rightsizingScene) {
		values := c.t.TempDir() + "/rightsizing.yaml"
		c.must(os.WriteFile(values, []byte(rightsizingValues), 0o600))
		c.upgrade("-f " + values)
	}
	if chosen(teamsScene) {
		c.upgrade(teamsFlags)
	}
	c.rebootAll(chaosGPUs, scriptedProfiles)
}

func (c *chaos) createPriorityClasses() {
	for name, value := range priorities {
		class := &scheduling.PriorityClass{ObjectMeta: meta.ObjectMeta{Name: name}, Value: value}
		if name == bystanderClass {
			class.PreemptionPolicy = new(core.PreemptNever)
		}
		_, err := c.SchedulingV1().PriorityClasses().Create(c.ctx, class, meta.CreateOptions{})
		if !apierrors.IsAlreadyExists(err) {
			c.must(err)
		}
	}
}

// rebootAll leaves every node empty, with no GPU in MIG mode, and with one of these profiles or else the default config.
func (c *chaos) rebootAll(gpus int, byNode map[string]string) {
	c.clear()
	c.configure("version: v1")
	c.must(c.setProfiles(byNode))
	var nodes sync.WaitGroup
	for node := range profiles {
		nodes.Go(func() { c.check(c.reboot(node, gpus)) })
	}
	nodes.Wait()
	// What the API server says of the old pods is out of date.
	c.kubectl("-n gpufrac delete pods --all")
	c.kubectl("-n gpufrac delete leases --all") // or the controller would wait for that of the one that the reboot killed
	c.kubectl("-n gpufrac rollout status daemonset/gpufrac")
	c.controller()
}

func (c *chaos) reboot(node string, gpus int) error {
	c.booting[node].Lock()
	defer c.booting[node].Unlock()
	return do(node, fmt.Sprint("reboot ", gpus))
}

// units returns how much of a resource the schedulers take a node to have.
func (c *chaos) units(node, resource string) int64 {
	object, err := c.CoreV1().Nodes().Get(c.ctx, node, meta.GetOptions{})
	if err != nil {
		return 0 // every caller asks again
	}
	amount := object.Status.Allocatable[core.ResourceName(v1.ResourcePrefix+resource)]
	return amount.Value()
}

// playFaults gives each node its own profile. Pods then flow while every kind of fault strikes once.
func (c *chaos) playFaults(round int) {
	if c.t.Failed() || !chosen(faultsScene) && !chosen(overlapScene) {
		return
	}
	c.must(c.setProfiles(firstProfiles()))
	before := c.awaitProfiles()
	if chosen(faultsScene) {
		c.flowAmong(c.plan.faults(round), podGap, faultGap)
		c.judge(before)
	}
	if chosen(overlapScene) && !c.t.Failed() {
		c.flowAmong(c.plan.overlappingFaults(round), podGap, faultGap)
		c.judge(before)
	}
}

func firstProfiles() map[string]string {
	first := map[string]string{}
	for node, profile := range profiles {
		first[node] = profile[0]
	}
	return first
}

// awaitProfiles waits until the nodes are idle under their own profiles, and returns what they then hold.
func (c *chaos) awaitProfiles() map[string]idleState {
	for node, resource := range map[string]string{"node1": "gpu-memory-gib", "node2": "gpu.mps", "node3": "mig-7g.80gb"} {
		c.await(func() error { return rig.Want(c.units(node, resource) > 0, "%s offers no %s", node, resource) })
	}
	c.must(c.setBudget(untouchableBudget, untouchableCount))
	return c.awaitIdle(nil)
}

func (c *chaos) flowAmong(lanes [][]fault, podGap, faultGap time.Duration) {
	var strikers, flow sync.WaitGroup
	ctx, cancel := context.WithCancel(c.ctx)
	flow.Go(func() { every(ctx, podGap, c.launchNext) })
	for _, lane := range lanes {
		strikers.Go(func() {
			for _, f := range lane {
				if strings.Contains(f.name, *chaosFaults) {
					time.Sleep(faultGap)
					c.strike(f)
				}
			}
		})
	}
	strikers.Wait()
	cancel()
	flow.Wait()
}

// judge waits for a scene's pods to end, and checks what became of them and what they left.
func (c *chaos) judge(before map[string]idleState) {
	c.drain()
	awaitAtMost(statusLag, func() bool { return c.selectPods(c.exists) == nil })
	c.check(rig.Await(c.readDisruptions))
	e := c.evidence()
	c.fail(podViolations(e.histories, e.periods)...)
	for _, f := range e.findings() {
		if !f.excused {
			c.fail(f.pod + " " + f.text)
		}
	}
	if c.t.Failed() {
		c.explain(e)
	} else {
		c.awaitIdle(before)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.judged = append(c.judged, e.histories...)
	clear(c.histories)
}

// explain logs the histories of the pods that the violations name, and saves the Events, which the clean-up deletes.
func (c *chaos) explain(e evidence) {
	c.mu.Lock()
	words := strings.FieldsFunc(strings.Join(slices.Collect(maps.Keys(c.violations)), " "), func(r rune) bool { return strings.ContainsRune(" ,:/", r) })
	c.mu.Unlock()
	for _, l := range e.histories {
		if slices.Contains(words, l.pod.Name) {
			c.t.Log(l.timeline())
		}
	}
	events, err := script("run kubectl get events --sort-by .lastTimestamp -o custom-columns=:.firstTimestamp,:.involvedObject.name,:.reason,:.message", nil)
	c.check(errors.Join(err, os.WriteFile(rig.Path("build/cluster/control/events.log"), []byte(events), 0o600)))
}

// readDisruptions adds to the histories why gpufrac says that it evicted each pod.
func (c *chaos) readDisruptions() error {
	records, err := c.CoreV1().ConfigMaps("default").Get(c.ctx, v1.DisruptionsConfigMap, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, l := range c.histories {
		var record v1.Disruption
		if json.Unmarshal([]byte(records.Data[name]), &record) == nil && record.UID == string(l.pod.UID) {
			l.statedReason = record.Message
		}
	}
	return nil
}

func (c *chaos) evidence() evidence {
	histories := c.selectPods(nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	return evidence{histories, slices.Clone(c.periods), slices.Clone(c.budgets)}
}

// setBudget makes or changes the disruption budget of the pods that have its name in budgetLabel.
func (c *chaos) setBudget(name string, minAvailable int) error {
	c.mu.Lock()
	c.budgets = append(c.budgets, budget{name, minAvailable, time.Now()})
	c.mu.Unlock()
	selector := applymeta.LabelSelector().WithMatchLabels(map[string]string{budgetLabel: name})
	spec := applypolicy.PodDisruptionBudgetSpec().WithSelector(selector).WithMinAvailable(intstr.FromInt(minAvailable))
	object := applypolicy.PodDisruptionBudget(name, "default").WithSpec(spec)
	_, err := c.PolicyV1().PodDisruptionBudgets("default").Apply(c.ctx, object, meta.ApplyOptions{FieldManager: "chaos"})
	return err
}

func every(ctx context.Context, gap time.Duration, act func()) {
	for ctx.Err() == nil {
		act()
		time.Sleep(gap)
	}
}

func (c *chaos) setProfiles(byNode map[string]string) error {
	patch, _ := json.Marshal(map[string]any{"data": byNode}) // strings cannot fail
	return rig.Await(func() error {
		_, err := c.CoreV1().ConfigMaps("gpufrac").Patch(c.ctx, "gpufrac", types.MergePatchType, patch, meta.PatchOptions{})
		return err
	})
}

func (c *chaos) strike(f fault) {
	var others sync.WaitGroup
	defer others.Wait()
	if f.during != nil {
		others.Go(func() {
			time.Sleep(time.Second)
			c.strike(*f.during)
		})
	}
	from := time.Now()
	if err := f.strike(c, f); err != nil {
		c.fail(fmt.Sprintf("%s %s: %v", f.name, f.node, err))
	}
	c.t.Logf("%s to %s: %s %s", from.Format(time.TimeOnly), time.Now().Format(time.TimeOnly), f.name, f.node)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.periods = append(c.periods, faultPeriod{f.name, f.node, from, time.Now()})
}

func (c *chaos) check(err error) {
	if err != nil {
		c.fail(err.Error())
	}
}

// fail marks the test as failed, and reports each violation once.
func (c *chaos) fail(violations ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, violation := range violations {
		if !c.violations[violation] {
			c.violations[violation] = true
			c.t.Errorf("%s: %s", time.Now().Format(time.TimeOnly), violation)
		}
	}
}
