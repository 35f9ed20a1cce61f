//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpufrac/e2e/rig"
	v1 "gpufrac/sharing/api/v1"
)

// The scripted scenes bring about what a random flow of pods seldom would. They play side by side, with no fault.
// Node1 has the default config. The others are overbooked, so that kube-scheduler leaves the choice of victims to any build,
// and each keeps one GPU for rightsizing.

const (
	faultsScene      = "faults"
	overlapScene     = "overlap"
	rightsizingScene = "rightsizing"
	// sceneLabel marks the pods of the scripted scenes.
	sceneLabel = "scene"
	overbooked = "sharing: {fractions: {overbook: 2}}"
)

var scriptedProfiles = map[string]string{"node2": overbooked, "node3": overbooked}

type scene struct {
	name, node string
	play       func(*stage)
}

func scriptedScenes() []scene {
	return []scene{
		{"bursts", "node1", (*stage).bursts},
		{"resume", "node2", (*stage).resume},
		{"storm", "node3", (*stage).storm},
		{rightsizingScene, "node3", (*stage).rightsizing},
	}
}

// A stage is one playing of a scene. A failure of its cluster ends that scene alone.
type stage struct {
	cluster
	scene
	run   *chaos
	dice  dice
	round int
	cast  []string // the pods that it has made
}

func (c *chaos) playScripted(t *testing.T, round int) {
	scenes := slices.DeleteFunc(scriptedScenes(), func(s scene) bool { return !chosen(s.name) })
	if len(scenes) == 0 {
		return
	}
	if round > 0 && (c.launched > 0 || chosen(elasticScene)) {
		c.rebootAll(chaosGPUs, scriptedProfiles)
	}
	before := c.awaitIdle(nil)
	c.playScenes(t, round, scenes)
	// Until now, rightsizing's pods have kept their GPUs from the other scenes.
	c.must(c.AppsV1().Deployments("default").DeleteCollection(c.ctx, meta.DeleteOptions{}, meta.ListOptions{}))
	c.judge(before)
}

func (c *chaos) playScenes(t *testing.T, round int, scenes []scene) {
	var stages sync.WaitGroup
	for _, one := range scenes {
		stages.Go(func() {
			t.Run(one.name, func(t *testing.T) {
				s := &stage{cluster: c.cluster, scene: one, run: c, dice: c.plan.dice(4, round), round: round}
				s.t = t
				t.Cleanup(func() { s.remove(s.cast...) })
				one.play(s)
			})
		})
	}
	stages.Wait()
}

// launch creates a pod on the scene's node, and returns its name.
func (s *stage) launch(kind string, pod *core.Pod) string {
	pod.Name = fmt.Sprintf("%s%d-%s-%d", s.name, s.round, kind, len(s.cast))
	pod.Spec.NodeSelector = map[string]string{core.LabelHostname: s.node}
	meta.SetMetaDataLabel(&pod.ObjectMeta, sceneLabel, s.name)
	s.cast = append(s.cast, pod.Name)
	s.run.launch(withClaims(pod))
	return pod.Name
}

func (s *stage) launchUrgent(class string, percent int, options string) string {
	pod := rig.Fraction("", percent, fmt.Sprintf("gpuload --memory %dMi %s", 600*min(percent, 100), options))
	pod.Spec.PriorityClassName = class
	pod.Spec.SchedulerName = s.dice.scheduler()
	return s.launch("urgent", pod)
}

func pausablePod() *core.Pod {
	return withAnnotation("preempt", "pause", rig.Fraction("", 100, "gpuload --memory 64Mi --verify"))
}

// remove deletes pods, and waits until the kubelet has let go of them.
func (s *stage) remove(names ...string) {
	for _, name := range names {
		s.must(s.run.remove(name, meta.DeleteOptions{}))
	}
	s.awaitEach("gone", names, func(l podHistory) bool { return !s.run.exists(l) && !unfinished(l) })
}

func (s *stage) histories(names []string) []podHistory {
	return s.run.selectPods(func(l podHistory) bool { return slices.Contains(names, l.pod.Name) })
}

func (s *stage) awaitEach(what string, names []string, test func(podHistory) bool) {
	s.t.Helper()
	s.await(func() error {
		for _, l := range s.histories(names) {
			if !test(l) {
				return fmt.Errorf("%s is not %s: %s", l.pod.Name, what, l.statusText())
			}
		}
		return nil
	})
}

func holdsMemory(l podHistory) bool { return !l.started.IsZero() && !l.seen.first.IsZero() }

// survivors leaves out the pods that have been evicted, which the checks of the histories report.
func (s *stage) survivors(names []string) (left []string) {
	for _, l := range s.histories(names) {
		if !l.evicted {
			left = append(left, l.pod.Name)
		}
	}
	return left
}

