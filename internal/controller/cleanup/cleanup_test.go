package cleanup

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	v1 "gpufrac/sharing/api/v1"
)

const nfdLabels = "nfd.node.kubernetes.io/feature-labels"

func markedNode() *core.Node {
	return &core.Node{
		ObjectMeta: meta.ObjectMeta{
			Name:   "node",
			Labels: map[string]string{"nvidia.com/gpu.count": "2", "nvidia.com/gpu.family": "turing", v1.LabelMPS: "true", v1.LabelInUse: "true", "team": "a"},
			Annotations: map[string]string{
				v1.AnnotationLabels: "gpufrac/mps,nvidia.com/gpu.count,nvidia.com/gpu.family,team", nfdLabels: "nvidia.com/gpu.family",
				v1.AnnotationScaleDownBlocked: "karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-disrupt": "true", v1.AnnotationGangUnits: `{"nvidia.com/gpu":2}`,
			},
		},
		Spec: core.NodeSpec{Taints: []core.Taint{{Key: v1.TaintNoEmptyGPU}, {Key: "nvidia.com/gpu"}, {Key: v1.TaintConsolidating}}},
	}
}

func daemon(namespace string, deleted *meta.Time) *core.Pod {
	labels := map[string]string{"app.kubernetes.io/name": "gpufrac", componentLabel: "daemon"}
	return &core.Pod{ObjectMeta: meta.ObjectMeta{Namespace: namespace, Name: "daemon", Labels: labels, DeletionTimestamp: deleted}, Spec: core.PodSpec{NodeName: "node"}}
}

func TestCleanup(t *testing.T) {
	cleaned := &core.Node{
		ObjectMeta: meta.ObjectMeta{
			Name: "node", Labels: map[string]string{"nvidia.com/gpu.family": "turing", "team": "a"}, Annotations: map[string]string{nfdLabels: "nvidia.com/gpu.family"},
		},
		Spec: core.NodeSpec{Taints: []core.Taint{{Key: "nvidia.com/gpu"}}},
	}
	own := []string{"gpufrac/configmaps", "gpufrac/pods", "gpufrac/leases", "gpufrac/leases"}
	for name, test := range map[string]struct {
		pod     *core.Pod
		node    *core.Node
		deleted []string
		failure string
	}{
		"a daemon that never ends": {daemon("gpufrac", new(meta.Now())), cleaned, append(slices.Clip(own), "tenant/configmaps"), "<nil>"},
		"another release":          {daemon("other", nil), markedNode(), own, "<nil>"},
		"still installed":          {daemon("gpufrac", nil), markedNode(), nil, "gpufrac/daemon still runs"},
	} {
		t.Run(name, func(t *testing.T) {
			history := &core.ConfigMap{ObjectMeta: meta.ObjectMeta{Namespace: "tenant", Name: v1.DisruptionsConfigMap}}
			api := fake.NewClientset(markedNode(), test.pod, history)
			if err := Run(t.Context(), api, "gpufrac", 0, slog.New(slog.DiscardHandler)); !strings.Contains(fmt.Sprint(err), test.failure) {
				t.Errorf("got %v, want %s", err, test.failure)
			}
			node, _ := api.CoreV1().Nodes().Get(t.Context(), "node", meta.GetOptions{})
			node.ManagedFields = nil
			node.TypeMeta = meta.TypeMeta{}
			if diff := cmp.Diff(test.node, node); diff != "" {
				t.Error(diff)
			}
			if diff := cmp.Diff(test.deleted, deletions(api.Actions())); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func deletions(actions []clienttesting.Action) (deleted []string) {
	for _, action := range actions {
		if strings.HasPrefix(action.GetVerb(), "delete") {
			deleted = append(deleted, action.GetNamespace()+"/"+action.GetResource().Resource)
		}
	}
	return deleted
}
