//go:build chart

// Package deployments tests what helm makes of the chart.
package deployments

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"

	"gpufrac/e2e/rig"
)

func helm(values string, flags ...string) (string, error) {
	cmd := exec.Command("helm", "template", "gpufrac", "chart", "--namespace", "gpufrac", "--values", "-")
	cmd.Args = append(cmd.Args, flags...)
	cmd.Stdin = strings.NewReader(values)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// render returns the objects of one type. A field that Kubernetes does not know fails the test.
func render[T runtime.Object](t *testing.T, values string) (objects []T) {
	t.Helper()
	output, err := helm(values)
	if err != nil {
		t.Fatal(err, output)
	}
	decoder := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	for _, document := range strings.Split("\n"+output, "\n---\n")[1:] {
		object, _, err := decoder.Decode([]byte(document+"\n"), nil, nil)
		if err != nil {
			t.Fatal(err, document)
		}
		if typed, ok := object.(T); ok {
			objects = append(objects, typed)
		}
	}
	return objects
}

func TestTheDaemonCanNeitherDeleteNorEvict(t *testing.T) {
	var got []string
	for _, rule := range slices.Concat(render[*rbac.ClusterRole](t, "")[1].Rules, render[*rbac.Role](t, "")[1].Rules) {
		got = append(got, strings.Join(slices.Concat(rule.Resources, rule.ResourceNames, rule.Verbs), " "))
	}
	want := []string{"nodes list watch patch", "pods list watch patch", "pods/status patch", "events create patch", "configmaps gpufrac list watch", "configmaps create patch"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheProgramReadsEveryVariableOfTheChart(t *testing.T) {
	const values = `{config: {name: mine, default: a}, nvidiaDevRoot: /x, cdi: {nvidiaHookPath: /y, featureFlags: z}, migStrategy: none,
		failOnInitError: false, deviceListStrategy: "envvar,cdi-cri", deviceIDStrategy: index, deviceDiscoveryStrategy: nvml,
		compatWithCPUManager: true, gdsEnabled: true, mofedEnabled: false, gdrcopyEnabled: true, gfd: {noTimestamp: true},
		metrics: {accountLabels: [team]}, gpuOperator: {enabled: true}, env: [{name: DP_DISABLE_HEALTHCHECKS, value: "48"}]}`
	if err := rig.Make("build"); err != nil {
		t.Fatal(err)
	}
	sets := render[*apps.DaemonSet](t, values)
	for i, pod := range []core.PodTemplateSpec{sets[0].Spec.Template, sets[1].Spec.Template, render[*apps.Deployment](t, "scheduler: {enabled: true}")[0].Spec.Template} {
		container := pod.Spec.Containers[0]
		program := append(container.Command, "gpufrac")[0] // or else the image's entry point
		help, _ := exec.Command(rig.Path("bin/"+program), append(container.Args, "--help")...).CombinedOutput()
		for _, variable := range container.Env {
			forOthers := strings.HasPrefix(variable.Name, "POD_") || variable.Name == "GOMEMLIMIT" // which Go's runtime reads
			if !forOthers && !regexp.MustCompile(`\$`+variable.Name+`[],]`).Match(help) {
				t.Errorf("%s %s does not read %s", program, container.Args, variable.Name)
			}
		}
		if i == 0 && !slices.Contains(container.Env, core.EnvVar{Name: "FAIL_ON_INIT_ERROR", Value: "false"}) {
			t.Errorf("false is lost from %v", container.Env)
		}
	}
}

func TestAnUrgentPriorityAloneTurnsAgeingOn(t *testing.T) {
	for values, want := range map[string]string{
		"controller: {ageAfter: 1h}":                                 "",
		"controller: {urgentPriority: 0, minRunTime: 0}":             "0 30m 0",
		"controller: {urgentPriority: 1000000000, minRunTime: null}": "1000000000 30m",
	} {
		var got []string
		for _, variable := range render[*apps.Deployment](t, values)[0].Spec.Template.Spec.Containers[0].Env {
			if slices.Contains([]string{"GPUFRAC_URGENT_PRIORITY", "GPUFRAC_AGE_AFTER", "GPUFRAC_MIN_RUN_TIME"}, variable.Name) {
				got = append(got, variable.Value)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q", values, got)
		}
	}
}

func TestEachValuesFileSuitsTheChart(t *testing.T) {
	for file, want := range map[string]string{
		"gpu-operator": "nvidia.com/gpu.present", "host-driver": "kubernetes.io/os", "k3s": "kubernetes.io/os", "one-node": "gpufrac/enabled",
	} {
		values, err := os.ReadFile("values/" + file + ".yaml")
		sets := render[*apps.DaemonSet](t, string(values))
		if err != nil || sets[0].Spec.Template.Spec.NodeSelector[want] == "" || sets[1].Spec.Template.Spec.NodeSelector[want] == "" {
			t.Errorf("%s: got %v, and no selector %s", file, err, want)
		}
	}
}

func TestProfilesReachTheConfigMapAsTheyWereWritten(t *testing.T) {
	got := render[*core.ConfigMap](t, `config: {map: {text: "# {{ kept }}\nversion: v1\n", tree: {sharing: {fractions: {}}}}}`)[0].Data
	if diff := cmp.Diff(map[string]string{"text": "# {{ kept }}\nversion: v1\n", "tree": "sharing:\n  fractions: {}\n"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		"{scheduler: {enabled: true}, controller: {enabled: false}}": "needs controller.enabled",
		"controller: {handBackAfter: 5}":                             "handBackAfter",
		"controller: {urgentPriority: high}":                         "urgentPriority",
		"imag: {}":                                                   "imag",
		"migStrategy: both":                                          "migStrategy",
		"kubeletRoot: relative":                                      "kubeletRoot",
		"config: {name: a, map: {b: c}}":                             "not both",
		"config: {default: a}":                                       "no such profile",
		"deviceListStrategy: envvar,hook":                            "deviceListStrategy",
	} {
		if output, err := helm(values); err == nil || !strings.Contains(output, want) {
			t.Errorf("%s: got %v, %.200s", values, err, output)
		}
	}
}

func TestThePlainManifestIsCurrent(t *testing.T) {
	want, err := helm("", "--no-hooks")
	namespace, missing := os.ReadFile("namespace.yaml")
	got, failure := os.ReadFile("gpufrac.yaml")
	if diff := cmp.Diff(string(namespace)+want, string(got)); errors.Join(err, missing, failure) != nil || diff != "" {
		t.Error("run make manifest:", err, missing, failure, diff)
	}
}

// With --reuse-values, Helm puts the old release's defaults in the place of the chart's.
func TestTheValuesOfVersion1AreEnough(t *testing.T) {
	chart := t.TempDir()
	old, err := os.ReadFile("testdata/v1/values.yaml")
	if err := errors.Join(err, os.CopyFS(chart, os.DirFS("chart")), os.WriteFile(chart+"/values.yaml", old, 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, set := range []string{"scheduler.enabled=true,metrics.podMonitor.enabled=true", "controller.extenderService=true"} {
		if output, err := exec.Command("helm", "template", "gpufrac", chart, "--set", set).CombinedOutput(); err != nil || !strings.Contains(string(output), "maxSurge: 1") {
			t.Errorf("%s: %v\n%.500s", set, err, output)
		}
	}
}
