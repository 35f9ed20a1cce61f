// Command replay measures how much of a cluster's GPUs the packing policy
// allocates, beside random placement and best fit.
//
//	replay -nodes nodes.csv -pods pods.csv
//
// Nodes have the columns cpu_milli, memory_mib, gpu and, optionally, model. Pods
// have cpu_milli, memory_mib, num_gpu, gpu_milli and, optionally, gpu_spec: the
// models that the pod accepts, separated by |.
//
// Pods that ask for 130% of the GPUs arrive in random order. Each that fits
// somewhere is placed, and none leaves. The last line printed is the policy's
// percentage on the mix as traced.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
)

const seeds = 10

func main() {
	nodes := flag.String("nodes", "", "CSV `file` of nodes")
	pods := flag.String("pods", "", "CSV `file` of pods")
	flag.Parse()
	err := errors.New("usage: replay -nodes FILE -pods FILE")
	if *nodes != "" && *pods != "" && flag.NArg() == 0 {
		err = run(os.Stdout, *nodes, *pods)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(out io.Writer, nodesPath, podsPath string) error {
	jobs, err := readJobs(podsPath)
	if err != nil {
		return err
	}
	machines, err := readMachines(nodesPath, slices.ContainsFunc(jobs, func(j job) bool { return len(j.models) > 0 }))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%% of GPU capacity allocated, mean of %d seeds\n%-16s", seeds, "mix")
	for _, p := range policies {
		fmt.Fprintf(out, "%10s", p.name)
	}
	fmt.Fprintln(out)
	var headline float64
	for i, m := range append([]mix{unweighted}, reweighted...) {
		means, err := measure(machines, m.weigh(jobs))
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		fmt.Fprintf(out, "%-16s", m.name)
		for _, mean := range means {
			fmt.Fprintf(out, "%10.2f", mean)
		}
		fmt.Fprintln(out)
		if i == 0 {
			headline = means[len(means)-1]
		}
	}
	_, err = fmt.Fprintf(out, "%.1f\n", headline)
	return err
}

// measure returns each policy's mean. All of them get the same pods in the same order.
func measure(machines []machine, list []job) ([]float64, error) {
	means := make([]float64, len(policies))
	for seed := range uint64(seeds) {
		rng := rand.New(rand.NewPCG(seed, 0))
		jobs := workload(list, capacity(machines), rng)
		for i, p := range policies {
			percent, err := replay(machines, jobs, p.start(machines, rng))
			if err != nil {
				return nil, fmt.Errorf("%s, seed %d: %w", p.name, seed, err)
			}
			means[i] += percent / seeds
		}
	}
	return means, nil
}
