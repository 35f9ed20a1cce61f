package main

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gpufrac/sharing/packing"
)

const (
	podHeader = "cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
	twoNodes  = "sn,cpu_milli,memory_mib,gpu,model\na,64000,65536,1,T4\nb,64000,65536,3,A10\n"
	onePod    = podHeader + "1000,1024,1,500,\n"
)

func runOn(t *testing.T, nodes, pods string) (string, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{"nodes.csv": nodes, "pods.csv": pods} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var out strings.Builder
	err := run(&out, filepath.Join(dir, "nodes.csv"), filepath.Join(dir, "pods.csv"))
	return out.String(), err
}

func TestLastLine(t *testing.T) {
	for _, c := range []struct{ name, pods, want string }{
		{"halves fill every GPU", onePod, "100.0"},
		{"a gap stays on every GPU", podHeader + "1000,1024,1,700,\n", "70.0"},
		{"CPU runs out", podHeader + "64000,1024,1,1000,\n", "50.0"},
		{"memory runs out", podHeader + "1000,65536,1,500,\n", "25.0"},
		{"a pod's GPUs are distinct", podHeader + "1000,1024,2,1000,\n", "50.0"},
		{"one model", podHeader + "1000,1024,1,500,T4\n", "25.0"},
		{"several models", podHeader + "1000,1024,1,500,V100|A10\n", "75.0"},
		{"no gpu_spec", "cpu_milli,memory_mib,num_gpu,gpu_milli\n1000,1024,1,500\n", "100.0"},
		{
			"BOM, CRLF, quotes and another order",
			"\ufeff\"gpu_milli\",name,gpu_spec,num_gpu,memory_mib,cpu_milli\r\n\"700\",\"a, b\",\"A10|H100\",1,1024,1000\r\n",
			"52.5",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			out, err := runOn(t, twoNodes, c.pods)
			if err != nil || !strings.HasSuffix(out, "\n"+c.want+"\n") {
				t.Errorf("got error %v and\n%swant the last line %s", err, out, c.want)
			}
		})
	}
}

func TestBadInput(t *testing.T) {
	for _, c := range []struct{ nodes, pods, want string }{
		{twoNodes, "", "pods.csv:1: the file is empty"},
		{twoNodes, "cpu_milli,memory_mib,num_gpu\n", "pods.csv:1: column gpu_milli: missing from the header"},
		{twoNodes, "num_gpu," + podHeader, "pods.csv:1: column num_gpu: appears twice"},
		{twoNodes, onePod + "\n1000,lots,1,500,\n", `pods.csv:4: column memory_mib: "lots" is not a whole number`},
		{twoNodes, onePod + "1000,1024,1,1001,\n", `pods.csv:3: column gpu_milli: "1001" is not a whole number from 0 to 1000`},
		{twoNodes, onePod + "1000,1024,1,0,\n", "pods.csv:3: column gpu_milli: is 0"},
		{twoNodes, onePod + "1000,1024\n", "pods.csv:3: column num_gpu: missing"},
		{twoNodes, onePod + "1000,1024,1,500,,x\n", "pods.csv:3: column 6: not in the header"},
		{twoNodes, onePod + "1000,10\"24,1,500,\n", `pods.csv:3:8: bare "`},
		{twoNodes, podHeader + "1000,1024,0,0,\n", "pods.csv: column num_gpu: no pod asks for a GPU"},
		{twoNodes + "c,-1,1,1,T4\n", onePod, `nodes.csv:4: column cpu_milli: "-1"`},
		{"cpu_milli,memory_mib,gpu\n1,1,0\n", onePod, "nodes.csv: column gpu: no node has a GPU"},
		{"cpu_milli,memory_mib,gpu\n1,1,1\n", podHeader + "1,1,1,1,T4\n", "nodes.csv:1: column model: missing"},
	} {
		if out, err := runOn(t, c.nodes, c.pods); err == nil || !strings.Contains(err.Error(), c.want) || out != "" {
			t.Errorf("got error %v and output %q; want only an error with %q", err, out, c.want)
		}
	}
}

func gpuJob(gpus, share int) job { return job{Pod: packing.Pod{GPUs: gpus, Share: share}} }

func demand(jobs []job) (total int) {
	for _, j := range jobs {
		total += j.demand()
	}
	return total
}

func TestWorkloadAsksForTheLoad(t *testing.T) {
	list := slices.Repeat([]job{gpuJob(0, 0), gpuJob(1, 300), gpuJob(1, 1000)}, 20)
	for _, room := range []int{4000, 400000} {
		got, want := demand(workload(list, room, rand.New(rand.NewPCG(1, 2)))), room*loadPercent/100
		if got < want || got >= want+packing.Whole {
			t.Errorf("pods ask for %d of %d, want %d and less than one pod more", got, room, want)
		}
	}
}

func TestReweightingFavoursItsPods(t *testing.T) {
	list := append(slices.Repeat([]job{gpuJob(1, 200), gpuJob(1, 900)}, 50), gpuJob(2, 1000))
	for _, m := range reweighted {
		all := m.weigh(list)
		others := slices.DeleteFunc(slices.Clone(all), m.favours)
		if len(all) == len(list) || 2*demand(others) > demand(all) {
			t.Errorf("%s: other pods ask for %d of %d, want at most half", m.name, demand(others), demand(all))
		}
	}
}

func TestReplayCatchesAFaultyPolicy(t *testing.T) {
	machines := []machine{{free: []int{1000, 1000}}}
	for want, choose := range map[string]chooser{
		"was refused": func(packing.Pod, []*host) (int, []int) { return -1, nil },
		"overbooks":   func(packing.Pod, []*host) (int, []int) { return 0, []int{0} },
	} {
		if _, err := replay(machines, []job{gpuJob(1, 600), gpuJob(1, 600)}, choose); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}
