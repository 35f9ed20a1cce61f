package packing

import "math"

const (
	// indexBits is the low part of a rank, which is left for the GPU's index.
	indexBits = 24
	// costScale keeps costs as little as fullerFirst apart when they become integers.
	costScale = 1 << 16
	noRoom    = 1 << 62
)

// A ranking orders GPUs, by their room, from the cheapest for one share to the
// dearest. Ranks are integers so that choosing takes no branches: with nodes in
// varied states, wrong guesses would take most of Best's time.
type ranking [Whole + 1]uint64

func (r *ranking) fill(worth *[Whole + 1]float64, share int) {
	for room := range r {
		if room < share {
			r[room] = noRoom
			continue
		}
		cost := max(worth[room]-worth[room-share], 0) + fullerFirst*float64(room)
		r[room] = uint64(cost*costScale) << indexBits
	}
}

// cheapest appends to gpus the indices of the count best of free.
func (r *ranking) cheapest(gpus []int, free []int16, count int) []int {
	var floor uint64
	for range count {
		// Those already taken are below the floor, and wrap round to the top.
		least := uint64(math.MaxUint64)
		for gpu, room := range free {
			least = min(least, r[room]+uint64(gpu)-floor)
		}
		gpus = append(gpus, int((floor+least)%(1<<indexBits)))
		floor += least + 1
	}
	return gpus
}
