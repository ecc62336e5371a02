package strategies_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies"
)

var foreignLease = strategies.ReservedPrefix + "1:lease:" + strings.Repeat("f", 32)

func TestLease(t *testing.T) {
	var defaults strategies.Options
	inBubble(t, "any delete voids the fill", func(t *testing.T, store *memory) {
		var discarded []string
		hooks := strategies.Hooks{Discard: func(key string) { discarded = append(discarded, key) }}
		cache := newCache(t, store, strategies.Options{Hooks: hooks})
		reader := begin(t.Context(), cache, slow("old", time.Minute, new(atomic.Int32)))
		assert.Regexp(t, "^\x00cachecanal:1:lease:[0-9a-f]{32}$", store.holds("k"))
		require.NoError(t, store.Delete(t.Context(), []string{"k"}))
		assert.Equal(t, answer{value: "old"}, <-reader)
		assert.Empty(t, store.holds("k"))
		assert.Equal(t, []string{"k"}, discarded)
	})
	inBubble(t, "a read after a write does not join an earlier load", func(t *testing.T, store *memory) {
		cache := newCache(t, store, defaults)
		early := begin(t.Context(), cache, slow("old", time.Second, new(atomic.Int32)))
		invalidate(t, cache, "k")
		late := begin(t.Context(), cache, slow("new", 2*time.Second, new(atomic.Int32)))
		assert.Equal(t, answer{value: "old"}, <-early)
		assert.Equal(t, strategies.KindLease, strategies.KindOf(store.holds("k")), "the later load keeps its lease")
		assert.Equal(t, answer{value: "new"}, <-late)
		assert.Equal(t, "new", store.holds("k"))
	})
	inBubble(t, "not even if the write's delete failed", func(t *testing.T, store *memory) {
		cache := newCache(t, store, defaults)
		early := begin(t.Context(), cache, slow("old", time.Second, new(atomic.Int32)))
		store.drop("delete", true)
		invalidate(t, cache, "k")
		assert.Equal(t, "new", get(t, cache, "k", constant("new")))
		assert.Equal(t, answer{value: "old"}, <-early)
		assert.Equal(t, "new", store.holds("k"))
	})
	inBubble(t, "a dead holder is taken over, with one poller", func(t *testing.T, store *memory) {
		store.put("k", foreignLease, 3*time.Second)
		cache, start := newCache(t, store, defaults), time.Now()
		var loads atomic.Int32
		var readers []<-chan answer
		for range 100 {
			readers = append(readers, begin(t.Context(), cache, slow("v", time.Millisecond, &loads)))
		}
		for _, reader := range readers {
			assert.Equal(t, answer{value: "v"}, <-reader)
		}
		assert.EqualValues(t, 1, loads.Load())
		assert.InDelta(t, 3*time.Second, time.Since(start), float64(60*time.Millisecond))
		assert.Less(t, store.count("get"), 400, "100 pollers would make 6,000")
	})
	inBubble(t, "a claim whose reply was lost is released", func(t *testing.T, store *memory) {
		store.unanswered["claim"] = true
		assert.Equal(t, "v", get(t, newCache(t, store, defaults), "k", constant("v")))
		pass(0)
		assert.Empty(t, store.holds("k"))
	})
	inBubble(t, "a hung loader's lease ends", func(t *testing.T, store *memory) {
		reader := begin(t.Context(), newCache(t, store, defaults), slow("v", time.Hour, new(atomic.Int32)))
		pass(6 * time.Minute)
		assert.Empty(t, store.holds("k"))
		<-reader
	})
	inBubble(t, "a value with the reserved prefix is returned and not cached", func(t *testing.T, store *memory) {
		cache := newCache(t, store, defaults)
		var loads atomic.Int32
		first := begin(t.Context(), cache, slow(foreignLease, time.Second, &loads))
		assert.Equal(t, foreignLease, get(t, cache, "k", slow(foreignLease, time.Second, &loads)))
		assert.Equal(t, answer{value: foreignLease}, <-first)
		assert.EqualValues(t, 1, loads.Load())
		assert.Empty(t, store.holds("k"))
	})
	inBubble(t, "a later format is left alone", func(t *testing.T, store *memory) {
		later, start := strategies.ReservedPrefix+"2:miss", time.Now()
		store.put("k", later, time.Hour)
		assert.Equal(t, "v", get(t, newCache(t, store, defaults), "k", constant("v")))
		assert.Equal(t, later, store.holds("k"))
		assert.Zero(t, time.Since(start))
	})
	inBubble(t, "a batch's ErrNotFound is not another reader's answer", func(t *testing.T, store *memory) {
		cache := newCache(t, store, defaults)
		go func() {
			_, err := cache.GetMany(t.Context(), []string{"k", "absent"},
				func(context.Context, []string) (map[string]string, error) {
					time.Sleep(time.Second)
					return nil, strategies.ErrNotFound
				})
			assert.ErrorIs(t, err, strategies.ErrNotFound)
		}()
		pass(0)
		assert.Equal(t, "v", get(t, cache, "k", constant("v")))
	})
	inBubble(t, "overlapping batches load each key once", func(t *testing.T, store *memory) {
		caches := []*stringCache{newCache(t, store, defaults), newCache(t, store, defaults)}
		var loads atomic.Int32
		var group sync.WaitGroup
		for i := range 20 {
			group.Go(func() {
				keys := []string{fmt.Sprint((i + 2) % 20), "absent", fmt.Sprint(i), fmt.Sprint((i + 1) % 20)}
				values, err := caches[i%2].GetMany(t.Context(), keys,
					func(ctx context.Context, keys []string) (map[string]string, error) {
						loads.Add(int32(len(keys)))
						time.Sleep(time.Second)
						return loadKeys(ctx, keys)
					})
				want, _ := loadKeys(t.Context(), keys)
				assert.NoError(t, err)
				assert.Equal(t, want, values)
			})
		}
		group.Wait()
		assert.EqualValues(t, 21, loads.Load())
	})
}

