package node

import (
	"errors"
	"fmt"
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
	bindings   sharing.Ledger
	driver     *nvml.Driver // whose device nodes the spec names
	interposer *interposer.Installation
}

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
func (s *store) save(w *world, bindings sharing.Ledger) error {
	bindings = slices.DeleteFunc(slices.Clone(bindings), func(b sharing.Binding) bool { return b.Nonce == "" })
	if len(bindings) == 0 || w.Driver == nil {
		return nil
	}
	if err := s.saveDriver(w); err != nil {
		return err
	}
	uid := bindings[0].Pod.UID
	if old := s.pods[uid]; old.driver == w.Driver && old.interposer == w.trial.installation && reflect.DeepEqual(old.bindings, bindings) && s.specs.HasPod(uid) {
		return nil
	}
	err := s.specs.WritePod(bindings, func(b sharing.Binding) (edits specs.ContainerEdits, err error) {
		libraries, err := s.libraries(w, b)
		if err != nil {
			return edits, err
		}
		edits.Mounts, edits.Hooks = slices.Clone(libraries.Mounts), slices.Clone(libraries.Hooks)
		for _, grant := range b.Grants {
			device := w.device(grant.GPU)
			if device == nil {
				return edits, fmt.Errorf("GPU %s is gone from this node", grant.GPU)
			}
			edits.DeviceNodes = append(edits.DeviceNodes, device.Edits.DeviceNodes...)
			edits.Mounts = append(edits.Mounts, device.Edits.Mounts...)
			edits.Hooks = append(edits.Hooks, device.Edits.Hooks...)
			edits.AdditionalGIDs = append(edits.AdditionalGIDs, device.Edits.AdditionalGIDs...)
		}
		return edits, nil
	})
	if err == nil {
		s.pods[uid] = stored{bindings, w.Driver, w.trial.installation}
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