// awaitAtMost is for what a faulty build may never do. The scene goes on, so that the checks can name the harm.
func awaitAtMost(limit time.Duration, done func() bool) {
	for end := time.Now().Add(limit); !done() && time.Now().Before(end); {
		time.Sleep(sampleGap / 2)
	}
}

func (s *stage) awaitUnits(want int64) {
	s.t.Helper()
	s.await(func() error {
		got := s.run.units(s.node, "gpu-fraction")
		return rig.Want(got == want, "%s offers %d units, want %d", s.node, got, want)
	})
}

// settle creates pods, and waits until each has been on its GPU for so long that nobody can have missed that.
func (s *stage) settle(pods ...*core.Pod) (names []string) {
	for _, pod := range pods {
		names = append(names, s.launch("tenant", pod))
	}
	s.awaitEach("running", names, func(l podHistory) bool { return holdsMemory(l) && time.Since(l.started) > 2*watchLag })
	return names
}

// awaitIntact waits until each pod that was paused has resumed, and has read its data back since.
func (s *stage) awaitIntact(names []string) {
	s.awaitEach("resumed", names, func(l podHistory) bool { return !l.paused() || l.evicted || !unfinished(l) })
	rounds := map[string]int{}
	for _, name := range s.survivors(names) {
		rounds[name] = strings.Count(s.prints(name, "holds"), "intact")
	}
	for name, before := range rounds {
		s.prints(name, fmt.Sprintf("intact, round %d", before+1))
	}
}

// wantVictims fails a scene that has tested nothing.
func (s *stage) wantVictims(names []string) {
	harmed := slices.ContainsFunc(s.histories(names), func(l podHistory) bool { return l.evicted || l.pauses != nil })
	s.want(harmed, "none of %v was paused or evicted", names)
}

// bursts fills a node with pausable pods. Urgent ones then come all at once, and later while those resume.
func (s *stage) bursts() {
	s.awaitUnits(100 * chaosGPUs)
	tenants := s.settle(pausablePod(), pausablePod(), pausablePod(), pausablePod())
	awaitAtMost(3*statusLag, func() bool { return s.run.units(s.node, "gpu-fraction") >= 200*chaosGPUs })

	var burst []string
	for _, percent := range oneOf(s.dice, []int{100, 100, 100, 100}, []int{200, 100, 50, 50}, []int{60, 60, 80, 100}, []int{100, 300}) {
		burst = append(burst, s.launchUrgent(urgentClass, percent, "--for 2s"))
	}
	s.awaitEach("over", burst, func(l podHistory) bool { return !unfinished(l) })
	s.remove(burst...)
	s.wantVictims(tenants)
	if len(s.survivors(tenants)) == len(tenants) {
		s.interruptResumes(tenants, 1)
	}
	s.awaitIntact(tenants)
}

// resume has pods paused again while they resume, time after time.
func (s *stage) resume() {
	s.awaitUnits(200 * chaosGPUs)
	tenants := s.settle(pausablePod(), pausablePod(), pausablePod())
	s.interruptResumes(tenants, 2)
	s.wantVictims(tenants)
	s.awaitIntact(tenants)
}

// interruptResumes has an urgent pod take the tenants' room. Each time, it then goes and another comes, while the driver holds up the restores.
func (s *stage) interruptResumes(tenants []string, times int) {
	stall := func(how string) {
		s.must(driverOf(s.node).Do("stall --gpu 0 " + how)) // the simulator holds up every GPU for one
	}
	defer stall("off")
	urgent := s.launchUrgent(urgentClass, 100*len(tenants), "")
	s.awaitEach("running", []string{urgent}, holdsMemory)
	for ; times > 0 && len(s.survivors(tenants)) == len(tenants); times-- {
		stall("")
		s.remove(urgent)
		s.await(func() error {
			ledger := must(s.CoreV1().ConfigMaps("gpufrac").Get(s.ctx, "gpufrac-ledger-"+s.node, meta.GetOptions{}))(s.t)
			return rig.Want(strings.Contains(ledger.Data["snapshot"], `"resuming"`), "no pod resumes on %s", s.node)
		})
		urgent = s.launchUrgent(urgentClass, 100*len(tenants), "")
		uid := string(s.pod(urgent).UID)
		asked := func(l podHistory) bool { return l.pod.Annotations[v1.AnnotationPauseFor] == uid }
		awaitAtMost(5*time.Second, func() bool { return slices.ContainsFunc(s.histories(tenants), asked) })
		time.Sleep(watchLag) // the daemon samples GPUs that have yet to get their processes back
		stall("off")
		s.awaitEach("running", []string{urgent}, holdsMemory)
	}
	s.remove(urgent)
}

