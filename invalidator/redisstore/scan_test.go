package redisstore

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

func fill(t *testing.T, client *redis.Client, prefix string, count int) (keys []string) {
	pipeline := client.Pipeline()
	for i := range count {
		keys = append(keys, fmt.Sprint(prefix, i))
		pipeline.Set(t.Context(), keys[i], 1, 0)
	}
	_, err := pipeline.Exec(t.Context())
	require.NoError(t, err)
	return keys
}

func TestAScanFindsThePatternsKeysOnEveryMaster(t *testing.T) {
	shards := servers.RedisGroup{servertest.Redis(t), servertest.Redis(t)}
	want, found := map[string][]string{}, map[string][]string{}
	for i, shard := range shards {
		want[shard.Addr] = fill(t, shard.Client, fmt.Sprint("user:", i, ":"), 100)
		fill(t, shard.Client, "other:", 100)
	}
	steps := 0
	store := openForTest(t, Config{Addrs: shards.Addrs(), Mode: Ring})
	require.NoError(t, store.Scan(t.Context(), "user:*", Pace(0, 10), func(master *Master, keys []string) error {
		found[master.Addr], steps = append(found[master.Addr], keys...), steps+1
		return nil
	}))
	for addr, keys := range want {
		require.Equal(t, slices.Sorted(slices.Values(keys)), slices.Compact(slices.Sorted(slices.Values(found[addr]))))
	}
	require.Greater(t, steps, 20)
}

func TestAScanFailsWhenItsConnectionIsLost(t *testing.T) {
	server := servertest.Redis(t)
	fill(t, server.Client, "user:", 100)
	store := openForTest(t, Config{Addrs: []string{server.Addr}})
	err := store.Scan(t.Context(), "*", Pace(0, 10), func(*Master, []string) error {
		return server.Client.ClientKillByFilter(t.Context(), "TYPE", "normal").Err()
	})
	require.ErrorContains(t, err, "scan Redis at "+server.Addr)
}

func TestACursorWalksOverAHashsFields(t *testing.T) {
	client, want := servertest.Redis(t).Client, map[string]string{}
	for i := range 1000 {
		want[fmt.Sprint("field", i)] = "value"
	}
	require.NoError(t, client.HSet(t.Context(), "hash", want).Err())
	var found []string
	for cursor := FieldCursor("hash", Pace(0, 100)); !cursor.Done(); {
		fields, err := cursor.Next(t.Context(), client)
		require.NoError(t, err)
		require.Less(t, len(fields), len(want))
		found = append(found, fields...)
	}
	require.Equal(t, slices.Sorted(maps.Keys(want)), slices.Compact(slices.Sorted(slices.Values(found))))
}
