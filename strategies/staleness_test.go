package strategies_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/simulator"
	"github.com/cachecanal/cachecanal/strategies"
)

// lagging returns a store whose daemon is as far behind as the test says.
func lagging(store *memory) (strategies.Store, *atomic.Int64) {
	lag := new(atomic.Int64)
	return simulator.WithLag(store, func() time.Duration { return time.Duration(lag.Load()) }), lag
}

// beforeClaim runs a function between a read's look-up and its claim.
type beforeClaim struct {
	strategies.Store
	do func()
}

func (s beforeClaim) Claim(ctx context.Context, entries []strategies.Entry) ([][]byte, error) {
	s.do()
	return s.Store.Claim(ctx, entries)
}

type nothingExists struct{}

func (nothingExists) MayContain(_ context.Context, keys []string) ([]bool, error) {
	return make([]bool, len(keys)), nil
}

func (nothingExists) Add(context.Context, []string) error { return nil }

func TestMaxStaleness(t *testing.T) {
	bounded := strategies.Options{MaxStaleness: 5 * time.Second}
	inBubble(t, "the cache answers up to the bound, and is left alone past it", func(t *testing.T, store *memory) {
		var reported error
		marked, lag := lagging(store)
		lag.Store(int64(5 * time.Second))
		options := bounded
		options.Hooks.Error = func(_ string, err error) { reported = err }
		cache := newCache(t, marked, options)
		get(t, cache, "k", constant("old"))
		assert.Equal(t, "old", get(t, cache, "k", constant("new")))
		require.NoError(t, reported)

		lag.Add(1)
		assert.Equal(t, "new", get(t, cache, "k", constant("new")))
		values, err := cache.GetMany(t.Context(), []string{"k", "other"}, loadKeys)
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"k": "row k", "other": "row other"}, values)
		assert.Equal(t, []string{"old", ""}, []string{store.holds("k"), store.holds("other")})
		assert.ErrorContains(t, reported, "the daemon is 5s behind")
	})
	inBubble(t, "a cached miss and a filter are bounded too", func(t *testing.T, store *memory) {
		marked, lag := lagging(store)
		options := bounded
		_, err := newCache(t, marked, options).Get(t.Context(), "k", failing(strategies.ErrNotFound))
		require.ErrorIs(t, err, strategies.ErrNotFound)
		lag.Store(int64(time.Minute))
		options.Filter = nothingExists{}
		assert.Equal(t, "inserted", get(t, newCache(t, marked, options), "k", constant("inserted")))
	})
	inBubble(t, "Redis goes back in time before the claim", func(t *testing.T, store *memory) {
		marked, lag := lagging(store)
		cache := newCache(t, beforeClaim{marked, func() {
			store.put("k", "restored", time.Hour)
			lag.Store(int64(time.Minute))
		}}, bounded)
		assert.Equal(t, "new", get(t, cache, "k", constant("new")))
	})
	inBubble(t, "Redis goes back in time while a reader waits", func(t *testing.T, store *memory) {
		marked, lag := lagging(store)
		store.put("k", foreignLease, time.Hour)
		waiter := begin(t.Context(), newCache(t, marked, bounded), constant("new"))
		lag.Store(int64(time.Minute))
		store.put("k", "restored", time.Hour)
		assert.Equal(t, answer{value: "new"}, <-waiter)
	})
}

func TestMaxStalenessIsRefusedWhereItCannotHold(t *testing.T) {
	cluster := redis.NewClusterClient(&redis.ClusterOptions{RouteByLatency: true})
	defer cluster.Close()
	_, err := strategies.New[string](cluster, strategies.Options{MaxStaleness: time.Minute})
	require.ErrorContains(t, err, "Redis replicas")
	_, err = strategies.NewOnStore[string](newMemory(), strategies.Options{MaxStaleness: time.Minute, Strategy: strategies.Binlog()})
	require.ErrorContains(t, err, "use Lease()")
	_, err = strategies.NewOnStore[string](newMemory(), strategies.Options{MaxStaleness: 5})
	require.ErrorContains(t, err, "give at least 1s")
}
