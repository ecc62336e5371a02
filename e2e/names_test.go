package e2e

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
	"github.com/cachecanal/cachecanal/strategies/bloom"
)

// daemonOn returns a daemon with the world's cache and rules, for another database server.
func (w *world) daemonOn(server *servers.Database) *daemontest.Daemon {
	other := w.twin()
	other.Config["mysql"] = map[string]any{"addr": server.Addr, "user": servers.User, "password": servers.Password}
	return other
}

func TestTwoDatabasesUnderOneName(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		w, elsewhere, ctx := newWorld(t, flavor), newWorld(t, flavor), t.Context()
		w.createUsers(1)
		elsewhere.createUsers(2)
		w.daemon.Config["rules"].([]any)[1].(map[string]any)["bloom"] = "users"
		filter, err := bloom.Open(w.cache, "users")
		require.NoError(t, err)
		cache, err := strategies.New[string](w.cache, strategies.Options{Filter: filter, MaxStaleness: 3 * time.Second})
		require.NoError(t, err)
		// awaitReads waits until a cached key is served or not, and the filter denies the other database's row or not.
		awaitReads := func(vouched bool) {
			t.Helper()
			servertest.Eventually(t, func() error {
				require.NoError(t, w.cache.Set(ctx, "user:1", `"cached"`, 0).Err())
				value, _ := cache.Get(ctx, "user:1", func(context.Context) (string, error) { return "loaded", nil })
				maybe, err := filter.MayContain(ctx, []string{"user:2"})
				if (value == "cached") != vouched || maybe[0] == vouched {
					return errors.Join(errors.New("the daemons' word is not as wanted"), err)
				}
				return nil
			})
		}
		first, second := w.daemon, w.daemonOn(elsewhere.database)
		first.Start()
		awaitReads(true)
		w.daemon = second
		w.refused("'name default is taken' 'name: default-2'")
		first.AwaitReady()

		// One that has a checkpoint starts all the same.
		second.Config["redis"] = elsewhere.daemon.Config["redis"]
		second.Start()
		require.Zero(t, second.Stop())
		second.Config["redis"] = first.Config["redis"]
		second.Launch("run")
		w.unready("is taken")
		w.daemon = first
		w.unready("is taken")
		awaitReads(false)
		w.goes("user:1")
		w.change("id=1")
		w.gone()

		// Its application still reads when it has stopped, and after a restart of the other.
		require.Zero(t, second.Stop())
		require.Zero(t, first.Stop())
		first.Launch("run")
		w.unready("HDEL")
		awaitReads(false)

		require.NoError(t, os.RemoveAll(second.StateDir))
		second.Config["name"], second.Config["rules"] = "default-2", elsewhere.daemon.Config["rules"]
		second.Start()
		w.redis(strings.TrimSpace(regexp.MustCompile(`HDEL .*`).FindString(first.Ready().Error())))
		first.AwaitReady()
		awaitReads(true)
	})
}

func TestDaemonsOnAPrimaryAndItsReplicaShareAName(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		w := newWorld(t, flavor, "replica", "--log-slave-updates")
		w.createUsers(1)
		if flavor == servers.MariaDB {
			account := w.query(w.main, "SELECT CONCAT(user, '@', QUOTE(host)) FROM mysql.user WHERE user = '"+servers.User+"'")
			w.sql("GRANT SLAVE MONITOR ON *.* TO " + strings.Join(account, ", "))
		}
		w.replicated("")
		onPrimary, onReplica := w.daemon, w.daemonOn(w.standby)
		onPrimary.Start()
		w.marked(w.shards[0])
		checked := onReplica.Run("check")
		require.Zero(t, checked.Status, checked.Output())
		onReplica.Start()
		w.expect()

		w.failover("")
		onPrimary.Kill()
		require.Zero(t, onReplica.Stop())
		w.daemon = onReplica
		onReplica.Start()
		w.goes("user:1")
		w.change("id=1")
		w.expect()
	})
}
