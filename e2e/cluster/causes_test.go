//go:build cluster

package cluster

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	admission "k8s.io/api/admission/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpufrac/e2e/rig"
)

func TestTheRemediesOfWhyWork(t *testing.T) {
	tryRemedies(t, []cause{
		{"more than any node has", func(tr *trouble) {
			tr.askFor("nvidia.com/gpu-fraction", "1000")
			tr.start()
		}, []string{"can never fit", "the largest has 200"}, 1},
		{"a LimitRange's default", func(tr *trouble) {
			tr.limitRange(`"defaultRequest": {"cpu": "1000"}`)
			tr.start()
		}, []string{"from the default of the LimitRange defaults"}, 1},
		{"a rollout that its own pod holds up, seen by a tenant", func(tr *trouble) {
			tr.tenant = true
			tr.rollOut()
		}, []string{"deadlocked", "maxUnavailable: 25% (which comes to 0)", "You may not read the nodes"}, 1},
	})
}

func TestSlowTheRemediesOfWhyWorkForAPodWithoutRoom(t *testing.T) {
	tryRemedies(t, []cause{
		{"a full node", func(tr *trouble) {
			tr.urgent(&core.Pod{})
			tr.fill("node1", 80)
			tr.start()
		}, []string{"unscheduled", "The GPUs are taken", "`nvidia.com/gpu-fraction: 20`", "priorityClassName: test-urgent"}, 3},
		{"room on no one GPU", func(tr *trouble) {
			tr.urgent(&core.Pod{})
			tr.fill("node1", 60)
			tr.start()
		}, []string{"waiting", "`nvidia.com/gpu-fraction: 40`", "priorityClassName: test-urgent"}, 3},
		{"a default PriorityClass, and no class that would help", func(tr *trouble) {
			tr.apply(`{"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "test-default"}, "value": 5000, "globalDefault": true}`)
			tr.admits(func(pod *core.Pod, _ error) bool { return pod.Spec.PriorityClassName != "" })
			tr.fill("node1", 100)
			tr.start()
		}, []string{"the cluster gave it test-default"}, 1},
		{"a rollout that its own pod holds up", (*trouble).rollOut, []string{"deadlocked"}, 2},
		{"a rollout to larger pods", func(tr *trouble) {
			tr.kind = "deploy"
			tr.askFor("nvidia.com/gpu-fraction", "100")
			tr.start()
			tr.runs()
			tr.priorityless()
			tr.askFor("nvidia.com/gpu-fraction", "200")
			tr.restart()
		}, []string{"deadlocked", "Recreate"}, 2},
		{"a taint, a cordon and a selector at once", func(tr *trouble) {
			tr.change("taint node node1 pool=ml:NoSchedule", "taint node node1 pool-")
			tr.change("cordon node1", "uncordon node1")
			tr.edit().NodeSelector = map[string]string{"disk": "fast"}
			tr.start()
		}, []string{"were cordoned and had the untolerated taint {pool: ml} and lacked the label disk=fast"}, 1},
		{"a node affinity", func(tr *trouble) {
			zone := core.NodeSelectorRequirement{Key: "zone", Operator: core.NodeSelectorOpExists}
			required := &core.NodeSelector{NodeSelectorTerms: []core.NodeSelectorTerm{{MatchExpressions: []core.NodeSelectorRequirement{zone}}}}
			tr.edit().Affinity = &core.Affinity{NodeAffinity: &core.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
			tr.start()
		}, []string{"required node affinity"}, 1},
		{"another model", func(tr *trouble) {
			tr.spec.Annotations["gpufrac/model"] = "T4"
			tr.start()
		}, []string{"blocked", "T4"}, 1},
		{"too much memory", func(tr *trouble) {
			tr.askFor("memory", "100Ti")
			tr.start()
		}, []string{"can never fit", "of memory"}, 1},
		{"a RuntimeClass's overhead", func(tr *trouble) {
			tr.runtimeClass(`"handler": "runc", "overhead": {"podFixed": {"cpu": "1000"}}`)
		}, []string{"RuntimeClass sandboxed adds 1k of cpu"}, 1},
		{"a RuntimeClass's selector", func(tr *trouble) {
			tr.t.Cleanup(func() { tr.kubectl("label node node1 sandbox-") })
			tr.runtimeClass(`"handler": "runc", "scheduling": {"nodeSelector": {"sandbox": "yes"}}`)
		}, []string{"which its RuntimeClass sandboxed requires"}, 1},
		{"a webhook's sidecar", func(tr *trouble) {
			tr.mutate(`[{"op": "add", "path": "/spec/containers/-", "value": {"name": "proxy", "image": "localhost/gpufrac-demo:dev", "resources": {"requests": {"cpu": "1000"}}}}]`)
			tr.start()
		}, []string{"Container proxy, which asks for 1k of cpu, was added by a mutating webhook"}, 1},
		{"a webhook's selector", func(tr *trouble) {
			tr.t.Cleanup(func() { tr.kubectl("label node node1 team-") })
			tr.mutate(`[{"op": "add", "path": "/spec/nodeSelector", "value": {"team": "web"}}]`)
			tr.start()
		}, []string{"team=web, which the cluster's admission requires"}, 1},
		{"a host port", func(tr *trouble) {
			tr.edit().Containers[0].Ports = []core.ContainerPort{{ContainerPort: 8080, HostPort: 8080}}
			tr.edit().HostNetwork = true
			other := tr.spec.DeepCopy()
			other.ObjectMeta = meta.ObjectMeta{Name: "other"}
			tr.run(other)
			tr.start()
		}, []string{"free ports"}, 1},
		{"a claim that does not exist", (*trouble).withClaim, []string{`persistentvolumeclaim "data" not found`}, 1},
		{"a claim without a volume", func(tr *trouble) {
			const size = `"accessModes": ["ReadWriteOnce"], "storageClassName": ""`
			tr.apply(`{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": {` + size + `, "resources": {"requests": {"storage": "1Mi"}}}}`)
			tr.admin = func() {
				tr.apply(`{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": {` + size + `, "capacity": {"storage": "1Mi"}, "hostPath": {"path": "/run"}}}`)
			}
			tr.withClaim()
		}, []string{"The PersistentVolumeClaim data has no volume"}, 1},
		{"a scheduling gate", func(tr *trouble) {
			tr.edit().SchedulingGates = []core.PodSchedulingGate{{Name: "example.com/approval"}}
			tr.start()
		}, []string{"example.com/approval"}, 1},
		{"a scheduler that nobody runs", func(tr *trouble) {
			tr.edit().SchedulerName = "nobody"
			tr.start()
		}, []string{"the scheduler nobody has not looked at it"}, 1},
	})
}

func TestSlowTheRemediesOfWhyWorkForAResourceThatIsNotOffered(t *testing.T) {
	instead := func(limits ...string) func(*trouble) {
		return func(tr *trouble) {
			tr.drop("nvidia.com/gpu-fraction")
			for _, limit := range limits {
				name, amount, _ := strings.Cut(limit, ": ")
				tr.askFor("nvidia.com/"+name, amount)
			}
			tr.start()
		}
	}
	tryRemedies(t, []cause{
		{"HAMi's", instead("gpu: 1", "gpumem: 2048"), []string{"no node offers nvidia.com/gpumem"}, 2},
		{"KAI's annotation", func(tr *trouble) {
			tr.spec.Annotations["gpu-fraction"] = "0.5"
			tr.tenant = true
			instead()(tr)
		}, []string{"gives no GPU", "`nvidia.com/gpu-fraction: 50`"}, 1},
		{"GiB", func(tr *trouble) {
			tr.allocatable("gpu-memory-gib", 0) // an earlier remedy has offered it, and the kubelet takes some seconds to withdraw it
			instead("gpu-memory-gib: 6")(tr)
		}, []string{"No node offers nvidia.com/gpu-memory-gib", "sharing.fractions.offer: [fraction, gib, whole]"}, 2},
		{"a misspelling", instead("gpu-fractoin: 20"), []string{"No node offers nvidia.com/gpu-fractoin"}, 1},
		{"no daemon", func(tr *trouble) {
			const patch = `-n gpufrac patch daemonset gpufrac -p {"spec":{"updateStrategy":{"type":%q},"template":{"spec":{"affinity":%s}}}}`
			const notNode1 = `{"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[{"matchExpressions":` +
				`[{"key":"kubernetes.io/hostname","operator":"NotIn","values":["node1"]}]}]}}}`
			tr.admin = func() {
				tr.kubectl(fmt.Sprintf(patch, "RollingUpdate", "null"))
				tr.kubectl("-n gpufrac rollout status daemonset/gpufrac")
			}
			tr.t.Cleanup(tr.admin)
			tr.kubectl(fmt.Sprintf(patch, "OnDelete", notNode1)) // a new daemon could not come to the other nodes, which are tainted
			tr.allocatable("gpu-fraction", 0)
			tr.start()
		}, []string{"daemon"}, 1},
	})
}

func TestSlowTheRemediesOfWhyWorkForAWorkloadThatIsRefused(t *testing.T) {
	tryRemedies(t, []cause{
		{"a quota", func(tr *trouble) {
			tr.tenant = true
			tr.kind = "job"
			tr.run(rig.Fraction("other", 70, "gpuload"))
			tr.quota("requests.nvidia.com/gpu-fraction=100")
			tr.start()
		}, []string{"refused", "exceeded quota", "`nvidia.com/gpu-fraction: 30`", "`requests.nvidia.com/gpu-fraction: 130`"}, 3},
		{"a quota that its own old pod holds", func(tr *trouble) {
			tr.kind = "deploy"
			tr.start()
			tr.runs()
			tr.quota("requests.nvidia.com/gpu-fraction=100")
			tr.spec.Annotations["revision"] = "2"
			tr.restart()
		}, []string{"deadlocked", "hold the quota"}, 2},
		{"a quota of what it does not state", func(tr *trouble) {
			tr.kind = "job"
			tr.quota("limits.cpu=1")
			tr.start()
		}, []string{"must specify limits.cpu"}, 1},
		{"a LimitRange's maximum", func(tr *trouble) {
			tr.kind = "deploy"
			tr.limitRange(`"max": {"nvidia.com/gpu-fraction": "50"}`)
			tr.start()
		}, []string{"LimitRange"}, 1},
		{"Pod Security", func(tr *trouble) {
			tr.kind = "deploy"
			tr.change("label namespace default pod-security.kubernetes.io/enforce=restricted", "label namespace default pod-security.kubernetes.io/enforce-")
			tr.admits(func(_ *core.Pod, err error) bool { return err != nil })
			tr.start()
		}, []string{"Pod Security level restricted"}, 1},
		{"an admission policy", func(tr *trouble) {
			const head = `{"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "test-owner"}, `
			tr.apply(head + `"kind": "ValidatingAdmissionPolicy", "spec": {"matchConstraints": {` + onlySubject + `, "resourceRules": ` + newPods + `},
				"validations": [{"expression": "'owner' in object.metadata.labels", "message": "name an owner"}]}}`)
			tr.apply(head + `"kind": "ValidatingAdmissionPolicyBinding", "spec": {"policyName": "test-owner", "validationActions": ["Deny"]}}`)
			tr.admits(func(_ *core.Pod, err error) bool { return err != nil })
			tr.admin = func() { tr.kubectl("delete validatingadmissionpolicybinding test-owner") }
			tr.kind = "deploy"
			tr.start()
		}, []string{"name an owner", "ValidatingAdmissionPolicyBinding test-owner"}, 1},
		{"a service account that does not exist", func(tr *trouble) {
			tr.kind = "deploy"
			tr.edit().ServiceAccountName = "trainer"
			tr.start()
		}, []string{"refused"}, 1},
	})
}

func TestSlowTheRemediesOfWhyWorkForAPodOnItsNode(t *testing.T) {
	tryRemedies(t, []cause{
		{"an image that is not there", func(tr *trouble) {
			tr.edit().Containers[0].Image = "localhost/absent:dev"
			tr.edit().Containers[0].ImagePullPolicy = core.PullNever
			tr.start()
		}, []string{"ErrImageNeverPull"}, 1},
		{"a ConfigMap that does not exist", func(tr *trouble) {
			source := &core.ConfigMapVolumeSource{LocalObjectReference: core.LocalObjectReference{Name: "settings"}}
			tr.mount(core.VolumeSource{ConfigMap: source})
		}, []string{`configmap "settings" not found`}, 1},
		{"a runtime that the node lacks", func(tr *trouble) { tr.runtimeClass(`"handler": "nvidia"`) }, []string{"no runtime for"}, 1},
		{"a command that is not there", func(tr *trouble) {
			tr.edit().Containers[0].Command = []string{"absent"}
			tr.start()
		}, []string{"could not start it"}, 1},
		{"the kubelet's admission", func(tr *trouble) {
			tr.fill("node1", 80)
			tr.edit().NodeName = "node1"
			tr.start()
		}, []string{"rejected", "It sets nodeName"}, 1},
		{"a LimitRange's memory limit", func(tr *trouble) {
			tr.limitRange(`"default": {"memory": "32Mi"}`)
			tr.edit().Containers[0].Command = []string{"sh", "-c", "dd if=/dev/zero of=/dev/null bs=100M count=1 && exec gpuload"}
			tr.start()
		}, []string{"not the GPU's", "A LimitRange"}, 1},
		{"a kill at the cap", func(tr *trouble) {
			tr.askFor("nvidia.com/gpu-fraction", "10")
			tr.edit().Containers[0].Command = strings.Fields("gpuload --uncapped --memory 20Gi")
			tr.start()
			tr.cured = func() error {
				gpus := tr.gpus()
				return tr.within(max(20<<30, float64(gpus[0].Used+gpus[1].Used)), math.MaxFloat64, "container_memory_limit_bytes")
			}
		}, []string{"killed", "`nvidia.com/gpu-fraction: 26`"}, 1},
		{"strict pacing", func(tr *trouble) {
			tr.configure("version: v1\nsharing: {fractions: {compute: strict}}")
			tr.askFor("nvidia.com/gpu-fraction", "20")
			tr.edit().Containers[0].Command = strings.Fields("gpuload --busy 100")
			tr.start()
			tr.await(func() error { return tr.within(0.05, 0.3, "container_utilization_ratio") })
			tr.cured = func() error { return tr.within(0.6, 1, "container_utilization_ratio") }
		}, []string{"at most 20% of its GPU's time"}, 2},
		{"a pause", func(tr *trouble) {
			tr.start()
			tr.runs()
			tr.kubectl("gpufrac pause subject")
			tr.cured = func() error { return tr.within(0, 0, "container_paused") }
		}, []string{"paused"}, 1},
	})
}

const (
	onlySubject = `"objectSelector": {"matchLabels": {"app": "subject"}}`
	newPods     = `[{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]`
)

// rollOut starts a rollout whose new pod has room in its node's total, and on no one GPU.
func (tr *trouble) rollOut() {
	tr.kind = "deploy"
	tr.priorityless()
	tr.run(rig.Fraction("other", 60, "gpuload"))
	tr.start()
	tr.runs()
	tr.spec.Annotations["revision"] = "2"
	tr.restart()
}

// priorityless removes the class that other tests leave behind, which why would offer.
func (tr *trouble) priorityless() { tr.kubectl("delete priorityclass test-urgent --ignore-not-found") }

// admits waits until admission treats the subject's pod in some way, since it learns of a new rule a little late.
func (tr *trouble) admits(as func(*core.Pod, error) bool) {
	tr.t.Helper()
	tr.await(func() error {
		pod := tr.spec.DeepCopy()
		pod.Name = "probe"
		pod, err := tr.CoreV1().Pods("default").Create(tr.ctx, pod, meta.CreateOptions{DryRun: []string{meta.DryRunAll}})
		return rig.Want(as(pod, err), "admission does not follow the new rule: %v", err)
	})
}

func (tr *trouble) limitRange(limits string) {
	tr.apply(`{"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": {"limits": [{"type": "Container", ` + limits + `}]}}`)
	tr.admits(func(pod *core.Pod, err error) bool {
		return err != nil || pod.Annotations["kubernetes.io/limit-ranger"] != ""
	})
}

func (tr *trouble) quota(hard string) {
	tr.change("create quota team --hard "+hard, "delete quota team")
	tr.admits(func(_ *core.Pod, err error) bool {
		return err != nil && !strings.Contains(err.Error(), "status unknown")
	})
}

func (tr *trouble) runtimeClass(fields string) {
	tr.apply(`{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandboxed"}, ` + fields + `}`)
	tr.edit().RuntimeClassName = new("sandboxed")
	tr.start()
}

func (tr *trouble) mount(source core.VolumeSource) {
	tr.edit().Volumes = []core.Volume{{Name: "data", VolumeSource: source}}
	tr.edit().Containers[0].VolumeMounts = []core.VolumeMount{{Name: "data", MountPath: "/data"}}
	tr.start()
}

func (tr *trouble) withClaim() {
	tr.edit().Volumes = []core.Volume{{Name: "data", VolumeSource: core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	tr.start()
}

func (tr *trouble) within(least, most float64, metric string) error {
	text, err := tr.get("http://" + tr.daemon().Status.PodIP + ":9400/metrics")
	return errors.Join(err, rig.Scrape(text).Within(least, most, metric, "pod=subject"))
}

// mutate serves a webhook that gives the subject's pod a JSON patch, until the admin removes it.
func (tr *trouble) mutate(patch string) {
	server := &httptest.Server{Listener: must(listenBesideAPIServer())(tr.t), Config: &http.Server{}}
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admission.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admission.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, PatchType: new(admission.PatchTypeJSONPatch), Patch: []byte(patch),
		}
		_ = json.NewEncoder(w).Encode(review) // the API server reports an answer that is cut short
	})
	server.StartTLS()
	tr.t.Cleanup(server.Close)
	authority := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	tr.apply(fmt.Sprintf(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "test-mesh"},
		"webhooks": [{"name": "mesh.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", %s, "rules": %s,
		"clientConfig": {"url": %q, "caBundle": %q}}]}`, onlySubject, newPods, server.URL, authority))
	patched := func(pod *core.Pod, _ error) bool { return len(pod.Spec.Containers) > 1 || pod.Spec.NodeSelector != nil }
	tr.admits(patched)
	tr.admin = func() {
		tr.kubectl("delete mutatingwebhookconfiguration test-mesh")
		tr.admits(func(pod *core.Pod, err error) bool { return err == nil && !patched(pod, nil) })
		tr.edited = true
	}
}

// listenBesideAPIServer listens on the loopback address of the control plane's own network namespace.
func listenBesideAPIServer() (net.Listener, error) {
	holder, err := os.ReadFile(rig.Path("build/cluster/control/pid"))
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	outside, err1 := os.Open("/proc/thread-self/ns/net")
	inside, err2 := os.Open("/proc/" + strings.TrimSpace(string(holder)) + "/ns/net")
	defer outside.Close()
	defer inside.Close()
	if err := errors.Join(err1, err2, unix.Setns(int(inside.Fd()), unix.CLONE_NEWNET)); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	return listener, errors.Join(err, unix.Setns(int(outside.Fd()), unix.CLONE_NEWNET))
}
