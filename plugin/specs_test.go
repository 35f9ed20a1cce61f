package plugin

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"tags.cncf.io/container-device-interface/specs-go"

	"gpufrac/sharing"
)

// stored is what testdata/v1 holds. That file is a released format: it must always read as this.
var stored = sharing.Ledger{{
	Pod: sharing.Pod{UID: "6b1c7c0e", Namespace: "ml", Name: "train"}, Container: "main", Resource: sharing.Fraction, Units: 25, Nonce: "nonce1",
	Grants: []sharing.Grant{{GPU: "GPU-a", Kind: sharing.Capped, Bytes: 21235761152, Share: 0.25}}, Reuses: []string{"init"},
}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestVersion1IsRead(t *testing.T) {
	s, err := OpenSpecs("testdata/v1")
	must(t, err)
	ledger, err := ReadSpecs(s.dir)
	if diff := cmp.Diff(stored, ledger); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestVersion1HoldsInstancesAndMPS(t *testing.T) {
	const text = `{"version":1,"grants":[{"gpu":"GPU-a","kind":"isolated","slots":[{"profile":"3g.40gb","start":4,"size":4,"uuid":"MIG-b"}]}],"mps":["GPU-a"],"user":7}`
	want := record{1, sharing.Binding{MPS: []string{"GPU-a"}, User: 7, Grants: []sharing.Grant{
		{GPU: "GPU-a", Kind: sharing.Isolated, Slots: []sharing.Slot{{Profile: "3g.40gb", Start: 4, Size: 4, UUID: "MIG-b"}}},
	}}}
	var got record
	must(t, json.Unmarshal([]byte(text), &got))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestASpecThatCannotBeReadIsNamedAndLeftAlone(t *testing.T) {
	sample, err := os.ReadFile("testdata/v1/gpufrac-pod-6b1c7c0e.json")
	must(t, err)
	for want, text := range map[string]string{
		"format version 2": strings.Replace(string(sample), `version\":1`, `version\":2`, 1),
		"failed to parse":  string(sample[:50]),
	} {
		s, err := OpenSpecs(t.TempDir())
		must(t, err)
		path := filepath.Join(s.dir, "gpufrac-pod-other.json")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		must(t, s.WritePod(stored, make([]specs.ContainerEdits, len(stored))))

		ledger, err := ReadSpecs(s.dir)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want %s", err, want)
		}
		if after, _ := os.ReadFile(path); string(after) != text || !cmp.Equal(ledger, stored) {
			t.Errorf("something was lost: %s, %+v", after, ledger)
		}
	}
}
