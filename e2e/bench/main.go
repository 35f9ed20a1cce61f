// Command bench measures the daemon on the kubelet stand-in and eight simulated H100s, beside another plugin if one is given.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"gpufrac/e2e/rig"
	"gpufrac/internal/base/terminal"
)

const gpus = "8xh100-80gb"

func main() {
	other := flag.String("other", "", "a plugin that takes NVIDIA's config file and variables")
	busyFor := flag.Duration("busy-for", 30*time.Second, "how long to measure with 200 busy containers")
	flag.Parse()
	if err := compare(context.Background(), *other); err != nil {
		log.Fatal(err)
	}
	fmt.Println()
	if err := underLoad(*busyFor); err != nil {
		log.Fatal(err)
	}
}

// times are the results of one measurement.
type times []time.Duration

func (t times) at(quantile float64) time.Duration {
	return slices.Sorted(slices.Values(t))[int(quantile*float64(len(t)-1))]
}

func (t times) String() string {
	return fmt.Sprintf("%.2f ms (p99 %.2f)", 1000*t.at(0.5).Seconds(), 1000*t.at(0.99).Seconds())
}

// A contender is one plugin on a node of its own.
type contender struct {
	*rig.Node
	pid      int
	resource string
}

// start waits until the plugin lists count of the resource.
func start(other, config, resource string, count int) (c contender, stop func() error, err error) {
	c.resource = resource
	// On a node the CDI and run directories are in memory.
	volatile, err := os.MkdirTemp("/dev/shm", "gpufrac")
	if err != nil {
		return c, nil, err
	}
	c.Node, err = rig.Start(rig.Options{Daemon: rig.Path("bin/gpufrac-node"), GPUs: gpus, Config: config, Stopped: other != "", Prepare: func(n *rig.Node) error {
		return errors.Join(os.Mkdir(volatile+"/cdi", 0o700), os.Symlink(volatile+"/cdi", n.CDIDir()), os.Symlink(volatile, n.Dir+"/run"))
	}})
	if err != nil {
		return c, nil, errors.Join(err, os.RemoveAll(volatile))
	}
	process := c.Daemon.Process
	stop = func() error { return errors.Join(c.Close(), os.RemoveAll(volatile)) }
	if other != "" {
		process, err = c.StartOther(other)
		if err != nil {
			return c, nil, errors.Join(err, stop())
		}
		closeNode := stop
		stop = func() error {
			process.End(syscall.SIGKILL)
			return closeNode()
		}
	}
	c.pid = process.PID
	err = rig.Await(func() error {
		return rig.Want(c.Kubelet.Allocatable()[resource] == count || !process.Running(), "it does not list %d of %s:\n%s", count, resource, process.Output())
	})
	if err != nil || !process.Running() {
		return c, nil, errors.Join(fmt.Errorf("the plugin did not come up:\n%s", process.Output()), stop())
	}
	return c, stop, nil
}

// compare has the plugins take turns, so that whatever else the machine does falls on both.
func compare(ctx context.Context, other string) (err error) {
	const whole, replicas = "nvidia.com/gpu", "version: v1\nsharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 100}]}}"
	type setup struct {
		other, config, resource string
		count                   int
	}
	setups := []setup{{"", "version: v1", whole, 8}, {"", "version: v1", "nvidia.com/gpu-fraction", 800}}
	table := terminal.Table{{"MEDIAN, ON AN IDLE NODE", "GPUFRAC"}}
	if other != "" {
		other, err = filepath.Abs(other)
		if err != nil {
			return err
		}
		setups = append(setups, setup{other, "version: v1", whole, 8}, setup{other, replicas, whole, 800})
		table[0] = append(table[0], "OTHER", "RATIO")
	}
	var wholes, parts []contender
	for _, s := range setups {
		c, stop, failure := start(s.other, s.config, s.resource, s.count)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, stop()) }()
		if s.count == 8 {
			wholes = append(wholes, c)
		} else {
			parts = append(parts, c)
		}
	}

	for _, m := range []struct {
		name    string
		on      []contender
		rounds  int
		measure func(c contender, round int) (time.Duration, error)
	}{
		{"admit a whole GPU", wholes, 1000, func(c contender, _ int) (time.Duration, error) { return c.Kubelet.TimeAdmission(ctx, c.resource, 1) }},
		{"admit 25 of 800", parts, 300, func(c contender, _ int) (time.Duration, error) { return c.Kubelet.TimeAdmission(ctx, c.resource, 25) }},
		{"list again after a kubelet restart", wholes, 50, func(c contender, round int) (time.Duration, error) {
			return c.Kubelet.TimeRestart(50*time.Millisecond + time.Duration(round)*370*time.Microsecond) // out of step with any polling
		}},
	} {
		results := make([]times, len(m.on))
		for round := range m.rounds {
			for i, c := range m.on {
				took, err := m.measure(c, round)
				if err != nil {
					return fmt.Errorf("%s: %w", m.name, err)
				}
				results[i] = append(results[i], took)
			}
		}
		row := []string{m.name, results[0].String()}
		if len(results) > 1 {
			row = append(row, results[1].String(), fmt.Sprintf("%.1f", float64(results[1].at(0.5))/float64(results[0].at(0.5))))
		}
		table.Add(row...)
	}
	resident, anonymous, err := idleMemory(parts)
	if err != nil {
		return err
	}
	table.Add(append([]string{"resident memory, at most"}, resident...)...)
	table.Add(append([]string{"the part that is no file's"}, anonymous...)...)
	return table.Write(os.Stdout)
}
