package node

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"tags.cncf.io/container-device-interface/specs-go"

	"gpufrac/internal/interposer"
	"gpufrac/nvml"
	"gpufrac/plugin"
	"gpufrac/sharing"
)

// A store keeps the CDI specs and the interposer's files in step with the ledger and the driver.
type store struct {
	specs  *plugin.Specs
	driver *nvml.Driver      // whose files the common spec names
	pods   map[string]stored // by UID
	runDir string
	open   map[string]*interposer.Files // by directory
}

type stored struct {
	bindings sharing.Ledger
	edits    []specs.ContainerEdits
}

// A hitch keeps a spec from being written for now, and is no failure of the store.
type hitch struct {
	text      string
	oldServes bool // a container may start on the spec that it has
}

func (h hitch) Error() string { return h.text }

func newStore(specs *plugin.Specs, ledger sharing.Ledger, runDir string) (store, error) {
	s := store{specs: specs, pods: map[string]stored{}, runDir: runDir, open: map[string]*interposer.Files{}}
	for _, b := range ledger {
		s.pods[b.Pod.UID] = stored{bindings: ledger.Of(b.Pod.UID)}
	}
	err := os.MkdirAll(filepath.Join(runDir, "pods"), 0o700)
	pods, _ := os.ReadDir(filepath.Join(runDir, "pods"))
	for _, pod := range pods {
		if !specs.HasPod(pod.Name()) { // a crash came between its files and its spec
			err = errors.Join(err, s.removeFiles(pod.Name()))
		}
	}
	return s, err
}

// save makes sure that the specs which a pod needs are there and current.
// Bindings without a nonce need none: the kubelet's checkpoint is their record.
func (s *store) save(w *world, bindings sharing.Ledger, more func(*world, sharing.Binding) specs.ContainerEdits) error {
	next := stored{bindings: slices.DeleteFunc(slices.Clone(bindings), func(b sharing.Binding) bool { return b.Nonce == "" })}
	if len(next.bindings) == 0 || w.Driver == nil {
		return nil
	}
	if err := s.saveDriver(w); err != nil {
		return err
	}
	for _, b := range next.bindings {
		edits, err := s.libraries(w, b)
		for _, grant := range b.Grants {
			device, failure := deviceEdits(w, grant)
			edits, err = nvml.Join(edits, device), cmp.Or(failure, err)
		}
		if err != nil {
			return err
		}
		next.edits = append(next.edits, nvml.Join(edits, more(w, b)))
	}
	uid := bindings[0].Pod.UID
	if reflect.DeepEqual(s.pods[uid], next) && s.specs.HasPod(uid) {
		return nil
	}
	err := s.specs.WritePod(next.bindings, next.edits)
	if err == nil {
		s.pods[uid] = next
	}
	return err
}

func (s *store) saveDriver(w *world) error {
	if w.Driver == nil || s.driver == w.Driver && s.specs.HasDriver() {
		return nil
	}
	err := s.specs.WriteDriver(w.Driver.Edits)
	if err == nil {
		s.driver = w.Driver
	}
	return err
}

func (s *store) remove(uid string) error {
	if err := s.specs.RemovePod(uid); err != nil {
		return err
	}
	delete(s.pods, uid)
	return s.removeFiles(uid)
}
