package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
)

const (
	anonymous   = "0"
	wentBack    = "may have gone back in time"
	realLooking = "8f1c0a6b5d7e4f3a2b1c0d9e8f7a6b5c4d3e2f1a"
)

var markKey = mark.Key("default", "0")

// snapshot returns a function that takes the server back to now, and leaves its identity and its connections.
func (w *world) snapshot(server *servers.Redis) (goBack func()) {
	const script = `for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', 1, 'REPLACE') end return 1`
	require.NoError(w.t, server.Client.Eval(w.t.Context(), script, nil).Err())
	return func() { assert.NoError(w.t, server.Client.Do(w.t.Context(), "swapdb", 0, 1).Err()) }
}

// behindProxy puts a proxy between the shards and both the daemon and the test.
func (w *world) behindProxy(runID string, shards ...*servers.Redis) *proxy {
	p := startProxy(w.t, runID, shards...)
	w.links["redis"].Redirect(p.addr)
	w.cache = p.client()
	return p
}

// deleteAfterSnapshot has a user's key deleted and marked so, and returns a function that brings it back.
func (w *world) deleteAfterSnapshot(server, marked *servers.Redis, key string) (goBack func()) {
	w.goes(key)
	w.marked(marked)
	goBack = w.snapshot(server)
	w.change("id=" + strings.TrimPrefix(key, "user:"))
	w.gone()
	w.marked(marked)
	w.doomed[key] = true
	return goBack
}

func TestARollbackWhileAMarkIsOnItsWay(t *testing.T) {
	for name, key := range map[string]string{"before its stamp": mark.StampKey("default", "0"), "after its stamps": markKey} {
		t.Run(name, func(t *testing.T) {
			w := usersWorld(t, 3)
			server := w.shards[0]
			p := w.behindProxy("", server)
			w.daemon.Start()
			w.stays("user:2")
			goBack := w.deleteAfterSnapshot(server, server, "user:1")
			// The mark lands, and the daemon's next visit waits for the reader.
			visiting, read := make(chan struct{}), make(chan struct{})
			p.once(func() bool {
				goBack()
				p.once(func() bool { close(visiting); <-read; return false }, "time")
				return false
			}, "hset", key)
			w.change("id=3")
			<-visiting
			cache, err := strategies.New[string](server.Client, strategies.Options{
				MaxStaleness: time.Minute, Codec: strategies.Raw{}, Hooks: strategies.Hooks{Error: func(string, error) {}},
			})
			require.NoError(t, err)
			value, err := cache.Get(t.Context(), "user:1", func(context.Context) (string, error) { return "new", nil })
			close(read)
			require.NoError(t, err)
			require.Equal(t, "new", value)
			w.expect()
		})
	}
}

func TestALostReplyIsNoRollback(t *testing.T) {
	w := usersWorld(t, 2)
	p := w.behindProxy(anonymous, w.shards[0])
	w.daemon.Start()
	w.stays("user:2")
	for _, key := range []string{mark.StampKey("default", "10"), mark.StampKey("default", "0"), markKey} {
		lost := p.once(func() bool { return true }, "hset", key)
		w.change("id=1")
		<-lost
		w.marked(w.shards[0])
	}
	w.expect()
	require.NotContains(t, w.daemon.Output(), wentBack)
}

func TestARollbackIsRememberedUntilItsRemedyIsSaved(t *testing.T) {
	w := usersWorld(t, 2)
	server := w.shards[0]
	w.daemon.Start()
	w.stays("user:2")
	goBack := w.deleteAfterSnapshot(server, server, "user:1")
	w.daemon.Stop()
	w.daemon.Start()
	// From here on the daemon can neither save nor read the log again.
	aside := filepath.Join(t.TempDir(), "state")
	require.NoError(t, os.Rename(w.daemon.StateDir, aside))
	w.links["mysql"].Cut()
	goBack()
	w.daemon.AwaitLog(wentBack)
	visits := func() string {
		return server.Client.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_time")
	}
	for range 2 {
		before := visits()
		servertest.Eventually(t, func() error {
			if visits() == before {
				return errors.New("no visit yet")
			}
			return nil
		})
	}
	w.daemon.Kill()
	require.NoError(t, os.Rename(aside, w.daemon.StateDir))
	w.links["mysql"].Mend()
	w.daemon.Start()
	w.expect()
}

