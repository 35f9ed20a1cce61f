package gang

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	batch "k8s.io/api/batch/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"gpufrac/sharing/request"
)

// readTimeout keeps one slow answer from holding up every preemption.
const readTimeout = 3 * time.Second

// A spec is what a gang's Job or PodGroup, or else its members, say of it.
type spec struct {
	size    int // how many members must have room
	created time.Time
	job     *batch.Job // nil for another kind
	problem string     // why it is malformed
	unread  error
}

// readSpec asks the API server. A gang of another kind has no object of its own.
func readSpec(ctx context.Context, api kubernetes.Interface, id request.GangID) spec {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	switch id.Kind {
	case request.JobGang:
		job, err := api.BatchV1().Jobs(id.Namespace).Get(ctx, id.Name, meta.GetOptions{})
		if err == nil && string(job.UID) != id.UID {
			err = errors.New("another Job has taken its name")
		}
		if err != nil {
			return spec{unread: err}
		}
		return spec{size: jobSize(job), created: job.CreationTimestamp.Time, job: job}
	case request.VolcanoGang, request.KAIGang:
		var group struct {
			Metadata meta.ObjectMeta
			Spec     struct{ MinMember int }
		}
		at := id.Kind.PodGroups()
		// Name refuses a value that would lead to another path.
		data, err := api.Discovery().RESTClient().Get().AbsPath("/apis", at.Group, at.Version).Namespace(id.Namespace).Resource(at.Resource).Name(id.Name).DoRaw(ctx)
		if err == nil {
			err = json.Unmarshal(data, &group)
		}
		return spec{size: group.Spec.MinMember, created: group.Metadata.CreationTimestamp.Time, unread: err}
	}
	return spec{}
}

// jobSize returns how many pods the Job's controller runs at once, now.
func jobSize(job *batch.Job) int {
	size := 1
	if job.Spec.Parallelism != nil {
		size = int(*job.Spec.Parallelism)
	}
	switch {
	case job.Spec.Completions != nil:
		return min(size, int(*job.Spec.Completions-job.Status.Succeeded)-countIndexes(job.Status.FailedIndexes))
	case job.Status.Succeeded > 0: // it makes no more pods
		return 0
	}
	return size
}

// countIndexes counts a list such as 1,3-5.
func countIndexes(list *string) (count int) {
	if list == nil {
		return 0
	}
	for span := range strings.SplitSeq(*list, ",") {
		from, to, isSpan := strings.Cut(span, "-")
		if !isSpan {
			to = from
		}
		first, err := strconv.Atoi(from)
		last, failure := strconv.Atoi(to)
		if err == nil && failure == nil {
			count += last - first + 1
		}
	}
	return count
}

// with gives the gang its spec, together with what its members say. Those that have succeeded need no room again.
func (g *gang) with(read spec) {
	g.spec = read
	stated := g.members[0]
	for _, p := range g.members {
		switch said := p.Request.Gang; {
		case said.Problem != "":
			g.problem = said.Problem
			return
		case said.Size != stated.Request.Gang.Size:
			g.problem = fmt.Sprintf("the members of %s disagree on its size: %s says %d, and %s says %d; give them all the same",
				g.id, stated.Name, stated.Request.Gang.Size, p.Name, said.Size)
			return
		}
	}
	if g.job == nil {
		g.size = max(g.size, stated.Request.Gang.Size) - g.succeeded
	}
}
