package simulator

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies"
)

func TestShortRunsAgreeWithALongOne(t *testing.T) {
	t.Parallel()
	run := func(seed uint64, length time.Duration) []*Range {
		config := shortLoad()
		config.Seed, config.Duration = seed, length
		result, err := runTraffic(t.Context(), config, strategies.DBThenDelete())
		require.NoError(t, err)
		r := result.Ranges
		return []*Range{r.StaleShare, r.ReloadShare, r.StuckPerWrite, r.WindowP50, r.WindowP95, r.WriteP50}
	}
	const runs = 10
	long := run(100, 50*time.Second)
	held := make([]int, len(long))
	for seed := range uint64(runs) {
		for i, short := range run(seed, 3*time.Second) {
			if middle := (long[i].Low + long[i].High) / 2; short.Low <= middle && middle <= short.High {
				held[i]++
			}
			assert.Less(t, long[i].High-long[i].Low, short.High-short.Low)
		}
	}
	for i, count := range held {
		assert.GreaterOrEqual(t, count, runs-2, "figure %d", i)
	}
}

func TestTooFewSamplesGiveNoRange(t *testing.T) {
	assert.Nil(t, countRange(0, 0))
	assert.Nil(t, shareRange(nil, time.Second, 0))
	assert.Nil(t, percentileRange(nil, 0.5))
	assert.Nil(t, percentileRange(make([]time.Duration, 50), 0.95))
	assert.InDelta(t, 0.0039, shareRange(nil, time.Second, 1000).High, 0.0001)
}
