package main

import (
	"os/exec"
	"regexp"
	"slices"
	"testing"
)

// One import of a typed client brings every group back, and 14 MiB with them.
func TestItLinksNoAPIGroupButCore(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	got := regexp.MustCompile(`(?m)^k8s\.io/api/.*`).FindAllString(string(packages), -1)
	if !slices.Equal(got, []string{"k8s.io/api/core/v1"}) {
		t.Errorf("it links %v", got)
	}
}
