package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// shardWorld has orders in shop and in the database east, with a running daemon for each. It returns east's.
func shardWorld(t *testing.T, shopOrders, eastOrders string, tags ...string) (*world, *daemontest.Daemon) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB, tags...)
	for _, shard := range [][2]string{{"east", eastOrders}, {"shop", shopOrders}} {
		w.sql(fmt.Sprintf(`CREATE DATABASE IF NOT EXISTS %s; USE %[1]s; CREATE TABLE users (id INT PRIMARY KEY); INSERT INTO users VALUES (1),(2);
			CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
			CREATE TABLE items (order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
			INSERT INTO orders VALUES %s; INSERT INTO items SELECT id FROM orders`, shard[0], shard[1]))
	}
	east := w.twin()
	east.Config["name"], east.Config["rules"] = "east", nil
	east.Rule("east.orders", "order:{id}")
	w.daemon.Rule("shop.orders", "order:{id}")
	east.Rule("east.items", "items:{order_id}")
	w.daemon.Rule("shop.items", "items:{order_id}")
	east.Start()
	w.daemon.Start()
	servertest.Eventually(t, func() error {
		if w.cache.HLen(t.Context(), redisstore.PipelinesKey).Val() != 2 {
			return errors.New("the daemons have not announced themselves")
		}
		return nil
	})
	return w, east
}

// sqlWhileStopped leaves a cascade with no snapshot, so that it sweeps.
func (w *world) sqlWhileStopped(statement string) {
	require.Zero(w.t, w.daemon.Stop())
	w.sql(statement)
	w.daemon.Start()
}

func TestShardsLeaveEachOthersKeysAlone(t *testing.T) {
	w, east := shardWorld(t, "(10,1),(11,2)", "(20,1),(21,2)", "cluster")
	w.fill(`SELECT 'order:11', '{"user_id":2}' UNION SELECT 'order:20', '{"user_id":1}' UNION SELECT 'order:99', '{"user_id":1}'`)
	w.note(w.spared, []string{"order:11", "order:20"})
	w.note(w.doomed, []string{"order:99"})
	w.report(`--wait 200ms --repair {"checked": 2, "stale_keys": ["order:99"]}`)
	w.expect()

	w.goes("order:10", "order:99", "items:10")
	w.stays("order:11", "order:20", "order:21", "items:11", "items:20")
	w.sqlWhileStopped("DELETE FROM users WHERE id=1")
	w.expect()

	// With no word from the other shard, the report vouches for nothing and a sweep takes more.
	require.Zero(t, east.Stop())
	w.fill(`SELECT 'order:20', '{"user_id":1}'`)
	output := w.daemon.Run("report", "--wait", "200ms", "--repair", "--json").Stdout
	require.Contains(t, output, "the pipeline east, which has the same template, did not say")
	w.note(w.doomed, []string{"order:20"})
	w.goes("order:11")
	w.sqlWhileStopped("DELETE FROM users WHERE id=2")
	w.expect()

	w.fill(`SELECT 'order:20', '{"user_id":1}'`)
	w.redis(regexp.MustCompile(`HDEL [^"]*`).FindString(output))
	w.report(`--wait 200ms {"stale_keys": ["order:20"]}`)
}

func TestAKeyThatTwoDatabasesFeedIsNotTakenForAShards(t *testing.T) {
	w, east := shardWorld(t, "(10,1),(11,2)", "(10,1),(11,2)")
	w.goes("order:10")
	w.sqlWhileStopped("DELETE FROM users WHERE id=1")
	w.expect()

	// With no row left here, only the columns tell.
	w.sql("ALTER TABLE east.orders ADD shipped INT NOT NULL")
	east.AwaitLog("cause=ddl")
	w.goes("order:11")
	w.sqlWhileStopped("DELETE FROM users WHERE id=2")
	w.expect()
}

func TestAPipelinesEarlierNameIsNoShard(t *testing.T) {
	w := usersWorld(t, 1)
	w.daemon.Start()
	servertest.Eventually(t, func() error {
		if !strings.Contains(w.cache.HGet(t.Context(), redisstore.PipelinesKey, "default").Val(), `"family":["`) {
			return errors.New("the daemon has not said which database it follows")
		}
		return nil
	})
	require.Zero(t, w.daemon.Stop())
	require.NoError(t, os.RemoveAll(w.daemon.StateDir))
	w.daemon.Config["name"] = "renamed"
	w.fill(`SELECT 'user:7', '{"n":1}'`)
	w.report(`--wait 200ms {"stale_keys": ["user:7"]}`)
}
