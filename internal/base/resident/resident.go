// Package resident lowers the memory that this process keeps.
package resident

import (
	"debug/elf"
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// Release returns the free heap to the kernel, and unmaps the program's code and constants. Most of those serve only its start
// or a busy node. They stay in the page cache, from which the kernel maps again the few that are used.
func Release() error {
	debug.FreeOSMemory()
	program, err := elf.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer program.Close()
	if program.Type != elf.ET_EXEC {
		return nil // it is not at the addresses that it names
	}
	page := uint64(unix.Getpagesize())
	for _, segment := range program.Progs {
		// A page at either end may be shared with a segment that has been written to.
		from, to := (segment.Vaddr+page-1)/page*page, (segment.Vaddr+segment.Filesz)/page*page
		if segment.Type != elf.PT_LOAD || segment.Flags&elf.PF_W != 0 || from >= to {
			continue
		}
		if _, _, errno := unix.Syscall(unix.SYS_MADVISE, uintptr(from), uintptr(to-from), unix.MADV_DONTNEED); errno != 0 {
			return fmt.Errorf("madvise: %w", errno)
		}
	}
	return nil
}
