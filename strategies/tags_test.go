package strategies_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
)

func getTagged(t testing.TB, cache *stringCache, key string, load loader, tags ...string) string {
	t.Helper()
	value, err := cache.GetTagged(t.Context(), key, tags, load)
	require.NoError(t, err)
	return value
}

// testTags is part of the stores' contract.
func testTags(t *testing.T, store strategies.Store) {
	cache := newCache(t, store, strategies.Options{Hooks: strategies.Hooks{Error: func(op string, err error) { t.Error(op, err) }}})
	const orders, prices = "tag:orders:{7}", "tag:prices:{7}"
	pages := func(load loader) []string {
		return []string{getTagged(t, cache, "page:{7}:1", load, orders), getTagged(t, cache, "page:{7}:2", load, orders, prices)}
	}
	pages(constant("a"))
	assert.Equal(t, []string{"a", "a"}, pages(failing(errBroken)))
	invalidate(t, cache, prices)
	assert.Equal(t, []string{"a", "b"}, pages(constant("b")))
	invalidate(t, cache, orders)
	assert.Equal(t, []string{"c", "c"}, pages(constant("c")), "the first page's return to the tag must not vouch for the second")

	invalidate(t, cache, orders)
	getTagged(t, cache, "page:{7}:1", func(context.Context) (string, error) {
		invalidate(t, cache, orders)
		return "read before the write", nil
	}, orders)
	assert.Equal(t, []string{"d", "d"}, pages(constant("d")))

	expiry, err := store.Expiry(t.Context(), orders)
	require.NoError(t, err)
	assert.InDelta(t, 2*time.Hour, expiry.Left, float64(5*time.Minute))
}

func TestTags(t *testing.T) {
	inBubble(t, "concurrent misses share a load, but not across a write", func(t *testing.T, store *memory) {
		for _, deleteFails := range []bool{false, true} {
			cache, loads, key := newCache(t, store, strategies.Options{}), new(atomic.Int32), strconv.FormatBool(deleteFails)
			var row atomic.Int32
			load := func(ctx context.Context) (string, error) {
				return slow(strconv.Itoa(int(row.Load())), time.Second, loads)(ctx)
			}
			for range 3 {
				go func() { _, _ = cache.GetTagged(t.Context(), key, []string{"tag"}, load) }()
			}
			pass(0)
			assert.EqualValues(t, 1, loads.Load())
			row.Store(1)
			store.drop("delete", deleteFails)
			invalidate(t, cache, "tag")
			assert.Equal(t, "1", getTagged(t, cache, key, load, "tag"))
			pass(time.Minute)
		}
	})
	inBubble(t, "a busy tag still expires, and its values too", func(t *testing.T, store *memory) {
		cache := newCache(t, store, strategies.Options{TTL: strategies.Off})
		getTagged(t, cache, "first", constant("v"), "tag")
		pass(23 * time.Hour)
		getTagged(t, cache, "second", constant("v"), "tag")
		_, tagLeft := store.peek("tag")
		_, valueLeft := store.peek("second")
		assert.Equal(t, []time.Duration{time.Hour, 24 * time.Hour}, []time.Duration{tagLeft, valueLeft})
	})
}

func TestTagsThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": servertest.Redis(t).Addr}})
	defer ring.Close()
	sharded, err := strategies.New[string](ring, strategies.Options{})
	require.NoError(t, err)
	refusal := func(cache *stringCache, key string, tags ...string) error {
		_, err := cache.GetTagged(t.Context(), key, tags, constant("v"))
		return err
	}
	assert.NoError(t, refusal(sharded, "page:{7}:1", "tag:{7}", "7"))
	assert.ErrorContains(t, refusal(sharded, "page:7", "tag:7"), "another shard")
	assert.ErrorContains(t, refusal(sharded, "page:{}{7}", "tag:{}{7}"), "another shard")
	assert.ErrorContains(t, refusal(sharded, "page", "page"), "its own tag")
	assert.ErrorContains(t, refusal(sharded, "page", make([]string, 101)...), "too many")
	assert.ErrorContains(t, refusal(newCache(t, newMemory(), strategies.Options{Strategy: strategies.Binlog()}), "page", "tag"), "use Lease()")
}
