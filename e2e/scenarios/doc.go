// Package scenarios tests the daemon as a whole, on the simulated driver and the stand-ins of package rig.
package scenarios
