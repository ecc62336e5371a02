package strategies_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cachecanal/cachecanal/strategies"
	"github.com/cachecanal/cachecanal/strategies/lock"
)

// oneLock is a Locker with a single lock, whatever the name.
type oneLock struct {
	held, lost chan struct{}
	err        error
}

func newOneLock() *oneLock { return &oneLock{held: make(chan struct{}, 1), lost: make(chan struct{})} }

func (l *oneLock) Lock(ctx context.Context, _ string) (lock.Lock, error) {
	if l.err != nil {
		return nil, l.err
	}
	select {
	case l.held <- struct{}{}:
		return l, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *oneLock) TryLock(context.Context, string) (lock.Lock, error) { return nil, lock.ErrHeld }
func (l *oneLock) Unlock(context.Context) error                       { <-l.held; return nil }
func (l *oneLock) Lost() <-chan struct{}                              { return l.lost }
func (l *oneLock) Token() (uint64, bool)                              { return 0, false }

func TestDoubleCheckedLockOnAnyLocker(t *testing.T) {
	on := func(t *testing.T, store *memory, locker lock.Locker) *stringCache {
		return newCache(t, store, strategies.Options{Strategy: strategies.DoubleCheckedLock(locker)})
	}
	inBubble(t, "one load", func(t *testing.T, store *memory) {
		locker := newOneLock()
		var loads atomic.Int32
		first := begin(t.Context(), on(t, store, locker), slow("v", time.Second, &loads))
		assert.Equal(t, "v", get(t, on(t, store, locker), "k", slow("other", 0, &loads)))
		assert.Equal(t, answer{value: "v"}, <-first)
		assert.EqualValues(t, 1, loads.Load())
		assert.Empty(t, locker.held)
		assert.Zero(t, store.count("claim"))
	})
	inBubble(t, "readers do not go one at a time when nothing gets cached", func(t *testing.T, store *memory) {
		store.drop("set", true)
		cache, start := on(t, store, newOneLock()), time.Now()
		var readers []<-chan answer
		for range 30 {
			readers = append(readers, begin(t.Context(), cache, slow("v", time.Second, new(atomic.Int32))))
		}
		for _, reader := range readers {
			assert.Equal(t, answer{value: "v"}, <-reader)
		}
		assert.Equal(t, 4*time.Second, time.Since(start))
	})
	inBubble(t, "a lost lock does not fill", func(t *testing.T, store *memory) {
		locker := newOneLock()
		reader := begin(t.Context(), on(t, store, locker), slow("v", time.Second, new(atomic.Int32)))
		close(locker.lost)
		assert.Equal(t, answer{value: "v"}, <-reader)
		assert.Empty(t, store.holds("k"))
	})
	inBubble(t, "a locker that is down or stuck does not fail the read", func(t *testing.T, store *memory) {
		assert.Equal(t, "v", get(t, on(t, store, &oneLock{err: errBroken}), "k", constant("v")))
		stuck := newOneLock()
		stuck.held <- struct{}{}
		assert.Equal(t, "v", get(t, on(t, store, stuck), "k", constant("v")))
	})
}
