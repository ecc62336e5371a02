package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
)

func TestWhyMetricsAndMarksKnowWildcardKeys(t *testing.T) {
	w, ctx := usersWorld(t, 2), t.Context()
	w.sql("CREATE TABLE people (name VARCHAR(9) PRIMARY KEY); INSERT INTO people VALUES ('Ann')")
	w.daemon.Rule("shop.users", "wall:{id}:{*}", "{bytes|aced000574}{*|2}user:{id}")
	w.daemon.Rule("shop.people", "login:{name}")
	w.daemon.Start()
	w.goes("wall:1:a")
	w.stays("wall:2:a")
	w.change("id=1")
	w.expect()
	require.Contains(t, w.why("wall:1:a"), "deleted, as one of the keys like wall:1:{*},")
	w.awaitSeries("pattern_keys_total", 1, plenty)
	w.awaitSeries("names_scans_total", 0, 0)
	_, metrics, err := w.daemon.Get("/metrics")
	require.NoError(t, err)
	require.Regexp(t, `cachecanal_names_state\{redis="[^"]+",state="complete"\} 1`, metrics)

	cache, err := strategies.New[string](w.cache, strategies.Options{MaxStaleness: 3 * time.Second, Hooks: strategies.Hooks{Error: func(string, error) {}}})
	require.NoError(t, err)
	awaitServed := func(keys map[string]bool) {
		t.Helper()
		servertest.Eventually(t, func() error {
			for key, served := range keys {
				require.NoError(t, w.cache.Set(ctx, key, `"cached"`, 0).Err())
				if value, _ := cache.Get(ctx, key, func(context.Context) (string, error) { return "loaded", nil }); (value == "cached") != served {
					return fmt.Errorf("%q is %s", key, value)
				}
			}
			return nil
		})
	}
	awaitServed(map[string]bool{"wall:2:a:b": true, "\xac\xed\x00\x05t\x00\x06user:2": true, "login:ANN": true, "wall:x:a": false})

	// Without names, a change leaves some spellings.
	w.redis("ACL SETUSER default -client|tracking")
	w.redis("CLIENT KILL TYPE pubsub")
	w.daemon.AwaitLog("doing without the names")
	w.goes("wall:1:b")
	w.sql("DELETE FROM people; UPDATE users SET n=2 WHERE id=1")
	w.expect()
	w.awaitSeries("names_scans_total", 1, plenty)
	awaitServed(map[string]bool{"wall:2:a:b": true, "login:ann": true, "login:ANN": false})
}
