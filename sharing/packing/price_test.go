package packing

import (
	"math"
	"testing"
)

func TestPricesSettleOnTheCostInGPUs(t *testing.T) {
	// Nothing pairs with 800 but 100, of which there are too few; 450 pairs with itself.
	pods := []Pod{share(800), share(800), share(450), share(450), share(100)}
	var p prices
	for range 500 {
		p.adjust(pods)
	}
	for room, want := range map[int]float64{90: 0, 200: 0, 450: 500, 790: 500, 800: 1000, Whole: 1000} {
		if got := p.worth(room); math.Abs(got-want) > 3*softness {
			t.Errorf("room %d is worth %.0f, want about %.0f", room, got, want)
		}
	}
}
