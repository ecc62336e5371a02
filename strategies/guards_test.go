package strategies_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies"
)

var noRow = failing(fmt.Errorf("user 7: %w", strategies.ErrNotFound))

func TestCachedMisses(t *testing.T) {
	for _, strategy := range strategies.All() {
		inBubble(t, strategy.Name, func(t *testing.T, store *memory) {
			cache := newCache(t, store, strategies.Options{Strategy: strategy})
			for _, load := range []loader{noRow, constant("inserted")} {
				_, err := cache.Get(t.Context(), "k", load)
				assert.Equal(t, strategies.ErrNotFound, err)
			}
			stored, ttl := store.peek("k")
			assert.Equal(t, "\x00cachecanal:1:miss", stored)
			assert.InDelta(t, 28.5, ttl.Seconds(), 1.5)
			pass(ttl)
			assert.Equal(t, "inserted", get(t, cache, "k", constant("inserted")))
		})
		inBubble(t, strategy.Name+" turned off", func(t *testing.T, store *memory) {
			_, err := newCache(t, store, strategies.Options{Strategy: strategy, MissTTL: strategies.Off}).
				Get(t.Context(), "k", noRow)
			assert.Equal(t, strategies.ErrNotFound, err)
			assert.Empty(t, store.holds("k"))
		})
	}
}

func TestTTL(t *testing.T) {
	for name, c := range map[string]struct {
		options           strategies.Options
		shortest, longest time.Duration
	}{
		"default":   {strategies.Options{}, 54 * time.Minute, time.Hour},
		"wide":      {strategies.Options{TTL: 100 * time.Minute, Jitter: 0.5}, 50 * time.Minute, 100 * time.Minute},
		"no jitter": {strategies.Options{Jitter: strategies.Off}, time.Hour, time.Hour},
		"no TTL":    {strategies.Options{TTL: strategies.Off}, 0, 0},
	} {
		inBubble(t, name, func(t *testing.T, store *memory) {
			cache := newCache(t, store, c.options)
			var ttls []time.Duration
			for i := range 500 {
				get(t, cache, fmt.Sprint(i), constant("v"))
				_, ttl := store.peek(fmt.Sprint(i))
				ttls = append(ttls, ttl)
			}
			slack := float64(c.longest-c.shortest) / 10
			assert.InDelta(t, c.shortest+time.Duration(slack/2), slices.Min(ttls), slack/2)
			assert.InDelta(t, c.longest-time.Duration(slack/2), slices.Max(ttls), slack/2)
		})
	}
}

type setFilter struct {
	keys  []string
	asked [][]string
	err   error
}

func (f *setFilter) MayContain(_ context.Context, keys []string) (maybe []bool, err error) {
	f.asked = append(f.asked, keys)
	for _, key := range keys {
		maybe = append(maybe, slices.Contains(f.keys, key))
	}
	return maybe, f.err
}

func (f *setFilter) Add(_ context.Context, keys []string) error {
	f.keys = append(f.keys, keys...)
	return f.err
}

func TestFilter(t *testing.T) {
	inBubble(t, "it is asked once, about misses only", func(t *testing.T, store *memory) {
		filter := &setFilter{keys: []string{"b"}}
		store.put("a", "cached", 0)
		values, err := newCache(t, store, strategies.Options{Filter: filter}).
			GetMany(t.Context(), []string{"a", "b", "c"}, loadKeys)
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"a": "cached", "b": "row b"}, values)
		assert.Equal(t, [][]string{{"b", "c"}}, filter.asked)
		assert.Empty(t, store.holds("c"), "a flood must not fill Redis")
	})
	inBubble(t, "an inserted row is readable at once", func(t *testing.T, store *memory) {
		cache := newCache(t, store, strategies.Options{Filter: &setFilter{}})
		_, err := cache.Get(t.Context(), "k", failing(errBroken))
		assert.Equal(t, strategies.ErrNotFound, err)
		require.NoError(t, cache.Write(t.Context(), nil, func(_ context.Context, c *change) error {
			c.Add("k")
			return nil
		}))
		assert.Equal(t, "v", get(t, cache, "k", constant("v")))
	})
	inBubble(t, "its error means maybe", func(t *testing.T, store *memory) {
		cache := newCache(t, store, strategies.Options{Filter: &setFilter{err: errBroken}})
		assert.Equal(t, "v", get(t, cache, "k", constant("v")))
		invalidate(t, cache, "k")
		assert.Empty(t, store.holds("k"))
	})
}

func TestEarlyRefresh(t *testing.T) {
	options := strategies.Options{TTL: time.Minute, Jitter: strategies.Off, EarlyRefresh: 10 * time.Second}
	nearExpiry := func(t *testing.T, store *memory) *stringCache {
		cache := newCache(t, store, options)
		get(t, cache, "k", constant("old"))
		pass(52 * time.Second)
		return cache
	}
	inBubble(t, "a hot key's readers never wait", func(t *testing.T, store *memory) {
		caches := []*stringCache{nearExpiry(t, store), newCache(t, store, options), newCache(t, store, options)}
		var loads atomic.Int32
		for i := range 3000 {
			start := time.Now()
			get(t, caches[i%3], "k", slow("v", time.Second, &loads))
			require.Zero(t, time.Since(start))
			pass(100 * time.Millisecond)
		}
		assert.EqualValues(t, 6, loads.Load(), "one for each 50 seconds, across processes")
		assert.Less(t, store.count("expiry"), 400)
	})
	inBubble(t, "a batch refreshes too, after its request has ended", func(t *testing.T, store *memory) {
		ctx, cancel := context.WithCancel(t.Context())
		values, err := nearExpiry(t, store).GetMany(ctx, []string{"k"}, loadKeys)
		cancel()
		require.NoError(t, err)
		pass(0)
		assert.Equal(t, map[string]string{"k": "old"}, values)
		assert.Equal(t, "row k", store.holds("k"))
	})
	for name, refill := range map[string]string{"a delete": "", "a refill": "new", "a refill with the same bytes": "old"} {
		inBubble(t, name+" wins over a refresh in flight", func(t *testing.T, store *memory) {
			cache := nearExpiry(t, store)
			get(t, cache, "k", slow("overtaken", time.Second, new(atomic.Int32)))
			pass(0)
			if invalidate(t, cache, "k"); refill != "" {
				get(t, cache, "k", constant(refill))
			}
			pass(2 * time.Second)
			assert.Equal(t, refill, store.holds("k"))
		})
	}
	inBubble(t, "a batch's refreshes are bounded", func(t *testing.T, store *memory) {
		var keys []string
		for i := range 100 {
			keys = append(keys, fmt.Sprint(i))
			store.put(keys[i], "old", 9*time.Second)
		}
		var loads atomic.Int32
		_, err := newCache(t, store, options).GetMany(t.Context(), keys,
			func(ctx context.Context, _ []string) (map[string]string, error) {
				_, err := slow("", time.Second, &loads)(ctx)
				return nil, err
			})
		require.NoError(t, err)
		pass(0)
		assert.EqualValues(t, 32, loads.Load())
	})
	inBubble(t, "a failed refresh keeps the value", func(t *testing.T, store *memory) {
		var reported error
		options := options
		options.Hooks.Error = func(_ string, err error) { reported = err }
		store.put("k", "old", time.Second)
		get(t, newCache(t, store, options), "k", func(context.Context) (string, error) { panic("oops") })
		pass(0)
		assert.ErrorContains(t, reported, "oops")
		assert.Equal(t, "old", store.holds("k"))
	})
}
