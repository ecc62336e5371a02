package servertest

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
)

func TestDatabaseKeepsItsDataAcrossAKill(t *testing.T) {
	for _, flavor := range servers.Flavors {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			database := Database(t, flavor)
			_, err := database.Root.Exec("CREATE DATABASE d; CREATE TABLE d.t (n INT); INSERT INTO d.t VALUES (7)")
			require.NoError(t, err)
			database.Kill()
			require.NoError(t, database.Start())
			var n int
			require.NoError(t, database.Root.QueryRow("SELECT n FROM d.t").Scan(&n))
			require.Equal(t, 7, n)
		})
	}
}

func TestLinkCanBeCutAndMended(t *testing.T) {
	link := Link(t, Redis(t).Addr)
	client := redis.NewClient(&redis.Options{Addr: link.Addr, MaxRetries: -1})
	defer client.Close()
	require.NoError(t, client.Ping(t.Context()).Err())
	link.Cut()
	require.Error(t, client.Ping(t.Context()).Err())
	link.Mend()
	require.NoError(t, client.Ping(t.Context()).Err())
}

func TestSentinelAndClusterServe(t *testing.T) {
	for _, client := range []redis.UniversalClient{
		redis.NewFailoverClient(&redis.FailoverOptions{
			MasterName: servers.SentinelMaster, SentinelAddrs: []string{Sentinel(t, Redis(t)).Addr},
		}),
		redis.NewClusterClient(&redis.ClusterOptions{Addrs: RedisCluster(t).Addrs()}),
	} {
		require.NoError(t, client.Set(t.Context(), "k", "v", 0).Err())
		require.NoError(t, client.Close())
	}
}
