package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

func (w *world) joinCluster() *servers.Redis {
	node, err := w.shards.Join(w.t.TempDir())
	require.NoError(w.t, err)
	w.t.Cleanup(node.Close)
	return node
}

func (w *world) owner(key string) *servers.Redis {
	i := slices.IndexFunc(w.shards, func(node *servers.Redis) bool { return node.Client.Exists(w.t.Context(), key).Err() == nil })
	require.NotEqual(w.t, -1, i, key)
	return w.shards[i]
}

// moveSlot moves a key's slot as redis-cli does, and calls midway when half of the slot's keys have moved.
func (w *world) moveSlot(key string, to *servers.Redis, midway func()) {
	ctx, from := w.t.Context(), w.owner(key)
	slot := from.Client.ClusterKeySlot(ctx, key).Val()
	setSlot := func(node *servers.Redis, state string, other *servers.Redis) {
		require.NoError(w.t, node.Client.Do(ctx, "cluster", "setslot", slot, state, other.Client.ClusterMyID(ctx).Val()).Err())
	}
	move := func(count int64) {
		for _, key := range from.Client.ClusterGetKeysInSlot(ctx, int(slot), int(count)).Val() {
			require.NoError(w.t, from.Client.Migrate(ctx, servers.Host, servers.Port(to.Addr), key, 0, servertest.Patience).Err())
		}
	}
	count := from.Client.ClusterCountKeysInSlot(ctx, int(slot)).Val()
	setSlot(to, "importing", from)
	setSlot(from, "migrating", to)
	move(count / 2)
	midway()
	move(count + 1)
	for _, node := range append(servers.RedisGroup{to}, w.shards...) {
		setSlot(node, "node", to)
	}
}

func TestAClusterGrowsAndReshardsUnderLoad(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB, "cluster")
	w.sql("CREATE TABLE carts (id INT PRIMARY KEY, shop INT, n INT); INSERT INTO carts SELECT seq, seq % 3, 0 FROM seq_1_to_300")
	w.daemon.Rule("shop.carts", "cart:{{{shop}}}:{id}")
	keys := func(where string) []string {
		return w.query(w.main, "SELECT CONCAT('cart:{', shop, '}:', id) FROM carts WHERE "+where)
	}
	w.daemon.Start()
	w.stays(keys("TRUE")...)
	tenth := 0
	write := func() {
		tenth++
		where := fmt.Sprint("id % 10 = ", tenth)
		w.goes(keys(where)...)
		w.sql("UPDATE carts SET n=1 WHERE " + where)
		w.gone()
	}
	added := w.joinCluster()
	w.marked(w.shards[0])
	w.marked(w.shards[0])
	write()
	// The slot of shop 0 is also that of a mark.
	for _, shop := range []string{"0", "1"} {
		w.moveSlot(shop, added, write)
		write()
	}
	w.marked(added)
	w.expect()

	// A sweep that meets a half-moved slot begins again.
	w.goes(keys("TRUE")...)
	w.moveSlot("2", added, func() {
		w.sql("TRUNCATE carts")
		w.daemon.AwaitLog("slots moved")
	})
	w.expect()
}

func TestOneClusterMasterHangsWhileTheOthersCarryOn(t *testing.T) {
	w := usersWorld(t, 31, "cluster", "kafka")
	hung := w.shards[2]
	var there, elsewhere []string
	for _, key := range w.userKeys("id <= 30") {
		if w.owner(key) == hung {
			there = append(there, key)
		} else {
			elsewhere = append(elsewhere, key)
		}
	}
	for _, node := range w.shards {
		require.NoError(t, node.Client.ConfigSet(t.Context(), "cluster-require-full-coverage", "no").Err())
	}
	w.daemon.Start()
	w.stays("user:31")
	w.put(there)
	w.goes(elsewhere...)
	hung.Signal(syscall.SIGSTOP)
	w.change("id <= 30")
	w.gone()
	w.queued("")
	w.unready(hung.Addr)

	// The others carry on too once the cluster has declared it failed.
	for _, node := range w.shards[:2] {
		require.NoError(t, node.Client.ConfigSet(t.Context(), "cluster-node-timeout", "2000").Err())
	}
	servertest.Eventually(t, func() error {
		if nodes := w.shards[0].Client.ClusterNodes(t.Context()).Val(); !strings.Contains(nodes, ",fail ") {
			return errors.New(nodes)
		}
		return nil
	})
	w.daemon.Stop()
	w.daemon.Launch("run")
	w.goes(elsewhere...)
	w.change("id <= 30")
	w.gone()

	hung.Signal(syscall.SIGCONT)
	w.drained()
	for _, key := range there {
		w.doomed[key] = true
	}
	w.expect()
}

func TestAClusterFailsOverToAReplicaThatLagged(t *testing.T) {
	w := usersWorld(t, 30, "cluster")
	master, replica := w.owner("user:1"), w.joinCluster()
	require.NoError(t, replica.Client.ClusterReplicate(t.Context(), master.Client.ClusterMyID(t.Context()).Val()).Err())
	w.awaitReplication(replica)
	w.daemon.Start()
	w.stays(w.userKeys("id > 1")...)
	w.loseADelete(master, replica, "1")
	master.Kill()
	require.NoError(t, replica.Client.Do(t.Context(), "cluster", "failover", "takeover").Err())
	survivors := slices.DeleteFunc(append(servers.RedisGroup{replica}, w.shards...), func(node *servers.Redis) bool { return node == master })
	servertest.Eventually(t, func() error {
		for _, node := range survivors {
			if slots := fmt.Sprint(node.Client.Do(t.Context(), "cluster", "slots").Val()); strings.Contains(slots, " "+servers.Port(master.Addr)+" ") {
				return fmt.Errorf("the old master still has slots: %s", slots)
			}
		}
		return nil
	})
	require.NoError(t, w.cache.Close())
	w.cache = redis.NewClusterClient(&redis.ClusterOptions{Addrs: survivors.Addrs()})
	w.expect()
}
