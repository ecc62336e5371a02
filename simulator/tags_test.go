package simulator

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies"
)

// leftToTheDaemon is the lease strategy with a writer that knows nothing of the cache.
func leftToTheDaemon() strategies.Strategy {
	strategy := strategies.Lease()
	strategy.Write = strategies.Binlog().Write
	return strategy
}

func withoutDaemon(strategy strategies.Strategy) strategies.Strategy {
	strategy.Daemon = false
	return strategy
}

// stuckInSample runs seeded schedules of a cast that is too large to enumerate.
func stuckInSample(t *testing.T, strategy strategies.Strategy, servers func() *Servers) (stuck int) {
	var r runner
	defer r.close()
	random, scenario := rand.New(rand.NewPCG(1, 1)), Scenario{Writers: 2, Readers: 3, SlowReaders: true, Tagged: true}
	for range 1500 {
		// Some actors are much slower than others, as races need.
		speeds := map[*actor]float64{}
		history, err := r.run(t.Context(), strategy, scenario, servers(), func(moves []move) (chosen move, _ error) {
			best := -1.0
			for _, m := range moves {
				if speeds[m.actor] == 0 || random.IntN(8) == 0 {
					speeds[m.actor] = random.Float64()
				}
				if speeds[m.actor] > best {
					chosen, best = m, speeds[m.actor]
				}
			}
			return chosen, nil
		})
		require.NoError(t, err)
		if history.Stuck {
			stuck++
		}
	}
	return stuck
}

func TestTagsNeverLeaveAStaleValue(t *testing.T) {
	t.Parallel()
	for _, strategy := range []strategies.Strategy{leftToTheDaemon(), withoutDaemon(strategies.Lease())} {
		result := explore(t, strategy, Scenario{Writers: 1, Readers: 1, SlowReaders: true, Tagged: true})
		assert.Equal(t, Heals, result.Verdict)
		assert.Zero(t, stuckInSample(t, strategy, func() *Servers { return nil }))
	}
}

type joinStep struct{}

// twoStepClaim takes the lease, and joins the tags in a step of its own.
type twoStepClaim struct{ strategies.Store }

func (s twoStepClaim) Claim(ctx context.Context, entries []strategies.Entry) ([][]byte, error) {
	held, err := s.Store.Claim(ctx, entries)
	if string(first(held)) == string(entries[0].Value) {
		_, err = s.Store.Claim(context.WithValue(ctx, joinStep{}, true), entries)
	}
	return held, err
}

// halfClaims is the store under twoStepClaim.
type halfClaims struct{ *MemoryStore }

func (s halfClaims) Claim(ctx context.Context, entries []strategies.Entry) ([][]byte, error) {
	entry := entries[0]
	if ctx.Value(joinStep{}) != nil {
		s.join(entry.Key, stockTag, entry.TagTTL)
	} else if s.tagged(entry.Key, entry.Tags) == nil {
		s.put(entry)
	}
	return s.GetMany(ctx, []string{entry.Key})
}

func TestJoiningATagAfterTheLeaseIsCaught(t *testing.T) {
	t.Parallel()
	strategy := withStore(withoutDaemon(strategies.Lease()), func(s strategies.Store) strategies.Store { return twoStepClaim{s} })
	assert.Positive(t, stuckInSample(t, strategy, func() *Servers {
		return &Servers{halfClaims{NewMemoryStore(func() time.Duration { return 0 })}, &memoryDatabase{stock: [3]int{InitialStock}}}
	}))
}
