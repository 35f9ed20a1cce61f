package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// Path returns the place of a file of the repository.
func Path(name string) string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "../..", name)
}

// Make brings targets of the Makefile up to date. Test binaries that run side by side take turns.
func Make(targets ...string) error {
	lock, err := os.Open(Path("Makefile"))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	cmd := exec.Command("make", targets...)
	cmd.Dir = Path(".")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("make %v: %w\n%s", targets, err, output)
	}
	return nil
}
