package main

import (
	"math/rand/v2"
	"slices"

	"gpufrac/sharing/packing"
)

// loadPercent is how much of the GPUs a workload asks for.
const loadPercent = 130

// A mix is the trace's list with the pods that it favours repeated.
type mix struct {
	name    string
	favours func(job) bool
}

var (
	unweighted = mix{"as traced", func(job) bool { return false }}
	reweighted = []mix{
		{"small pods", func(j job) bool { return j.GPUs > 0 && j.demand() <= packing.Whole/2 }},
		{"large pods", func(j job) bool { return j.GPUs == 1 && j.Share > packing.Whole/2 }},
		{"multi-GPU pods", func(j job) bool { return j.GPUs > 1 }},
	}
)

// weigh returns the list to draw from. Favoured pods count four times, or as
// many more as it takes for them to make up half of the GPU demand.
func (m mix) weigh(jobs []job) []job {
	var favoured []job
	var theirs, others int
	for _, j := range jobs {
		if m.favours(j) {
			favoured = append(favoured, j)
			theirs += j.demand()
		} else {
			others += j.demand()
		}
	}
	if theirs == 0 {
		return jobs
	}
	times := max(4, (others+theirs-1)/theirs)
	return slices.Concat(jobs, slices.Repeat(favoured, times-1))
}

// workload returns pods that ask for loadPercent of room, in random order: the
// list, topped up with pods drawn from it, or cut short if it asks for more.
func workload(list []job, room int, rng *rand.Rand) []job {
	shuffle := func(jobs []job) {
		rng.Shuffle(len(jobs), func(a, b int) { jobs[a], jobs[b] = jobs[b], jobs[a] })
	}
	list = slices.Clone(list)
	shuffle(list)
	var jobs []job
	for asked := 0; asked*100 < room*loadPercent; {
		i := len(jobs)
		if i >= len(list) {
			i = rng.IntN(len(list))
		}
		jobs = append(jobs, list[i])
		asked += list[i].demand()
	}
	shuffle(jobs)
	return jobs
}
