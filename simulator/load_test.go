package simulator

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies"
)

func shortLoad() LoadConfig {
	config := DefaultLoad()
	config.Duration, config.Rate, config.Keys, config.WriteShare = 2*time.Second, 1000, 100, 0.1
	config.StallRate, config.CrashRate, config.DropRate, config.LostReplyRate = 0.1, 0.02, 0.02, 0.02
	return config
}

func TestOneSeedGivesOneOutput(t *testing.T) {
	t.Parallel()
	config := shortLoad()
	first, err := RunLoad(t.Context(), strategies.All(), config)
	require.NoError(t, err)
	second, err := RunLoad(t.Context(), strategies.All(), config)
	require.NoError(t, err)
	assert.Equal(t, first, second)
	config.Seed++
	other, err := RunLoad(t.Context(), strategies.All()[:1], config)
	require.NoError(t, err)
	assert.NotEqual(t, first[0], other[0])

	for _, result := range first {
		assert.InDelta(t, 1800, result.Reads, 200)
		assert.Positive(t, result.StaleReads, result.Strategy)
	}
	deleteThenDB, doubleDelete, lease := first[2], first[3], first[7]
	assert.Positive(t, deleteThenDB.Stuck)
	assert.Greater(t, doubleDelete.WriteLatency.P50, 500.0)
	assert.Less(t, lease.StaleShare, deleteThenDB.StaleShare)
}

func TestTheLeaseIsNeverStuckUnderFaults(t *testing.T) {
	t.Parallel()
	config := shortLoad()
	// Few clients share loads within a process, and long stalls outlast leases.
	config.Clients, config.Keys, config.Stall = 3, 20, Latency{200 * time.Millisecond, 8 * time.Second}
	for config.Seed = range 5 {
		results, err := RunLoad(t.Context(), []strategies.Strategy{strategies.Lease()}, config)
		require.NoError(t, err)
		assert.Positive(t, results[0].Windows)
		assert.Zero(t, results[0].Stuck, "seed %d", config.Seed)
	}
}

func TestOnlyTheSearchSaysNever(t *testing.T) {
	t.Parallel()
	config := DefaultLoad()
	config.Duration = time.Millisecond
	results, err := RunLoad(t.Context(), strategies.All(), config)
	require.NoError(t, err)
	for _, result := range results {
		require.Zero(t, result.Stuck)
		assert.Equal(t, result.Strategy == "lease", result.NeverStuck, result.Strategy)
	}
}

func TestGuardsCutThePeak(t *testing.T) {
	t.Parallel()
	for _, guard := range Guards() {
		result, err := guard.Run(t.Context(), 1)
		require.NoError(t, err)
		unguarded, guarded := result.Series[0], result.Series[len(result.Series)-1]
		assert.Positive(t, guarded.Peak)
		assert.Less(t, 10*guarded.Peak, unguarded.Peak, guard.Name)
		if guard.Name == "breakdown" {
			assert.Positive(t, result.Series[1].SlowReads)
			assert.Zero(t, guarded.SlowReads, "with early refresh nobody waits")
		}
	}
}

func TestTraceIsJudged(t *testing.T) {
	record := trace{states: map[string][]state{"k": {
		{at: 10, row: 1, cached: 0, cachedUntil: 1000, repairing: true},
		{at: 13, row: 1, repairing: true},
		{at: 20, row: 2, cached: 1, cachedUntil: 50, repairing: true},
		{at: 25, row: 2, cached: 1, cachedUntil: 50},
		{at: 60, row: 2, cached: 1, cachedUntil: 1000},
	}}}
	assert.Equal(t, []window{{3, false}, {30, true}, {40, true}}, record.windows(100))
	for r, want := range map[read]bool{
		{"k", 5, 12, 0}: false, {"k", 11, 12, 0}: true, {"k", 15, 22, 1}: false, {"k", 15, 22, 2}: false,
		{"k", 15, 18, 2}: true, {"k", 30, 31, 1}: true, {"unwritten", 30, 31, 0}: false,
	} {
		assert.Equal(t, want, record.stale(r), "%+v", r)
	}
}

func TestCompareFindsTheFirstDifference(t *testing.T) {
	simulated := Result{Example: History{Steps: []Step{{Action: "start"}, {Action: "DEL"}}}}
	assert.True(t, Compare(simulated, simulated.Example).Agrees)
	for _, steps := range [][]Step{{{Action: "start"}}, {{Action: "start"}, {Action: "DEL", Cache: "100"}}} {
		result := Compare(simulated, History{Steps: steps})
		assert.Equal(t, []any{false, 1}, []any{result.Agrees, result.Divergence})
	}
}
