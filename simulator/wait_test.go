package simulator

import (
	"context"
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	seeds     = flag.Int("seeds", 2, "runs of each kind of traffic in TestTheWaitHolds")
	runLength = flag.Duration("duration", 5*time.Second, "virtual time for each of those runs")
)

const ms = time.Millisecond

// kindsOfTraffic are changes to the default.
var kindsOfTraffic = map[string]func(*LoadConfig){
	"default": func(*LoadConfig) {},
	"healthy": func(c *LoadConfig) {
		c.Database, c.Cache, c.StallRate = Latency{2 * ms, 20 * ms}, Latency{300 * time.Microsecond, 2 * ms}, 0
	},
	"slow-database": func(c *LoadConfig) { c.Database = Latency{20 * ms, 500 * ms} },
	"slow-redis":    func(c *LoadConfig) { c.Cache, c.StallRate = Latency{5 * ms, 100 * ms}, 0 },
	"constant": func(c *LoadConfig) {
		c.Database, c.Cache, c.Stall = Latency{5 * ms, 5 * ms}, Latency{ms, ms}, Latency{300 * ms, 300 * ms}
	},
	"many-writes": func(c *LoadConfig) { c.WriteShare, c.Skew = 0.5, 0 },
	"one-hot-key": func(c *LoadConfig) { c.Keys, c.WriteShare = 1, 0.0005 },
	"short-ttl":   func(c *LoadConfig) { c.TTL = time.Second },
}

func forEachKindOfTraffic(t *testing.T, test func(*testing.T, LoadConfig)) {
	for name, change := range kindsOfTraffic {
		config := DefaultLoad()
		change(&config)
		t.Run(name, func(t *testing.T) { test(t, config) })
	}
}

// With -v, -seeds and -duration, this gives the manual's table.
func TestTheWaitHolds(t *testing.T) {
	t.Parallel()
	forEachKindOfTraffic(t, func(t *testing.T, config LoadConfig) {
		config.Duration = *runLength
		wait := config.Wait().DelayMS
		for _, delay := range []float64{wait, max(roundUp(wait/15), 1)} {
			points, err := inParallel(t.Context(), *seeds, func(ctx context.Context, i int) (SweepPoint, error) {
				seeded := config
				seeded.Seed = uint64(i + 1)
				return runDelay(ctx, seeded, delay)
			})
			require.NoError(t, err)
			stuck, writes := 0, 0
			for _, point := range points {
				stuck, writes = stuck+point.Stuck, writes+point.Writes
			}
			allowed := points[0].SlowFillsPerDay * float64(*seeds) * config.Duration.Seconds() / day.Seconds()
			t.Logf("waiting %gms: %d stuck in %d writes, where the rule allows %.2g", delay, stuck, writes, allowed)
			assert.Positive(t, writes)
			assert.LessOrEqual(t, float64(stuck), allowed)
		}
	})
}

func TestTheWaitOutlastsARareStall(t *testing.T) {
	t.Parallel()
	// In this run, a value gets stuck under the sweep's longest fixed delay.
	config := DefaultLoad()
	config.Seed = 6
	point, err := runDelay(t.Context(), config, 2000)
	require.NoError(t, err)
	assert.Positive(t, point.Stuck)
	point, err = runDelay(t.Context(), config, config.Wait().DelayMS)
	require.NoError(t, err)
	assert.Zero(t, point.Stuck)
}

func TestTheRuleCountsEveryFill(t *testing.T) {
	t.Parallel()
	forEachKindOfTraffic(t, func(t *testing.T, config LoadConfig) {
		config.Duration, config.Keys = 5*time.Second, min(config.Keys, 50) // Few keys, so that the cold start is short.
		point, err := runDelay(t.Context(), config, 100)
		require.NoError(t, err)
		assert.LessOrEqual(t, point.Ranges.ReloadShare.Low*float64(point.Reads)/5, config.fillsPerDay()/day.Seconds())
	})
}

func TestTheRuleKnowsHowManyFillsAreSlow(t *testing.T) {
	t.Parallel()
	forEachKindOfTraffic(t, func(t *testing.T, config LoadConfig) {
		const fills, chance = 100_000, 0.002
		random, limit, slower := rand.New(rand.NewPCG(1, 1)), config.fillTime(chance).total(), 0
		for range fills {
			fill := config.Database.sample(random) + config.Cache.sample(random)
			if random.Float64() < config.StallRate {
				fill += config.Stall.sample(random)
			}
			if milliseconds(fill) > limit {
				slower++
			}
		}
		if config.Stall.sigma() == 0 {
			assert.Zero(t, slower)
			assert.Zero(t, config.slowFillsPerDay(limit))
			return
		}
		assert.InDelta(t, 0.7, float64(slower)/(fills*chance), 0.5)
		assert.InEpsilon(t, chance*config.fillsPerDay(), config.slowFillsPerDay(limit), 0.01)
	})
}

func TestWhatTheWaitDependsOn(t *testing.T) {
	waitWith := func(change func(*LoadConfig)) float64 {
		config := DefaultLoad()
		change(&config)
		return config.Wait().DelayMS
	}
	const usual = 15_000.0
	assert.Equal(t, usual, waitWith(func(c *LoadConfig) { c.Seed, c.Duration = 9, 200*time.Second }))
	assert.Greater(t, waitWith(func(c *LoadConfig) { c.WriteShare = 0.2 }), usual)
	assert.Greater(t, waitWith(func(c *LoadConfig) { c.Database.P99 = 200 * ms }), usual)
	assert.Less(t, waitWith(func(c *LoadConfig) { c.StallRate = 0 }), usual/10)
	assert.Equal(t, 310.0, waitWith(kindsOfTraffic["constant"]))
	assert.Zero(t, waitWith(func(c *LoadConfig) { c.WriteShare = 0 }))
}

func TestSweep(t *testing.T) {
	t.Parallel()
	config := shortLoad()
	points, err := Sweep(t.Context(), config)
	require.NoError(t, err)
	shortest, longest := points[0], points[len(points)-1]
	assert.Positive(t, shortest.Stuck)
	assert.NotNil(t, shortest.Ranges.StaleShare)
	assert.Equal(t, config.Wait().DelayMS, longest.DelayMS)
	assert.Zero(t, longest.Stuck)
	assert.Positive(t, longest.Ranges.StuckPerWrite.High, "no run shows that nothing gets stuck")
	assert.Nil(t, longest.Ranges.StaleShare, "the run is over before its first second delete")
}
