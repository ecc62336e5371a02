package bloom_test

import (
	"context"
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
	"github.com/cachecanal/cachecanal/strategies/bloom"
)

// readThroughFilter holds the manual's snippets.
func readThroughFilter(ctx context.Context, client redis.Cmdable, key string) error {
	filter, err := bloom.Open(client, "users")
	if err != nil {
		return err
	}
	cache, err := strategies.New[string](client, strategies.Options{Filter: filter})
	if err != nil {
		return err
	}
	_, err = filter.Build(ctx, bloom.Options{Capacity: 1_000_000, ErrorRate: 0.03, Counting: true},
		func(add func([]string) error) error {
			return add([]string{"user:1", "user:2"}) // Every key that exists, in batches of any size.
		})
	if err != nil {
		return err
	}
	_, err = cache.Get(ctx, key, func(context.Context) (string, error) { return "", errReachedDatabase })
	return err
}

var errReachedDatabase = errors.New("reached the database")

func TestTheManualsSnippets(t *testing.T) {
	t.Parallel()
	client := servertest.Redis(t).Client
	require.ErrorIs(t, readThroughFilter(t.Context(), client, "user:1"), errReachedDatabase)
	require.ErrorIs(t, readThroughFilter(t.Context(), client, "user:3"), strategies.ErrNotFound)
}
