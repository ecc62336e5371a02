package strategies_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/simulator"
	"github.com/cachecanal/cachecanal/strategies"
)

var errBroken = errors.New("broken")

// memory is the simulated store, made safe for goroutines. With testing/synctest it lets a test hold real
// goroutines at an exact point, and skip over TTLs. The contract suite keeps it true to Redis.
type memory struct {
	mu    sync.Mutex
	store *simulator.MemoryStore
	// dropped operations fail without happening, and unanswered ones fail after.
	dropped, unanswered map[string]bool
	calls               map[string]int
}

func newMemory() *memory {
	start := time.Now()
	return &memory{
		store:   simulator.NewMemoryStore(func() time.Duration { return time.Since(start) }),
		dropped: map[string]bool{}, unanswered: map[string]bool{}, calls: map[string]int{},
	}
}

func call[T any](ctx context.Context, m *memory, operation string, f func() (T, error)) (none T, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls[operation]++; m.dropped[operation] {
		return none, errBroken
	}
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	result, err := f()
	if m.unanswered[operation] {
		return none, errBroken
	}
	return result, err
}

func (m *memory) Get(ctx context.Context, key string) ([]byte, error) {
	return call(ctx, m, "get", func() ([]byte, error) { return m.store.Get(ctx, key) })
}

func (m *memory) GetMany(ctx context.Context, keys []string) ([][]byte, error) {
	return call(ctx, m, "get", func() ([][]byte, error) { return m.store.GetMany(ctx, keys) })
}

func (m *memory) Inspect(ctx context.Context, query strategies.Query) ([]strategies.Finding, error) {
	return call(ctx, m, "get", func() ([]strategies.Finding, error) { return m.store.Inspect(ctx, query) })
}

func (m *memory) Set(ctx context.Context, entries []strategies.Entry) error {
	_, err := call(ctx, m, "set", func() (any, error) { return nil, m.store.Set(ctx, entries) })
	return err
}

func (m *memory) Claim(ctx context.Context, entries []strategies.Entry) ([][]byte, error) {
	return call(ctx, m, "claim", func() ([][]byte, error) { return m.store.Claim(ctx, entries) })
}

func (m *memory) Swap(ctx context.Context, swaps []strategies.Swap) ([]bool, error) {
	return call(ctx, m, "swap", func() ([]bool, error) { return m.store.Swap(ctx, swaps) })
}

func (m *memory) Delete(ctx context.Context, keys []string) error {
	_, err := call(ctx, m, "delete", func() (any, error) { return nil, m.store.Delete(ctx, keys) })
	return err
}

func (m *memory) Expiry(ctx context.Context, key string) (strategies.Expiry, error) {
	return call(ctx, m, "expiry", func() (strategies.Expiry, error) { return m.store.Expiry(ctx, key) })
}

func (m *memory) drop(operation string, dropped bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropped[operation] = dropped
}

func (m *memory) count(operation string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.calls[operation]
}

// peek returns what key holds, and for how long.
func (m *memory) peek(key string) (string, time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, _ := m.store.Get(context.Background(), key)
	expiry, _ := m.store.Expiry(context.Background(), key)
	return string(value), expiry.Left
}

func (m *memory) holds(key string) string {
	value, _ := m.peek(key)
	return value
}

func (m *memory) put(key, value string, ttl time.Duration) {
	_ = m.Set(context.Background(), []strategies.Entry{{Key: key, Value: []byte(value), TTL: ttl}})
}

// inBubble runs a subtest in virtual time, on a new store.
func inBubble(t *testing.T, name string, test func(*testing.T, *memory)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, newMemory()) })
	})
}

// pass lets virtual time go by, and then lets every goroutine run until it blocks.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

type (
	stringCache = strategies.Cache[string]
	change      = strategies.Change[string]
	loader      = func(context.Context) (string, error)
)

func newCache(t testing.TB, store strategies.Store, options strategies.Options) *stringCache {
	t.Helper()
	if options.Codec == nil {
		options.Codec = strategies.Raw{}
	}
	if options.Hooks.Error == nil {
		options.Hooks.Error = func(string, error) {}
	}
	cache, err := strategies.NewOnStore[string](store, options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, cache.Close(context.Background())) })
	return cache
}

func constant(value string) loader { return slow(value, 0, new(atomic.Int32)) }

func failing(err error) loader { return func(context.Context) (string, error) { return "", err } }

func slow(value string, takes time.Duration, loads *atomic.Int32) loader {
	return func(ctx context.Context) (string, error) {
		loads.Add(1)
		select {
		case <-time.After(takes):
			return value, nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func get(t testing.TB, cache *stringCache, key string, load loader) string {
	t.Helper()
	value, err := cache.Get(t.Context(), key, load)
	require.NoError(t, err)
	return value
}

func invalidate(t testing.TB, cache *stringCache, keys ...string) {
	t.Helper()
	require.NoError(t, cache.Write(t.Context(), keys, func(context.Context, *change) error { return nil }))
}

type answer struct {
	value string
	err   error
}

// begin starts a Get of "k", and returns once it has blocked or ended.
func begin(ctx context.Context, cache *stringCache, load loader) <-chan answer {
	done := make(chan answer, 1)
	go func() {
		value, err := cache.Get(ctx, "k", load)
		done <- answer{value, err}
	}()
	synctest.Wait()
	return done
}

func loadKeys(_ context.Context, keys []string) (map[string]string, error) {
	values := map[string]string{}
	for _, key := range keys {
		if key != "absent" {
			values[key] = "row " + key
		}
	}
	return values, nil
}

// collapsing are the strategies that make one load of concurrent misses.
func collapsing() []strategies.Strategy {
	return []strategies.Strategy{strategies.Lease(), strategies.DoubleCheckedLock(nil)}
}
