package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/servers"
)

// twin returns another daemon with the same servers and rules.
func (w *world) twin() *daemontest.Daemon {
	twin := daemontest.New(w.t, "")
	for _, section := range []string{"mysql", "redis", "kafka", "rules"} {
		if value, ok := w.daemon.Config[section]; ok {
			twin.Config[section] = value
		}
	}
	return twin
}

func TestTwoDaemonsSideBySide(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		w := newWorld(t, flavor, "kafka")
		w.createUsers(3)
		first, second := w.daemon, w.twin()
		first.Start()
		second.Start()
		w.marked(w.shards[0])

		// The first one's jobs are carried out by the second.
		w.goes("user:1")
		w.stays("user:3")
		w.links["redis"].Cut()
		w.change("id=1")
		w.queued("")
		require.Zero(t, first.Stop())
		w.links["redis"].Mend()
		w.daemon = second
		w.drained()
		w.expect()
		require.NotContains(t, second.Output(), "waiting for MySQL", "one daemon must not push the other off the binlog")

		w.goes("user:2")
		w.stays("user:3")
		first.Start()
		second.Kill()
		w.change("id=2")
		w.daemon = first
		w.expect()
		w.marked(w.shards[0])
		require.EqualValues(t, 2, w.cache.HLen(t.Context(), mark.Key("default", "0")).Val())
	})
}

func TestTwoDaemonsCannotShareAStateDirOrAPort(t *testing.T) {
	w := usersWorld(t, 1)
	w.daemon.Start()
	for field, refusal := range map[string]string{"state_dir": "another cachecanal is using", "listen": "fix: set listen to a free address"} {
		twin := w.twin()
		twin.Set(field, w.daemon.Config[field])
		result := twin.Run("run")
		require.Equal(t, 1, result.Status)
		require.Contains(t, result.Stderr, refusal)
	}
	w.noted("a checkpoint at")
	w.expect()
}
