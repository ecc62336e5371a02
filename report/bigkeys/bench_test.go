package bigkeys_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// BenchmarkDeleteMillionElements reports for how long Redis serves nobody else, by its own slow log, when a hash of
// a million fields is deleted by the daemon, and by a plain DEL.
func BenchmarkDeleteMillionElements(b *testing.B) {
	server, ctx := servertest.Redis(b, "--slowlog-log-slower-than", "0", "--lazyfree-lazy-user-del", "no"), b.Context()
	store := redisstore.Open(redisstore.Config{Addrs: []string{server.Addr}})
	defer store.Close()
	stall := func(remove func() error) (longest time.Duration) {
		for first := 0; first < 1_000_000; first += 50_000 {
			require.NoError(b, server.Client.Eval(ctx, "for i = 1, 50000 do redis.call('HSET', 'big', ARGV[1] + i, 'x') end return 1", nil, first).Err())
		}
		require.EqualValues(b, 1_000_000, server.Client.HLen(ctx, "big").Val())
		require.NoError(b, server.Client.Do(ctx, "slowlog", "reset").Err())
		require.NoError(b, remove())
		require.Zero(b, server.Client.Exists(ctx, "big").Val())
		for _, entry := range server.Client.SlowLogGet(ctx, 100).Val() {
			if entry.Args[len(entry.Args)-1] == "big" {
				longest = max(longest, entry.Duration)
			}
		}
		return longest
	}
	for b.Loop() {
		b.ReportMetric(stall(func() error { return server.Client.Del(ctx, "big").Err() }).Seconds()*1000, "DEL-stall-ms")
		b.ReportMetric(stall(func() error { return store.Delete(ctx, target.Keys("big")).Err() }).Seconds()*1000, "daemon-stall-ms")
	}
}
