package interposer

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// This file mirrors lib/format.h, which describes the fields.

const (
	formatVersion = 1
	limitsMagic   = 0x6c667067
	maxGPUs       = 16
	maxSlots      = 256
	fullDuty      = 1 << 16
	noCap         = 1 << 56

	// Offsets in the usage file.
	slotsUsedAt = 0
	throttledAt = 8
	deniedAt    = 16 // of the first GPU
	accountSize = 6176
	usageSize   = deniedAt + maxGPUs*accountSize
)

type limits struct {
	magic, version, gpuCount uint32
	duty                     atomic.Uint32
	heartbeat                atomic.Int64
	gpus                     [maxGPUs]struct {
		uuid                      [16]byte
		cap, measured, measuredAt atomic.Int64
	}
}

// monotonic returns a time as CLOCK_MONOTONIC gives it, or very slightly earlier.
func monotonic(t time.Time) int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Linux always has this clock
	return now.Nano() - int64(time.Since(t))
}
