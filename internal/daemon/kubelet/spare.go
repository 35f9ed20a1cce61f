package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"gpufrac/internal/base/atomicfile"
	"gpufrac/internal/daemon/input"
	"gpufrac/sharing"
	v1 "gpufrac/sharing/api/v1"
)

// quietPeriod is how long a node must have had no new and no pending pod before its spare units are lowered.
// The scheduler hears of fewer units some seconds late, and the kubelet fails a pod that it sends meanwhile.
const quietPeriod = 5 * time.Minute

// spareUnits is the high-water mark of each resource's spare units.
type spareUnits struct {
	units    map[string]int  // by resource. It is replaced, and never changed
	pods     map[string]bool // the UIDs of those that had claims, as of the last look
	lastBusy time.Time
}

// next raises the marks at once to what the node needs, and lowers them to that once it has been quiet for long enough.
func (u spareUnits) next(s *input.Snapshot, node sharing.Node) spareUnits {
	needed := node.SpareUnitsLeaving(s.GangUnits)
	if len(needed) == 0 && len(u.units) == 0 {
		return spareUnits{}
	}
	next := spareUnits{units: map[string]int{}, pods: make(map[string]bool, len(node.Demands)), lastBusy: u.lastBusy}
	for i := range node.Demands {
		next.pods[node.Demands[i].Pod.UID] = true
	}
	// The first look has nothing to compare with, so a daemon's start begins a new period.
	if u.pods == nil || u.busy(s, node) {
		next.lastBusy = s.Now
	}
	maps.Copy(next.units, needed)
	if s.Now.Sub(next.lastBusy) < quietPeriod {
		for resource, count := range u.units {
			next.units[resource] = max(next.units[resource], count)
		}
	}
	return next
}

// busy reports whether a pod is new, pending or on its way to the kubelet, or whether that cannot be known.
func (u spareUnits) busy(s *input.Snapshot, node sharing.Node) bool {
	bound := node.Ledger.ByPod()
	for i := range node.Demands {
		uid := node.Demands[i].Pod.UID
		if !u.pods[uid] || len(bound[uid]) < len(node.Demands[i].Claims) {
			return true
		}
	}
	for uid, pod := range s.Pods {
		if pod.Request.Containers != nil && !pod.Finished && s.Claims[uid] == nil && bound[uid] == nil {
			return true
		}
	}
	return s.ClaimsErr != nil
}

// LoadSpareUnits takes over those that the last daemon offered, from a directory that a reboot empties.
func (f *FrontEnd) LoadSpareUnits(runDir string) {
	f.spareFile = filepath.Join(runDir, "spare.json")
	var file v1.SpareFile
	data, err := os.ReadFile(f.spareFile)
	if err == nil {
		err = v1.Unmarshal(data, v1.SpareFileVersion, &file)
	}
	if err == nil {
		f.spare.units = file.Units
	} else if !errors.Is(err, fs.ErrNotExist) {
		f.events.Unreadable(fmt.Errorf("%s is not used, and the spare units are counted afresh: %w", f.spareFile, err))
	}
}

// KeepSpareUnits returns the spare units to offer, by resource, once they are stored for the next daemon.
func (f *FrontEnd) KeepSpareUnits(s *input.Snapshot, node sharing.Node) map[string]int {
	before := f.spare.units
	f.spare = f.spare.next(s, node)
	if maps.Equal(before, f.spare.units) {
		return f.spare.units
	}
	if err := saveSpareUnits(f.spareFile, f.spare.units); err != nil {
		f.events.Log.Error("cannot store the spare units, so a restart would count them afresh", "error", err)
	}
	return f.spare.units
}

func saveSpareUnits(path string, units map[string]int) error {
	if len(units) == 0 {
		return os.RemoveAll(path)
	}
	data, err := json.Marshal(v1.SpareFile{Version: v1.SpareFileVersion, Units: units})
	if err != nil {
		return err
	}
	return atomicfile.Replace(path, data, 0o600)
}
