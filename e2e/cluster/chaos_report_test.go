//go:build cluster

package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// statusLag is how long a node's capacity can be out of date at the API server.
const statusLag = 10 * time.Second

// cause names the faults that were in force when the kubelet rejected a pod, or else just before.
func (l podHistory) cause(periods []faultPeriod) string {
	if now := inForce(periods, l.pod.Spec.NodeName, l.lastGood, l.ended); now != nil {
		return strings.Join(now, " + ")
	} else if before := inForce(periods, l.pod.Spec.NodeName, l.lastGood.Add(-statusLag), l.ended); before != nil {
		return "after " + strings.Join(before, " + ")
	}
	return "no fault"
}

func (l podHistory) outcome() string {
	switch {
	case l.rejected():
		return "rejected by the kubelet"
	case l.evicted:
		return "evicted"
	case l.role() != "":
		return l.role()
	case l.deleted:
		return "deleted as planned"
	case l.pod.Status.Phase != "Succeeded":
		return "failed"
	case l.pauses != nil:
		return "paused, and completed"
	}
	return "completed"
}

// variableParts are the parts of the kubelet's messages that differ from pod to pod.
var variableParts = regexp.MustCompile(`nvidia\.com/[\w.-]*\w|\d+`)

func report(e evidence) string {
	outcomes := map[string]int{}
	faults := map[string]int{}
	rejections := map[string]int{}
	marks := map[string]int{}
	waits := []time.Duration{0}
	for _, l := range e.histories {
		outcomes[l.outcome()]++
		for mark, has := range map[string]bool{
			"admitted by a kubelet": l.admitted(), "started": !l.started.IsZero(), "started in a gang": l.gang() != "" && !l.started.IsZero(),
			"gave way to a gang": l.gaveWay(), "paused": l.pauses != nil, "aged": l.aged, "protected": l.protections != nil,
		} {
			if has {
				marks[mark]++
			}
		}
		if l.rejected() {
			message := strings.NewReplacer("Pod was rejected: ", "", ", which is unexpected", "").Replace(l.pod.Status.Message)
			rejections[l.cause(e.periods)+": "+variableParts.ReplaceAllString(message, "_")]++
		}
		if !l.started.IsZero() {
			waits = append(waits, l.started.Sub(l.created).Round(100*time.Millisecond))
		}
	}
	for _, s := range e.periods {
		faults[s.name]++
	}
	excuses := map[string]int{}
	for _, f := range e.findings() {
		if f.excused {
			excuses[f.text]++
		}
	}
	slices.Sort(waits)
	_, ofThose, _ := strings.Cut(tally("", marks), "\n") // these overlap, so their sum means nothing
	return tally("pods", outcomes) + "of those\n" + ofThose + tally("faults", faults) + tally("rejections", rejections) + tally("excused disruptions", excuses) +
		fmt.Sprintf("from creation to start: median %v, longest %v\n", waits[len(waits)/2], slices.Max(waits))
}

// tally lists counts under their sum, the largest first.
func tally(title string, counts map[string]int) string {
	var lines strings.Builder
	sum := 0
	for _, key := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }) {
		sum += counts[key]
		fmt.Fprintf(&lines, "%6d  %s\n", counts[key], key)
	}
	return fmt.Sprintf("%d %s\n%s", sum, title, &lines)
}

func (l podHistory) timeline() string {
	text := fmt.Sprintf("%s, under %s on %s, GPUs %v:", l.pod.Name, l.pod.Spec.SchedulerName, l.node(), l.seen.gpus)
	steps := map[string]time.Time{
		"created": l.created, "scheduled": l.scheduled, "bound": l.bound, "started": l.started, "on its GPU": l.seen.first, "last there": l.seen.last,
		"asked to pause": l.pauseAsked, "evicted": l.evictedAt, "ended": l.ended,
	}
	for _, p := range l.pauses {
		steps["paused for "+p.preemptor], steps["resumed after "+p.preemptor] = p.from, p.to
	}
	for _, step := range slices.SortedFunc(maps.Keys(steps), func(a, b string) int { return steps[a].Compare(steps[b]) }) {
		if !steps[step].IsZero() {
			text += fmt.Sprintf(" %s %s,", step, steps[step].Format("15:04:05.0"))
		}
	}
	return text + " " + l.statedReason
}
