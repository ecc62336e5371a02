package live

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/strategies"
)

// scratchTTL replaces every TTL. A schedule runs in virtual time, so a slow network must not expire its leases;
// and a replay that is killed must leave nothing for good.
const scratchTTL = 10 * time.Minute

// prefixedStore keeps a replay's keys apart from everyone else's.
type prefixedStore struct {
	strategies.Store
	prefix  string
	touched map[string]bool
}

func (s *prefixedStore) key(key string) string {
	s.touched[key] = true
	return s.prefix + key
}

func (s *prefixedStore) entry(entry strategies.Entry) strategies.Entry {
	return strategies.Entry{
		Key: s.key(entry.Key), Value: entry.Value, TTL: scratchTTL, Tags: each(entry.Tags, s.key), TagTTL: scratchTTL,
	}
}

func (s *prefixedStore) clear(ctx context.Context) error {
	return s.Delete(ctx, slices.Collect(maps.Keys(s.touched)))
}

func (s *prefixedStore) Get(ctx context.Context, key string) ([]byte, error) {
	return s.Store.Get(ctx, s.key(key))
}

func (s *prefixedStore) GetMany(ctx context.Context, keys []string) ([][]byte, error) {
	return s.Store.GetMany(ctx, each(keys, s.key))
}

func (s *prefixedStore) Inspect(ctx context.Context, query strategies.Query) ([]strategies.Finding, error) {
	query.Keys, query.Tags = each(query.Keys, s.key), each(query.Tags, s.key)
	return s.Store.Inspect(ctx, query)
}

func (s *prefixedStore) Set(ctx context.Context, entries []strategies.Entry) error {
	return s.Store.Set(ctx, each(entries, s.entry))
}

func (s *prefixedStore) Claim(ctx context.Context, entries []strategies.Entry) ([][]byte, error) {
	return s.Store.Claim(ctx, each(entries, s.entry))
}

func (s *prefixedStore) Swap(ctx context.Context, swaps []strategies.Swap) ([]bool, error) {
	return s.Store.Swap(ctx, each(swaps, func(swap strategies.Swap) strategies.Swap {
		swap.Entry = s.entry(swap.Entry)
		return swap
	}))
}

func (s *prefixedStore) Delete(ctx context.Context, keys []string) error {
	return s.Store.Delete(ctx, each(keys, s.key))
}

func (s *prefixedStore) Expiry(ctx context.Context, key string) (strategies.Expiry, error) {
	return s.Store.Expiry(ctx, s.key(key))
}

func each[T any](items []T, change func(T) T) []T {
	changed := make([]T, len(items))
	for i, item := range items {
		changed[i] = change(item)
	}
	return changed
}
