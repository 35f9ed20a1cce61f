package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"golang.org/x/sys/unix"
	core "k8s.io/api/core/v1"

	"gpufrac/e2e/rig"
	"gpufrac/internal/base/terminal"
)

const (
	containers  = 200
	scrapeEvery = 15 * time.Second
)

// underLoad measures the daemon alone, before and after its GPUs fill with busy containers.
func underLoad(length time.Duration) (err error) {
	c, stop, err := start("", "version: v1", "nvidia.com/gpu-fraction", 800)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	idleBinds, err := c.bind(300)
	if err != nil {
		return err
	}
	for i := range containers {
		pod := rig.Fraction(fmt.Sprint("busy-", i), 3, "gpuload --memory 1Gi --busy 100 --kernel 500ms")
		pod.Annotations = map[string]string{"gpufrac/placement": "spread"}
		if _, err := c.run(pod); err != nil {
			return err
		}
	}
	time.Sleep(5 * time.Second) // for the last Events and annotations

	began := time.Now()
	before := processorTime(c.pid)
	simulatedBefore, err := c.Driver.Cost()
	for time.Since(began) < length && err == nil {
		var scrape rig.Scrape
		scrape, err = c.Daemon.Scrape()
		if measured := len(scrape.Lines("container_utilization_ratio")); err == nil && measured != containers {
			err = fmt.Errorf("the daemon measures %d containers", measured)
		}
		time.Sleep(scrapeEvery)
	}
	total := processorTime(c.pid) - before
	window := time.Since(began)
	memory, unread := statusOf(c.pid)
	simulated, failure := c.Driver.Cost()
	if err := errors.Join(err, unread, failure); err != nil {
		return err
	}
	simulated -= simulatedBefore

	var scrapes times
	for range 200 {
		began := time.Now()
		if _, err := c.Daemon.Scrape(); err != nil {
			return err
		}
		scrapes = append(scrapes, time.Since(began))
		time.Sleep(20 * time.Millisecond)
	}
	busyBinds, err := c.bind(300)
	if err != nil {
		return err
	}
	percent := func(spent time.Duration) string {
		return fmt.Sprintf("%.2f%% of a core", 100*float64(spent)/float64(window))
	}
	return terminal.Table{
		{"GPUFRAC", "EMPTY", fmt.Sprint(containers, " BUSY CONTAINERS")},
		{"bind (PreStartContainer)", idleBinds.String(), busyBinds.String()},
		{"scrape, with gzip", "", scrapes.String()},
		{"processor, the daemon's own", "", percent(total - simulated)},
		{"processor, the simulated driver in it", "", percent(simulated)},
		{"resident memory", "", mebibytes(memory.VmRSS)},
		{"the part that is no file's", "", mebibytes(memory.RssAnon)},
	}.Write(os.Stdout)
}

func (c contender) run(manifest *core.Pod) (*rig.Pod, error) {
	pod := c.Run(manifest)
	return pod, rig.Await(func() error {
		return rig.Want(pod.Container("main") != nil, "%s does not start: %+v", pod.Name, pod.Object().Status)
	})
}

// bind times pods that come one after another. The first may wait for the interposer's trial, and is left out.
func (c contender) bind(count int) (all times, _ error) {
	for i := range count + 1 {
		pod, err := c.run(rig.Fraction(fmt.Sprint("brief-", i), 10, "true"))
		if err != nil {
			return nil, err
		}
		all = append(all, pod.PreStartTime())
		pod.Delete()
		time.Sleep(30 * time.Millisecond) // in which it is released
	}
	return all[1:], nil
}

// processorTime reads the process's own clock, which is finer than /proc's ticks.
func processorTime(pid int) time.Duration {
	const schedulerClock = 2
	var spent unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &spent); err != nil {
		log.Fatal(err)
	}
	return time.Duration(spent.Nano())
}
