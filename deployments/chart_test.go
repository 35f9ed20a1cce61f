//go:build chart

// Package deployments tests what helm makes of the chart.
package deployments

import (
	"errors"
	"os"
	"os/exec"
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

func helm(values string) (string, error) {
	cmd := exec.Command("helm", "template", "gpufrac", "chart", "--namespace", "gpufrac", "--values", "-")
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
	for _, rule := range slices.Concat(render[*rbac.ClusterRole](t, "")[0].Rules, render[*rbac.Role](t, "")[0].Rules) {
		got = append(got, strings.Join(slices.Concat(rule.Resources, rule.ResourceNames, rule.Verbs), " "))
	}
	want := []string{"nodes list watch", "pods list watch patch", "events create patch", "configmaps gpufrac list watch"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheDaemonAcceptsEveryFlagOfTheChart(t *testing.T) {
	const values = `{config: {name: mine, default: a}, nvidiaDevRoot: /x, cdi: {nvidiaHookPath: /y}, migStrategy: none,
		failOnInitError: false, deviceListStrategy: "envvar,cdi-cri", deviceIDStrategy: index}`
	args := render[*apps.DaemonSet](t, values)[0].Spec.Template.Spec.Containers[0].Args
	if err := rig.Make("build"); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(rig.Path("bin/gpufrac"), args...)
	cmd.Env = []string{}
	output, _ := cmd.CombinedOutput()
	if !strings.Contains(string(output), "--config-map needs an API server") || !slices.Contains(args, "--fail-on-init-error=false") {
		t.Errorf("%v: %s", args, output)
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
		"imag: {}":                        "imag",
		"migStrategy: both":               "migStrategy",
		"kubeletRoot: relative":           "kubeletRoot",
		"config: {name: a, map: {b: c}}":  "not both",
		"config: {default: a}":            "no such profile",
		"deviceListStrategy: envvar,hook": "deviceListStrategy",
	} {
		if output, err := helm(values); err == nil || !strings.Contains(output, want) {
			t.Errorf("%s: got %v, %.200s", values, err, output)
		}
	}
}

func TestThePlainManifestIsCurrent(t *testing.T) {
	want, err := helm("")
	got, failure := os.ReadFile("gpufrac.yaml")
	if diff := cmp.Diff(want, string(got)); errors.Join(err, failure) != nil || diff != "" {
		t.Error("run make manifest:", err, failure, diff)
	}
}
