//go:build cluster

package cluster

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gpufrac/e2e/rig"
)

// This file reads what the drivers, the daemons and the controller hold during a chaos run.

func (c *chaos) audit(node string) {
	c.booting[node].Lock()
	defer c.booting[node].Unlock()
	now := time.Now()
	gpus, err := driverOf(node).GPUs()
	c.check(err)
	users := usersOf(gpus)
	for _, violation := range slices.Concat(overcommitted(gpus, users), ruined(usersOf(checkpointed(gpus)))) {
		c.fail(node + ": " + violation)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readings++
	for _, user := range users {
		pod, _, _ := strings.Cut(user.name, "/")
		c.sightings[pod] = c.sightings[pod].adding(user, gpus, now)
	}
}

func (c *chaos) scrape(component, node string) (rig.Scrape, error) {
	pod, _, err := c.program(component, node)
	if err != nil {
		return "", err
	}
	text, err := c.get("http://" + pod.Status.PodIP + ":9400/metrics")
	return rig.Scrape(text), err
}

func (c *chaos) idleStateOf(place string) (r idleState, err error) {
	if place == "controller" {
		// The leader has more goroutines.
		r.scrape, err = c.scrape(place, "")
		return r, errors.Join(err, r.scrape.Within(1, 1, "controller_leader"))
	}
	for _, pattern := range []string{"/run/cdi/*", "/run/gpufrac/pods/*"} {
		files, _ := filepath.Glob(within(place, pattern))
		for _, file := range files {
			r.files = append(r.files, strings.TrimPrefix(file, within(place, ""))) // that prefix changes with a reboot
		}
	}
	r.gpus, err = driverOf(place).GPUs()
	if err != nil {
		return r, err
	}
	r.scrape, err = c.scrape("daemon", place)
	return r, err
}

// awaitIdle waits until no more is left than before, and returns that. The first time, it waits until all is well.
func (c *chaos) awaitIdle(before map[string]idleState) map[string]idleState {
	after := map[string]idleState{}
	for _, place := range strings.Fields(everywhere + " controller") {
		c.check(rig.Await(func() (err error) {
			after[place], err = c.idleStateOf(place)
			if err != nil {
				return err
			}
			was, known := before[place]
			if !known {
				was = after[place]
			}
			if violations := leaked(was, after[place]); violations != nil {
				return errors.New(place + ": " + strings.Join(violations, "; "))
			}
			return nil
		}))
		c.t.Logf("%s has %d goroutines", place, after[place].count("go_goroutines"))
	}
	return after
}
