package node

import (
	"fmt"
	"reflect"
	"slices"

	"tags.cncf.io/container-device-interface/specs-go"

	"gpufrac/nvml"
	"gpufrac/plugin"
	"gpufrac/sharing"
)

// A store keeps the CDI directory in step with the ledger and the driver.
type store struct {
	specs  *plugin.Specs
	driver *nvml.Driver      // whose files the common spec names
	pods   map[string]stored // by UID
}

type stored struct {
	bindings sharing.Ledger
	driver   *nvml.Driver // whose device nodes the spec names
}

func newStore(specs *plugin.Specs, ledger sharing.Ledger) store {
	s := store{specs: specs, pods: map[string]stored{}}
	for _, b := range ledger {
		s.pods[b.Pod.UID] = stored{bindings: ledger.Of(b.Pod.UID)}
	}
	return s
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
	if old := s.pods[uid]; old.driver == w.Driver && reflect.DeepEqual(old.bindings, bindings) && s.specs.HasPod(uid) {
		return nil
	}
	err := s.specs.WritePod(bindings, func(b sharing.Binding) (edits specs.ContainerEdits, err error) {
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
		s.pods[uid] = stored{bindings, w.Driver}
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
	err := s.specs.RemovePod(uid)
	if err == nil {
		delete(s.pods, uid)
	}
	return err
}
