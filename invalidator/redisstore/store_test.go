package redisstore

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

func openForTest(t *testing.T, config Config) *Store {
	config.Logger = slog.New(slog.DiscardHandler)
	store := Open(config)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func TestWaitingCannotCureTheseSetUps(t *testing.T) {
	master := servertest.Redis(t)
	sentinel, guarded := servertest.Sentinel(t, master), servertest.Sentinel(t, master)
	require.NoError(t, guarded.Client.ACLSetUser(t.Context(), "default", ">another").Err())
	for fix, config := range map[string]Config{
		"correct redis.db":          {Addrs: []string{master.Addr}, DB: 99},
		"correct redis.username":    {Addrs: []string{master.Addr}, Username: "nobody", Password: servers.Password},
		"correct redis.master_name": {Addrs: []string{sentinel.Addr}, Mode: Sentinel, MasterName: "other"},
		"redis.sentinel_password":   {Addrs: []string{guarded.Addr}, Mode: Sentinel, MasterName: servers.SentinelMaster},
		"not a proxy":               {Addrs: []string{servertest.Redis(t, "--rename-command", "SCAN", "").Addr}},
		"remove redis.db":           {Addrs: []string{servertest.RedisCluster(t)[0].Addr}, DB: 1},
	} {
		_, problems := openForTest(t, config).Check(t.Context(), "default", nil)
		require.Len(t, problems, 1, fix)
		require.ErrorContains(t, problems[0], fix)
		require.NotErrorIs(t, problems[0], trouble.ErrUnreachable)
	}
}

func TestASweepRequestIsFoundWhicheverShardIsAsked(t *testing.T) {
	shards := servers.RedisGroup{servertest.Redis(t), servertest.Redis(t)}
	require.NoError(t, openForTest(t, Config{Addrs: shards.Addrs(), Mode: Ring}).RequestSweep(t.Context(), "default", "a gap"))
	for _, shard := range shards {
		request, err := openForTest(t, Config{Addrs: []string{shard.Addr}}).SweepRequest(t.Context(), "default")
		require.NoError(t, err)
		require.Equal(t, "a gap", request.Reason)
	}
}

func TestAMasterThatIsKnownToBeDownIsLeftAloneUntilAProbe(t *testing.T) {
	server, keys := servertest.Redis(t), target.Keys("a")
	link := servertest.Link(t, server.Addr)
	store := openForTest(t, Config{Addrs: []string{link.Addr}})
	masters, err := store.Masters(t.Context())
	require.NoError(t, err)
	failed := func() []target.Target {
		failures, _ := store.DeleteWith(t.Context(), keys, DeleteOptions{SkipDown: true})
		return failures.Targets()
	}
	link.Cut()
	require.Equal(t, keys, failed())
	link.Mend()
	require.Equal(t, keys, failed())

	visit, err := masters[0].Visit(t.Context(), "default", "daemon")
	require.NoError(t, err)
	visit.Close()
	require.Empty(t, store.Down())
	require.Empty(t, failed())
}
