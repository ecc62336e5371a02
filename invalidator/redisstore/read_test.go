package redisstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

func TestAReaderFollowsAKeyToItsMaster(t *testing.T) {
	ctx, store := t.Context(), openForTest(t, Config{Addrs: servertest.RedisCluster(t).Addrs()})
	client, err := store.Client(ctx)
	require.NoError(t, err)
	require.NoError(t, client.Set(ctx, "user:1", "ann", time.Hour).Err())
	masters, err := store.Masters(ctx)
	require.NoError(t, err)
	var entries []*Entry
	for _, master := range masters { // All but one answer MOVED.
		entries = append(entries, master.Entry("user:1"))
	}
	reader := &Reader{Store: store}
	require.NoError(t, reader.Types(ctx, entries))
	require.NoError(t, reader.Sizes(ctx, entries))
	require.NoError(t, reader.Whole(ctx, entries))
	for _, e := range entries {
		require.Equal(t, []any{"string", int64(3), "ann"}, []any{e.Type, e.Size, e.Text})
	}
}

func TestAKeyThatGoesOrChangesItsTypeReadsAsMissing(t *testing.T) {
	ctx, server := t.Context(), servertest.Redis(t)
	store := openForTest(t, Config{Addrs: []string{server.Addr}})
	require.NoError(t, server.Client.MSet(ctx, "goes", 1, "changes", 1).Err())
	require.NoError(t, server.Client.HSet(ctx, "hash", "field", "value").Err())
	entries, err := store.Entries(ctx, []Location{
		{Target: target.Key("goes")}, {Target: target.Key("changes")}, {Target: target.Field("hash", "other")}, {Target: target.Field("hash", "field")},
	})
	require.NoError(t, err)
	reader := &Reader{Store: store}
	require.NoError(t, reader.Types(ctx, entries))
	require.NoError(t, server.Client.Del(ctx, "goes", "changes").Err())
	require.NoError(t, server.Client.LPush(ctx, "changes", 1).Err())
	require.NoError(t, reader.Whole(ctx, entries))
	for _, e := range entries[:3] {
		require.Equal(t, Missing, e.Type, e.Target)
	}
	require.Equal(t, "value", entries[3].Text)
}