func TestWaitingForAnotherReadersLoad(t *testing.T) {
	for _, strategy := range collapsing() {
		options := strategies.Options{Strategy: strategy}
		inBubble(t, strategy.Name+": a load that outlasts LeaseTTL still fills", func(t *testing.T, store *memory) {
			var loads atomic.Int32
			first := begin(t.Context(), newCache(t, store, options), slow("v", 8*time.Second, &loads))
			assert.Equal(t, "v", get(t, newCache(t, store, options), "k", slow("other", 0, &loads)))
			assert.Equal(t, answer{value: "v"}, <-first)
			assert.EqualValues(t, 1, loads.Load())
		})
		inBubble(t, strategy.Name+": nobody waits past MaxWait", func(t *testing.T, store *memory) {
			cache, start := newCache(t, store, options), time.Now()
			first := begin(t.Context(), cache, slow("v", time.Minute, new(atomic.Int32)))
			local := begin(t.Context(), cache, constant("own"))
			remote := begin(t.Context(), newCache(t, store, options), constant("own"))
			assert.Equal(t, answer{value: "own"}, <-local)
			assert.Equal(t, answer{value: "own"}, <-remote)
			assert.InDelta(t, 10*time.Second, time.Since(start), float64(60*time.Millisecond))
			<-first
		})
		inBubble(t, strategy.Name+": an error releases waiters and is not cached", func(t *testing.T, store *memory) {
			cache, start := newCache(t, store, options), time.Now()
			first := begin(t.Context(), cache, func(context.Context) (string, error) {
				time.Sleep(time.Second)
				return "partial", errBroken
			})
			local := begin(t.Context(), cache, constant("v"))
			remote := begin(t.Context(), newCache(t, store, options), constant("v"))
			assert.Equal(t, answer{err: errBroken}, <-first)
			assert.Equal(t, answer{err: errBroken}, <-local)
			assert.Equal(t, answer{value: "v"}, <-remote)
			assert.Less(t, time.Since(start), 1100*time.Millisecond)
		})
		inBubble(t, strategy.Name+": a panic reaches its caller and releases waiters", func(t *testing.T, store *memory) {
			cache, start := newCache(t, store, options), time.Now()
			go assert.PanicsWithValue(t, "oops", func() {
				_, _ = cache.Get(t.Context(), "k", func(context.Context) (string, error) {
					time.Sleep(time.Second)
					panic("oops")
				})
			})
			pass(0)
			assert.Equal(t, "v", get(t, cache, "k", constant("v")))
			assert.Equal(t, time.Second, time.Since(start))
		})
		inBubble(t, strategy.Name+": a cancellation fails only its caller", func(t *testing.T, store *memory) {
			cache, elsewhere, start := newCache(t, store, options), newCache(t, store, options), time.Now()
			soon, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			sooner, cancel := context.WithTimeout(t.Context(), time.Second/2)
			defer cancel()
			holder := begin(soon, cache, slow("v", time.Hour, new(atomic.Int32)))
			waiter, poller := begin(sooner, cache, constant("v")), begin(sooner, elsewhere, constant("v"))
			local, remote := begin(t.Context(), cache, constant("v")), begin(t.Context(), elsewhere, constant("v"))
			for _, reader := range []<-chan answer{holder, waiter, poller} {
				assert.ErrorIs(t, (<-reader).err, context.DeadlineExceeded)
			}
			assert.Equal(t, answer{value: "v"}, <-local)
			assert.Equal(t, answer{value: "v"}, <-remote)
			assert.Less(t, time.Since(start), 1100*time.Millisecond)
		})
	}
}
