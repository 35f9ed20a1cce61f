package packing

import "math"

// supplySteps is how finely a supply tells ratios apart.
const supplySteps = 256

// A supply says how much of a node's GPU room its CPU, or its memory, can serve.
// It depends only on the ratio of the two, so one table does for nodes of any size.
type supply struct {
	// scale turns an amount into the GPU room that the mix uses it with on average.
	scale float64
	// served is indexed by position. The last entry is there to interpolate toward.
	served [supplySteps + 2]float64
}

// position maps every ratio into 0 to supplySteps, with the mix's average in the middle.
func (s *supply) position(amount, room float64) float64 {
	amount *= s.scale
	return supplySteps * amount / (amount + room)
}

// fit finds, for each ratio, the part of the room that copies of one pod would
// fill before the resource ran out, averaged over the GPU demand of pods.
func (s *supply) fit(pods []Pod, asks func(Pod) int64) {
	var amount, demand float64
	for _, pod := range pods {
		amount += float64(asks(pod))
		demand += pod.demand()
	}
	s.scale = demand / max(amount, 1)
	var part [supplySteps + 1]float64
	for _, pod := range pods {
		step := int(math.Round(s.position(float64(asks(pod)), pod.demand())))
		part[min(step, supplySteps-1)] += pod.demand() / demand
	}
	// Going down, the pods that need more than the ratio fill room in proportion to it.
	sated, perRatio := 1.0, 0.0
	s.served[supplySteps], s.served[supplySteps+1] = 1, 1
	for step := supplySteps - 1; step > 0; step-- {
		ratio := float64(step) / float64(supplySteps-step)
		s.served[step] = sated + perRatio*ratio
		sated -= part[step]
		perRatio += part[step] / ratio
	}
	s.served[0] = part[0]
}

// serves returns the part of room, which is above 0, that amount is enough for.
func (s *supply) serves(amount int64, room float64) float64 {
	at := s.position(float64(amount), room)
	step := int(at)
	return s.served[step] + (at-float64(step))*(s.served[step+1]-s.served[step])
}
