package main

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

const idleFor = 30 * time.Second

// idleMemory leaves the plugins alone for twice that time, but for scrapes, and returns the most that each keeps in the second half.
func idleMemory(plugins []contender) (resident, anonymous []string, _ error) {
	time.Sleep(idleFor)
	most := make([]procfs.ProcStatus, len(plugins))
	for passed := time.Duration(0); passed <= idleFor; passed += time.Second {
		if passed%scrapeEvery == 0 {
			if _, err := plugins[0].Daemon.Scrape(); err != nil {
				return nil, nil, err
			}
		}
		for i, c := range plugins {
			status, err := statusOf(c.pid)
			if err != nil {
				return nil, nil, err
			}
			most[i].VmRSS = max(most[i].VmRSS, status.VmRSS)
			most[i].RssAnon = max(most[i].RssAnon, status.RssAnon)
		}
		time.Sleep(time.Second)
	}
	for _, status := range most {
		resident = append(resident, mebibytes(status.VmRSS))
		anonymous = append(anonymous, mebibytes(status.RssAnon))
	}
	return resident, anonymous, nil
}

func statusOf(pid int) (procfs.ProcStatus, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return process.NewStatus()
}

func mebibytes(bytes uint64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