func TestAnAnonymousCache(t *testing.T) {
	w := usersWorld(t, 3)
	server := w.shards[0]
	w.behindProxy(anonymous, server)
	w.put([]string{"user:3"})
	require.NoError(t, server.Client.Save(t.Context()).Err())
	w.daemon.Start()

	w.stays("user:2")
	w.deleteAfterSnapshot(server, server, "user:1")()
	w.expect()

	// An outage may be a failover that lost a delete, and no mark.
	w.stays("user:2")
	w.marked(server)
	w.redis("ACL SETUSER default -hset")
	w.goes("user:1")
	w.change("id=1")
	w.gone()
	w.links["redis"].Cut()
	w.unready("Redis")
	w.redis("ACL SETUSER default +hset")
	w.goes("user:1")
	w.links["redis"].Mend()
	w.expect()
	require.NotContains(t, w.daemon.Output(), "sweeping it")

	// With no mark at all, nothing says that it was only evicted.
	w.marked(server)
	w.daemon.Stop()
	server.Kill()
	require.NoError(t, server.Start())
	require.Equal(t, []string{"user:3"}, server.Client.Keys(t.Context(), "*").Val())
	w.daemon.Start()
	require.Zero(t, server.Client.Exists(t.Context(), "user:3").Val(), "it was ready before the sweep")
}

func TestShardsOfARingWithOneIdentity(t *testing.T) {
	for _, runID := range []string{anonymous, realLooking} {
		t.Run(runID, func(t *testing.T) {
			w := usersWorld(t, 2)
			steady, failing := servertest.Redis(t), w.shards[0]
			w.daemon.Set("redis.addrs", []string{startProxy(t, runID, steady).addr, startProxy(t, runID, failing).addr})
			w.daemon.Set("redis.mode", "ring")
			w.put([]string{"user:1"})
			goBack := w.snapshot(failing)
			w.daemon.Start()
			w.marked(failing)
			require.NoError(t, steady.Client.Set(t.Context(), "user:2", "", 0).Err())
			goBack()
			w.doomed["user:1"] = true
			w.expect()
			require.EqualValues(t, 1, steady.Client.Exists(t.Context(), "user:2").Val(), "the other shard was swept too")
		})
	}
}

func TestOneShardBehindAProxyGoesBack(t *testing.T) {
	w := usersWorld(t, 30)
	shards := []*servers.Redis{w.shards[0], servertest.Redis(t), servertest.Redis(t)}
	p := w.behindProxy("", shards...)
	marked := p.shardOf(markKey)
	keys := w.userKeys("TRUE")
	i := slices.IndexFunc(keys, func(key string) bool { return p.shardOf(key) != marked && p.shardOf(key) != shards[0] })
	w.daemon.Start()
	w.stays(slices.Concat(keys[:i], keys[i+1:])...)
	w.deleteAfterSnapshot(p.shardOf(keys[i]), marked, keys[i])()
	w.expect()
}

// A new serial costs a write of each stamp, and of the checkpoint.
func TestAnIdleDaemonKeepsItsSerial(t *testing.T) {
	w := usersWorld(t, 1)
	w.daemon.Start()
	serial := func() (m struct{ Serial int64 }) {
		w.marked(w.shards[0])
		require.NoError(t, json.Unmarshal([]byte(w.cache.HVals(t.Context(), markKey).Val()[0]), &m))
		return m
	}
	require.Equal(t, serial(), serial())
}
