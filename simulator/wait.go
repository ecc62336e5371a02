package simulator

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/strategies"
)

// Wait is how long the double delete should wait.
//
// A value gets stuck only if a reader loads the row before the commit and caches it after the second delete, so only if
// its fill outlasts the wait. The wait is therefore the slowest fill to expect in a day. It is worked out from the
// latencies and the rates, since a run is too short to meet that fill: no seed or duration changes it.
type Wait struct {
	// DelayMS is the sum of Slowest, rounded up. It is 0 if the traffic has no reads or no writes.
	DelayMS float64 `json:"delay_ms"`
	// TooLong says that it is over [LongestWait], so that only leases will do.
	TooLong      bool    `json:"too_long"`
	WritesPerDay float64 `json:"writes_per_day"`
	// FillsPerDay is an upper bound.
	FillsPerDay float64  `json:"fills_per_day"`
	Slowest     FillTime `json:"slowest"`
	// TenfoldDelayMS is the wait for ten times the requests.
	TenfoldDelayMS float64 `json:"tenfold_delay_ms"`
	// Command gives this wait again, and has a flag for each figure that it rests on.
	Command string `json:"command"`
}

// FillTime is the parts of a fill. A slow query may have read the row at its start, so all of it counts.
type FillTime struct {
	QueryMS float64 `json:"query_ms"`
	StallMS float64 `json:"stall_ms"`
	SetMS   float64 `json:"set_ms"`
}

func (f FillTime) total() float64 { return f.QueryMS + f.StallMS + f.SetMS }

const day = 24 * time.Hour

// LongestWait is the most that the daemon takes for second_delete.
const LongestWait = 10 * time.Minute

// Wait applies the rule to the traffic.
func (c LoadConfig) Wait() Wait {
	wait := Wait{WritesPerDay: c.Rate * c.WriteShare * day.Seconds(), FillsPerDay: c.fillsPerDay(), Command: c.command()}
	if c.WriteShare == 0 || c.WriteShare == 1 {
		return wait
	}
	wait.Slowest = c.slowestFill()
	c.Rate *= 10
	wait.DelayMS, wait.TenfoldDelayMS = roundUp(wait.Slowest.total()), roundUp(c.slowestFill().total())
	wait.TooLong = wait.DelayMS > milliseconds(LongestWait)
	return wait
}

// fillsPerDay counts a fill each time that a key is deleted, expires or starts cold, and one more for each reader
// that misses it before that fill lands.
func (c LoadConfig) fillsPerDay() float64 {
	reads, writes := c.Rate*(1-c.WriteShare), c.Rate*c.WriteShare
	// From a missed GET to its SET: a Redis round trip and a query, and two chances of a stall.
	readsDuringFill := reads * (c.Cache.mean() + c.Database.mean() + 2*c.StallRate*c.Stall.mean())
	const shortestTTL = 0.9 // The default jitter takes off up to a tenth.
	afterDeletes := 2 * writes * day.Seconds() * (1 + readsDuringFill*c.sameKeyChance())
	afterExpiries := (1 + day.Seconds()/(shortestTTL*c.TTL.Seconds())) * (float64(c.Keys) + readsDuringFill)
	return min(afterDeletes+afterExpiries, reads*day.Seconds())
}

// sameKeyChance is the chance that two requests are for the same key. Leaving out rare keys can only raise it.
func (c LoadConfig) sameKeyChance() float64 {
	if c.Skew == 0 {
		return 1 / float64(c.Keys)
	}
	var sum, squares float64
	for rank := range min(c.Keys, 10_000) {
		weight := math.Pow(float64(rank+1), -c.Skew)
		sum, squares = sum+weight, squares+weight*weight
	}
	return squares / (sum * sum)
}

// slowestFill is the fill of a day. With few fills, it is still no quicker than the 99th percentiles.
func (c LoadConfig) slowestFill() FillTime { return c.fillTime(min(1/c.fillsPerDay(), 0.01)) }

