package simulator

import (
	"math"
	"slices"
	"time"
)

// Range is a 95% confidence interval: where a figure lies over all seeds, as far as one run can tell.
type Range struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// Ranges are a run's figures in a form that does not depend on its seed or its length. One is nil if the run has too
// few samples for it.
type Ranges struct {
	// These are shares of the reads. The second leaves out those that load a key for the first time.
	StaleShare  *Range `json:"stale_share"`
	ReloadShare *Range `json:"reload_share"`

	StuckPerWrite *Range `json:"stuck_per_write"`
	// These leave out the stuck windows, which the end of the run cuts short.
	WindowP50 *Range `json:"healed_window_p50_ms"`
	WindowP95 *Range `json:"healed_window_p95_ms"`

	WriteP50 *Range `json:"write_p50_ms"`
}

const z95 = 1.96

// countRange is for events that come one at a time, by the square-root approximation to Poisson's distribution. A
// count of 0 allows for nearly 4.
func countRange(count, of int) *Range {
	if of == 0 {
		return nil
	}
	low, high := max(math.Sqrt(float64(count))-z95/2, 0), math.Sqrt(float64(count+1))+z95/2
	return &Range{low * low / float64(of), high * high / float64(of)}
}

// shareRange is for events that come in bursts, as stale reads do. It goes by how much the tenths of the run differ.
func shareRange(times []time.Duration, end time.Duration, of int) *Range {
	if of == 0 {
		return nil
	}
	// This is the t for 98%: a run that misses the rare, large bursts also underrates their spread.
	const batches, studentT = 10, 2.821
	var counts [batches]float64
	for _, at := range times {
		counts[min(at*batches/end, batches-1)]++
	}
	total, squares := float64(len(times)), 0.0
	for _, count := range counts {
		deviation := count - total/batches
		squares += deviation * deviation
	}
	margin, least := studentT*math.Sqrt(squares*batches/(batches-1)), countRange(len(times), of)
	return &Range{
		max(min((total-margin)/float64(of), least.Low), 0), min(max((total+margin)/float64(of), least.High), 1),
	}
}

// percentileRange returns the samples on either side of a percentile, in milliseconds. It sorts them.
func percentileRange(samples []time.Duration, share float64) *Range {
	n := float64(len(samples))
	margin := z95 * math.Sqrt(n*share*(1-share))
	low, high := int(math.Floor(n*share-margin))-1, int(n*share+margin)
	if low < 0 || high >= len(samples) {
		return nil
	}
	slices.Sort(samples)
	return &Range{milliseconds(samples[low]), milliseconds(samples[high])}
}
