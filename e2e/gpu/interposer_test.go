//go:build gpu

package gpu

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gpufrac/e2e/rig"
)

var (
	python     = flag.String("python", "python3", "the Python that has the frameworks")
	frameworks = flag.String("frameworks", "installed", `those to check, such as "torch jax"; by default those that import`)
)

// finish runs a pod to its end, and returns what it printed.
func (n node) finish(name string, percent int, command string, status int) string {
	n.t.Helper()
	s := n.run(name, percent, command)
	if s.Wait() != status {
		n.t.Errorf("%s exited with %d, want %d: %s", name, s.Wait(), status, s.Output())
	}
	return s.Output()
}

func TestTheInterposerRefusesAtTheCap(t *testing.T) {
	n := start(t, "")
	s := n.run("pod", 25, "gpuload --memory 1Gi")
	n.within(1, 1, "container_enforcement_info", "memory=interposer")
	scrape, _ := n.Daemon.Scrape()
	limit, err := scrape.Value("container_memory_limit_bytes")
	if err != nil || !strings.Contains(s.Output(), fmt.Sprintf("with %.1f GiB", limit/gib)) {
		t.Errorf("under a cap of %v (%v): %s", limit, err, s.Output())
	}
	n.finish("greedy", 25, fmt.Sprintf("gpuload --memory %.0fMi", limit/(1<<20)), 3)
}

func TestTenantsThatTakeAllTheyAreToldIsFreeAllLive(t *testing.T) {
	n := start(t, "")
	var tenants []*rig.Sandbox
	for i := range 4 {
		tenants = append(tenants, n.run(fmt.Sprint("quarter-", i), 25, "gpuload --memory free --busy 10 --for 10s"))
	}
	for _, s := range tenants {
		if s.Wait() != 0 {
			t.Errorf("exit status %d: %s", s.Wait(), s.Output())
		}
	}
}

// The kernels' rates show whether NVML's utilisation, which steers the shares, really is a share of time.
func TestTimeIsSplitThirtyToSeventy(t *testing.T) {
	n := start(t, "")
	tenants := []*rig.Sandbox{n.run("small", 30, "gpuload --busy 100 --for 60s"), n.run("large", 70, "gpuload --busy 100 --for 60s")}
	var rates [2]float64
	for i, s := range tenants {
		s.Wait()
		_, last, _ := strings.Cut(s.Output(), "ran ")
		if _, err := fmt.Sscan(last, &rates[i]); err != nil {
			t.Fatal(err, s.Output())
		}
	}
	share := 100 * rates[0] / (rates[0] + rates[1])
	if t.Logf("the smaller ran %.1f%% of the kernels, the time to settle included", share); share < 25 || share > 35 {
		t.Fail()
	}
}

func TestTheAddedCostIsReported(t *testing.T) {
	var launch, allocate [2]float64
	output := start(t, "").finish("pod", 50, "probe cost", 0)
	if _, err := fmt.Sscan(output, &launch[0], &launch[1], &allocate[0], &allocate[1]); err != nil {
		t.Fatal(err, output)
	}
	t.Logf("without and with the interposer: a launch takes %v ns, an allocation and its free %v ns", launch, allocate)
}

// Each script reaches the driver through the real CUDA runtime, and exits 0 if the cap behaves like a small GPU.
func TestFrameworksUnderACap(t *testing.T) {
	for _, c := range []struct{ framework, variables string }{
		{"torch", ""},
		{"torch", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"},
		{"torch", "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync"},
		{"jax", ""},
	} {
		if !strings.Contains(*frameworks, c.framework) && (*frameworks != "installed" || exec.Command(*python, "-c", "import "+c.framework).Run() != nil) {
			t.Logf("NOT CHECKED: %s %s", c.framework, c.variables)
			continue
		}
		t.Run(c.framework+" "+c.variables, func(t *testing.T) {
			n := start(t, "")
			n.within(1, 1, "gpu_healthy", "gpu=0")
			scrape, _ := n.Daemon.Scrape()
			total, _ := scrape.Value("gpu_memory_total_bytes", "gpu=0")
			script := filepath.Join(n.here, "capped_"+c.framework+".py")
			t.Log(n.finish("pod", 25, fmt.Sprintf("env %s %s %s %.0f", c.variables, *python, script, total/4), 0))
		})
	}
}