// fillTime returns the time that each part of a fill exceeds with the given chance.
func (c LoadConfig) fillTime(chance float64) FillTime {
	f := FillTime{QueryMS: c.Database.exceeded(chance), SetMS: c.Cache.exceeded(chance)}
	if chance < c.StallRate {
		f.StallMS = c.Stall.exceeded(chance / c.StallRate)
	}
	return f
}

// slowFillsPerDay is the rule in reverse: how many fills outlast a delay.
func (c LoadConfig) slowFillsPerDay(delayMS float64) float64 {
	const negligible = 1e-15
	low, high := negligible, 1.0
	if c.fillTime(low).total() <= delayMS {
		return 0
	}
	for high > low*1.0001 {
		if chance := math.Sqrt(low * high); c.fillTime(chance).total() > delayMS {
			low = chance
		} else {
			high = chance
		}
	}
	return low * c.fillsPerDay()
}

// roundUp keeps two digits, and no fraction of a millisecond.
func roundUp(ms float64) float64 {
	unit := math.Pow10(max(int(math.Log10(max(ms, 1)))-1, 0))
	return max(math.Ceil(ms/unit)*unit, 1)
}

func (c LoadConfig) command() string {
	command := fmt.Sprintf("cachecanal sim --sweep --db-latency %s --cache-latency %s --stall %s --stall-rate %g "+
		"--rate %g --writes %g --keys %d --skew %g --ttl %s",
		c.Database, c.Cache, c.Stall, c.StallRate, c.Rate, c.WriteShare, c.Keys, c.Skew, c.TTL)
	if c.Duration != SweepDuration(c.Rate) {
		command += " --duration " + c.Duration.String()
	}
	return strings.NewReplacer("µ", "u", "h0m0s", "h", "m0s", "m").Replace(command)
}

// SweepPoint is double-delete with one delay.
type SweepPoint struct {
	DelayMS float64 `json:"delay_ms"`
	// SlowFillsPerDay is how many fills outlast the delay, by the rule of [Wait]. The rest is what the run measured.
	SlowFillsPerDay float64 `json:"slow_fills_per_day"`
	LoadResult
}

// SweepDuration is the default length of a sweep's runs. They only illustrate the [Wait], so they have no more requests
// than those of the default traffic.
func SweepDuration(rate float64) time.Duration {
	usual := DefaultLoad()
	if rate > usual.Rate {
		return max(time.Duration(float64(usual.Duration)*usual.Rate/rate).Truncate(time.Millisecond), time.Millisecond)
	}
	return usual.Duration
}

// Sweep runs double-delete with each of a range of delays, and with the traffic's [Wait].
func Sweep(ctx context.Context, config LoadConfig) ([]SweepPoint, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	delays, wait := []float64{1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000}, config.Wait()
	// Each pending delete is an actor, and a run has room for only so many.
	pending := config.Rate * config.WriteShare * min(wait.DelayMS/1000, config.Duration.Seconds())
	if i, listed := slices.BinarySearch(delays, wait.DelayMS); !listed && wait.DelayMS > 0 && !wait.TooLong && pending < maxActors/2 {
		delays = slices.Insert(delays, i, wait.DelayMS)
	}
	return inParallel(ctx, len(delays), func(ctx context.Context, i int) (SweepPoint, error) {
		return runDelay(ctx, config, delays[i])
	})
}

// runDelay waits in the background, and leaves out the faults: no delay mends a crash, and they would blur the curve.
func runDelay(ctx context.Context, config LoadConfig, delayMS float64) (SweepPoint, error) {
	config.CrashRate, config.DropRate, config.LostReplyRate = 0, 0, 0
	delay := time.Duration(delayMS) * time.Millisecond
	result, err := runTraffic(ctx, config, strategies.DoubleDelete(strategies.DoubleDeleteOptions{Delay: delay, Background: true}))
	if config.Duration < 5*delay { // Until the first of the second deletes, more reads are stale than later on.
		result.Ranges = Ranges{StuckPerWrite: result.Ranges.StuckPerWrite}
	}
	return SweepPoint{delayMS, config.slowFillsPerDay(delayMS), result}, err
}
