package rig

import (
	"fmt"
	"time"
)

// Await retries check until it passes. After two minutes it returns the last failure.
func Await(check func() error) error {
	for end := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(end) {
			return err
		}
	}
}

// Want returns the described error unless ok.
func Want(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
