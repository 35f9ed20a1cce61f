package resident

import (
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

// table is in the program's file, like a constant, but is written to.
var table = [1 << 16]byte{1}

func TestReleaseUnmapsTheProgramAndKeepsItsVariables(t *testing.T) {
	mapped := func() uint64 {
		self, err := procfs.Self()
		status, failure := self.NewStatus()
		if err != nil || failure != nil {
			t.Fatal(err, failure)
		}
		return status.RssFile
	}
	copy(table[:], strings.Repeat("x", len(table)))
	before := mapped()
	err := Release()
	if after := mapped(); err != nil || after >= before {
		t.Errorf("%d bytes of files were resident, and now %d: %v", before, after, err)
	}
	if kept := strings.Count(string(table[:]), "x"); kept != len(table) {
		t.Errorf("%d of %d bytes are as they were written", kept, len(table))
	}
}