// storm queues pods of several priorities behind a budget that lets nobody go. The budget then lets two go, as one more pod comes.
func (s *stage) storm() {
	s.awaitUnits(200 * chaosGPUs)
	name := fmt.Sprint("storm", s.round)
	s.must(s.run.setBudget(name, 3))
	plain := func() *core.Pod { return withBudget(name, rig.Fraction("", 100, "gpuload --memory 60Gi")) }
	tenants := s.settle(withBudget(name, pausablePod()), plain(), plain())
	if !chosen(rightsizingScene) {
		pod := rig.Fraction("", 90, "gpuload")
		pod.Spec.PriorityClassName = bystanderClass
		s.settle(pod)
	}

	classes := []string{"chaos-100", "chaos-200", "chaos-300", urgentClass}
	s.dice.Shuffle(len(classes), func(i, j int) { classes[i], classes[j] = classes[j], classes[i] })
	var storm []string // each takes a whole GPU, so that no pod of rightsizing's can settle beside it
	for _, class := range classes[1:] {
		pod := rig.Fraction("", 100, "gpuload --memory 40Gi --for 4s")
		pod.Spec.PriorityClassName = class
		storm = append(storm, s.launch("urgent", pod))
	}
	s.awaitEach("on its node", storm, func(l podHistory) bool { return !l.scheduled.IsZero() && time.Since(l.scheduled) > 3*watchLag })
	s.must(s.run.setBudget(name, 1))
	storm = append(storm, s.launchUrgent(classes[0], 100, "--for 4s"))
	s.awaitEach("over", storm, func(l podHistory) bool { return !unfinished(l) })
	s.wantVictims(tenants)
	s.awaitIntact(tenants[:1])
}

// rightsizing has a Prometheus that does not scrape node2, where one workload has its larger pod.
// Another workload is all on node3, and must be shrunk.
func (s *stage) rightsizing() {
	config := string(must(os.ReadFile(rig.Path("deployments/prometheus.yaml")))(s.t))
	s.startPrometheusWith(config + "      - {source_labels: [node], regex: node2, action: drop}\n")
	lopsided := s.deployFor("lopsided", 50, `if [ $NODE = node2 ]; then m=32Gi; else m=2Gi; fi; exec gpuload --memory $m`, "node2", "node3")
	s.await(func() error {
		return rig.Want(s.held(lopsided) > 32*gib, "the larger pod of %s does not run", lopsided)
	})
	roomy := s.deployFor("roomy", 40, "exec gpuload --memory 2Gi", "node3")

	var roomyShrunk time.Time
	s.await(func() error {
		time.Sleep(sampleGap)
		for _, name := range []string{lopsided, roomy} {
			limit := s.deploymentNamed(name).Spec.Template.Spec.Containers[0].Resources.Limits[v1.ResourceFraction]
			if violations := undersized(name, limit.Value(), s.held(name)); violations != nil {
				s.t.Fatal(violations[0])
			}
			if name == roomy && limit.Value() < 40 {
				setOnce(&roomyShrunk, time.Now())
			}
		}
		// By then the older workload has had a few more passes than it needs.
		return rig.Want(!roomyShrunk.IsZero() && time.Since(roomyShrunk) > 5*time.Second, "%s has not been shrunk", roomy)
	})
}

func (s *stage) held(workload string) int64 {
	s.run.mu.Lock()
	defer s.run.mu.Unlock()
	return s.run.sightings[workload].memory
}

// deployFor makes a Deployment for rightsizing, with one pod on each of these nodes, and returns its name.
func (s *stage) deployFor(kind string, percent int, script string, nodes ...string) string {
	name := fmt.Sprint(kind, s.round)
	pod := rig.Fraction(name, percent, "sh -c")
	pod.Labels = map[string]string{"sized": "automatically"}
	pod.Spec.PriorityClassName = bystanderClass
	main := &pod.Spec.Containers[0]
	main.Args = []string{script}
	main.Env = []core.EnvVar{
		{Name: "NODE", ValueFrom: &core.EnvVarSource{FieldRef: &core.ObjectFieldSelector{FieldPath: "spec.nodeName"}}},
		{Name: claimVariable, Value: name + "/main gpu-fraction 0 1"}, // its size changes, so it is promised nothing
	}
	onNodes := []core.NodeSelectorRequirement{{Key: core.LabelHostname, Operator: core.NodeSelectorOpIn, Values: nodes}}
	apart := core.PodAffinityTerm{TopologyKey: core.LabelHostname, LabelSelector: &meta.LabelSelector{MatchLabels: map[string]string{"app": name}}}
	pod.Spec.Affinity = &core.Affinity{
		NodeAffinity: &core.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &core.NodeSelector{NodeSelectorTerms: []core.NodeSelectorTerm{{MatchExpressions: onNodes}}},
		},
		PodAntiAffinity: &core.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []core.PodAffinityTerm{apart}},
	}
	object := deployment(pod, int32(len(nodes)))
	object.Spec.Strategy.Type = apps.RecreateDeploymentStrategyType
	must(s.AppsV1().Deployments("default").Create(s.ctx, object, meta.CreateOptions{}))(s.t)
	return name
}
