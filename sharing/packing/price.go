package packing

import "math"

// softness is the waste, in thousandths of a GPU, that makes a way of filling a
// GPU e times less likely. Less is nearer the exact optimum, but slower to settle.
const softness = 10

// prices says what each share costs in GPU once the mix is packed as well as it
// can be: a share that leaves a gap nothing fills costs a whole GPU, and one that
// rides in such gaps costs nothing.
//
// These are the duals of the bin-packing linear program, smoothed so that a sum
// over one GPU's room stands in for a solver. Each way of filling a GPU weighs
// exp(its shares' prices / softness), and prices move until those ways together
// use each share as often as the mix has it.
type prices struct {
	// weight is exp(price / softness) by share, and 0 for a share not in the mix.
	weight [Whole + 1]float64
	// exact weighs the ways to fill a room to the brim, and within all that fit in it.
	exact, within [Whole + 1]float64
}

// adjust takes one step toward the prices of pods. The mix moves slowly, so a
// step at each refresh keeps up, and no call pays for a whole solution.
func (p *prices) adjust(pods []Pod) {
	var wanted [Whole + 1]float64
	gpus := 0.0
	for _, pod := range pods {
		wanted[pod.Share] += float64(pod.GPUs)
		gpus += float64(pod.GPUs)
	}
	var shares []int
	for share := range wanted {
		if wanted[share] == 0 {
			p.weight[share] = 0
			continue
		}
		shares = append(shares, share)
		wanted[share] /= gpus
		if p.weight[share] == 0 {
			p.weight[share] = wanted[share] * p.firstWeight(share)
		}
	}
	p.fill(shares)
	for _, share := range shares {
		used := 0.0
		for before, ways := range p.exact[:Whole-share+1] {
			used += ways * p.within[Whole-share-before]
		}
		used *= p.weight[share] * math.Exp(-Whole/softness)
		// A GPU holds Whole/share copies, so a longer step could overshoot.
		p.weight[share] *= math.Pow(wanted[share]/used, float64(share)/Whole)
	}
	p.fill(shares)
}

// firstWeight prices a new share at the room that it takes from an idle GPU,
// which upsets no other price, and at no more than its size.
func (p *prices) firstWeight(share int) float64 {
	bySize := math.Exp(float64(share) / softness)
	if rest := p.within[Whole-share]; rest > 0 {
		return min(bySize, math.Exp(Whole/softness)/rest)
	}
	return bySize
}

// fill works out exact and within from the weights of shares, which ascend.
func (p *prices) fill(shares []int) {
	p.exact = [Whole + 1]float64{0: 1}
	sum := 0.0
	for room := range p.exact {
		ways := p.exact[room]
		sum += ways
		p.within[room] = sum
		for _, share := range shares {
			if ways == 0 || room+share > Whole {
				break
			}
			p.exact[room+share] += ways * p.weight[share]
		}
	}
}

// worth is about the price of the dearest shares that fit in room together.
func (p *prices) worth(room int) float64 { return softness * math.Log(p.within[room]) }
