package simulator

import (
	"math"
	"slices"
	"sort"
	"time"
)

// trace is the record of a timed run.
type trace struct {
	// states has, for each key, its state after every write to it, in order.
	states map[string][]state
	reads  []read
	// loads has the time of each load, and writes the latency of each Write.
	loads, writes []time.Duration
	// reloads are the loads of keys that had been cached. The others come of the cold start, and weigh on a short run.
	reloads []time.Duration
}

type state struct {
	at          time.Duration
	row, cached int
	// cachedUntil is zero if no value is cached.
	cachedUntil time.Duration
	repairing   bool
}

type read struct {
	key          string
	began, ended time.Duration
	version      int
}

// window is a time for which a key's cached value was not its row.
type window struct {
	length time.Duration
	// stuck says that it outlasted every delete that was coming, so only a later write or the TTL could end it.
	stuck bool
}

// windows returns the stale windows. One that is still open at the end counts until then.
func (t trace) windows(end time.Duration) []window {
	var windows []window
	for _, states := range t.states {
		open := false
		for i, s := range states {
			next := max(end, s.at)
			if i+1 < len(states) {
				next = states[i+1].at
			}
			if s.cached == s.row || s.cachedUntil <= s.at {
				open = false
				continue
			}
			if !open {
				windows = append(windows, window{})
			}
			w := &windows[len(windows)-1]
			w.length += min(next, s.cachedUntil) - s.at
			w.stuck = w.stuck || !s.repairing
			open = s.cachedUntil > next
		}
	}
	return windows
}

func (t trace) wasCached(key string) bool {
	return slices.ContainsFunc(t.states[key], func(s state) bool { return s.cachedUntil > 0 })
}

// stale reports whether a read's value was not the row's at any time during it.
func (t trace) stale(r read) bool {
	states := t.states[r.key]
	i := sort.Search(len(states), func(i int) bool { return states[i].at >= r.began })
	if i == 0 && r.version == 0 {
		return false
	}
	for i = max(i-1, 0); i < len(states) && states[i].at <= r.ended; i++ {
		if states[i].row == r.version {
			return false
		}
	}
	return true
}

// Percentiles summarise durations, in milliseconds.
type Percentiles struct {
	P50 float64 `json:"p50_ms"`
	P99 float64 `json:"p99_ms"`
	Max float64 `json:"max_ms"`
}

func percentilesOf(durations []time.Duration) Percentiles {
	if len(durations) == 0 {
		return Percentiles{}
	}
	slices.Sort(durations)
	at := func(share float64) float64 {
		return milliseconds(durations[int(math.Ceil(share*float64(len(durations))))-1])
	}
	return Percentiles{at(0.5), at(0.99), at(1)}
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
