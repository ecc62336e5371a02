package strategies_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
)

func TestRedisDown(t *testing.T) {
	for _, operation := range []string{"get", "claim"} {
		inBubble(t, "loads are bounded when "+operation+" fails", func(t *testing.T, store *memory) {
			store.drop(operation, true)
			cache := newCache(t, store, strategies.Options{})
			var loads atomic.Int32
			var readers []<-chan answer
			for range 100 {
				readers = append(readers, begin(t.Context(), cache, slow("v", time.Second, &loads)))
			}
			impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			assert.ErrorIs(t, (<-begin(impatient, cache, constant("v"))).err, context.DeadlineExceeded)
			for _, started := range []int{32, 64, 96, 100} {
				assert.EqualValues(t, started, loads.Load())
				pass(time.Second)
			}
			for _, reader := range readers {
				assert.Equal(t, answer{value: "v"}, <-reader)
			}
		})
	}
	inBubble(t, "a loader may read through the cache", func(t *testing.T, store *memory) {
		store.drop("get", true)
		cache := newCache(t, store, strategies.Options{MaxFallbackLoads: 1})
		assert.Equal(t, "v", get(t, cache, "outer", func(ctx context.Context) (string, error) {
			return cache.Get(ctx, "inner", constant("v"))
		}))
	})
	inBubble(t, "reads stop waiting for it, and notice its return", func(t *testing.T, store *memory) {
		store.drop("get", true)
		cache := newCache(t, store, strategies.Options{})
		for range 3000 {
			get(t, cache, "k", constant("v"))
			pass(time.Millisecond)
		}
		assert.Equal(t, 1000+8, store.count("get"), "all of the first second's, then four a second")
		store.drop("get", false)
		pass(250 * time.Millisecond)
		get(t, cache, "k", constant("v"))
		assert.Equal(t, "v", get(t, cache, "k", failing(errBroken)))
	})
}

func TestRealOutages(t *testing.T) {
	t.Parallel()
	server := servertest.Redis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { _ = client.Close() })
	cache, ctx := newCache(t, strategies.NewRedisStore(client), strategies.Options{}), t.Context()
	works := func(value string) {
		var group sync.WaitGroup
		for i := range 10 {
			group.Go(func() {
				got, err := cache.Get(ctx, fmt.Sprint(value, i), constant(value))
				assert.Equal(t, answer{value: value}, answer{got, err})
			})
		}
		group.Wait()
		values, err := cache.GetMany(ctx, []string{"absent", "hash", value}, loadKeys)
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"hash": "row hash", value: "row " + value}, values)
		invalidate(t, cache, value)
	}

	require.NoError(t, server.Client.HSet(ctx, "hash", "field", "someone else's").Err())
	works("a key of another type")
	assert.Equal(t, "hash", server.Client.Type(ctx, "hash").Val())
	require.NoError(t, server.Client.ConfigSet(ctx, "maxmemory", "1").Err())
	works("full")
	server.Kill()
	works("down")
	require.NoError(t, server.Start())
	servertest.Eventually(t, func() error {
		if get(t, cache, "k", constant("v")); server.Client.Get(ctx, "k").Val() != "v" {
			return errors.New("nothing is cached yet")
		}
		return nil
	})
}
