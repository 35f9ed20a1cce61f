package arbiter

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"gpufrac/e2e/rig"
	"gpufrac/internal/host/interposer"
	"gpufrac/internal/timeshare"
	"gpufrac/sharing"
)

const (
	firstGPU  = "GPU-00000000-0000-0000-0000-000000000001"
	secondGPU = "GPU-00000000-0000-0000-0000-000000000002"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func running(t *testing.T) (a *Arbiter, stop func()) {
	a, err := New()
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		a.Run(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return a, stop
}

func tenantOn(t *testing.T, gpus ...string) Tenant {
	var grants []sharing.Grant
	for _, gpu := range gpus {
		grants = append(grants, sharing.Grant{GPU: gpu, Bytes: 1 << 30})
	}
	files, err := interposer.OpenFiles(t.TempDir(), grants)
	must(t, err)
	t.Cleanup(func() { must(t, files.Close()) })
	return Tenant{Files: files, Terms: timeshare.Terms{Share: 0.5}}
}

func (a *Arbiter) watches() int {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return len(a.door.watched)
}

func TestATenantThatCannotBeSeatedLeavesTheOthersTheirSeats(t *testing.T) {
	a, _ := running(t)
	tenants := []Tenant{tenantOn(t, secondGPU), tenantOn(t, firstGPU)}
	must(t, rig.Await(func() error {
		uses, err := a.Seat(firstGPU, tenants)
		return rig.Want(err != nil && uses[0] == Use{} && uses[1].At > 0 && uses[1].Alone, "got %+v and %v", uses, err)
	}))
}

func TestAContainerIsHeardUntilItsLastSeatHasGone(t *testing.T) {
	a, stop := running(t)
	wide, narrow := tenantOn(t, firstGPU, secondGPU), tenantOn(t, firstGPU)
	seat := func(gpu string, tenants ...Tenant) func() {
		return func() {
			_, err := a.Seat(gpu, tenants)
			must(t, err)
		}
	}
	for _, step := range []struct {
		name    string
		do      func()
		watches int
	}{
		{"both are seated", seat(firstGPU, wide, narrow), 2},
		{"one gets a second seat", seat(secondGPU, wide), 2},
		{"it loses the first", seat(firstGPU, narrow), 2},
		{"its other GPU goes", func() { a.Keep(func(gpu string) bool { return gpu == firstGPU }) }, 1},
		{"the arbiter stops", stop, 0},
		{"a sync comes after that", seat(firstGPU, narrow), 0},
	} {
		step.do()
		if got := a.watches(); got != step.watches {
			t.Errorf("once %s, %d files are watched, and not %d", step.name, got, step.watches)
		}
	}
}

func TestAContainerThatKnocksWithoutEndIsMutedForOnePeriod(t *testing.T) {
	d, err := newDoor()
	must(t, err)
	defer d.shut()
	path := filepath.Join(t.TempDir(), "usage")
	must(t, os.WriteFile(path, []byte{0}, 0o600))
	k := d.open(path)
	start := time.Now()
	d.hear(nil, start)

	for knocks := range mostKnocks {
		if k.muted() {
			t.Fatalf("it is muted after %d knocks", knocks)
		}
		_, err := os.ReadFile(path)
		must(t, err)
		d.waitUntil(time.Now().Add(time.Minute))
		events, _ := d.wait()
		d.hear(events, start)
	}
	if !k.muted() {
		t.Error("it is still heard")
	}
	d.hear(nil, start.Add(knockPeriod))
	if k.muted() {
		t.Error("it is not heard in the next period")
	}
}
