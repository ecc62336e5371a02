package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
	"github.com/cachecanal/cachecanal/strategies/bloom"
)

// fedFilter is the filter of shop.users, which starts with the ids from 1 to 4,999.
type fedFilter struct {
	*world
	*bloom.Filter
}

func newFedFilter(t *testing.T, settings map[string]any, tags ...string) fedFilter {
	w := newWorld(t, servers.MariaDB, tags...)
	w.sql("CREATE TABLE teams (id INT PRIMARY KEY); INSERT INTO teams VALUES (1)")
	w.sql("CREATE TABLE users (id INT PRIMARY KEY, team INT, FOREIGN KEY (team) REFERENCES teams (id) ON DELETE SET NULL)")
	w.sql("INSERT INTO users SELECT seq, 1 FROM seq_1_to_4999")
	settings["name"] = "users"
	w.daemon.Rule("shop.users", "user:{id}")["bloom"] = settings
	filter, err := bloom.Open(w.cache, "users")
	require.NoError(t, err)
	return fedFilter{w, filter}
}

func userKeys(first, count int) (keys []string) {
	for id := first; id < first+count; id++ {
		keys = append(keys, fmt.Sprint("user:", id))
	}
	return keys
}

func (f fedFilter) denied(keys []string) int {
	maybe, err := f.MayContain(f.t.Context(), keys)
	require.NoError(f.t, err)
	return len(slices.DeleteFunc(maybe, func(maybe bool) bool { return maybe }))
}

// awaitDenials waits until it denies nearly all absent keys, or none.
func (f fedFilter) awaitDenials(wanted bool) {
	f.t.Helper()
	servertest.Eventually(f.t, func() error {
		if denied := f.denied(userKeys(9_000_000, 500)); wanted && denied < 485 || !wanted && denied > 0 {
			return fmt.Errorf("it denies %d of 500", denied)
		}
		return nil
	})
}

func (f fedFilter) expectComplete(builds int) {
	f.t.Helper()
	servertest.Eventually(f.t, func() error {
		if got := strings.Count(f.daemon.Output(), "built the Bloom filter"); got < builds {
			return fmt.Errorf("%d builds", got)
		}
		return nil
	})
	f.expect()
	f.awaitDenials(true)
	require.Zero(f.t, f.denied(f.query(f.other, "SELECT CONCAT('user:', id) FROM shop.users")))
}

func TestAFedFilterStopsAFlood(t *testing.T) {
	t.Parallel()
	const flood, rate = 100_000, 0.01
	// The bound is loose so that a slow machine does not turn the filter off.
	f := newFedFilter(t, map[string]any{"error_rate": rate, "max_lag": "1m"}, "cluster")
	f.daemon.Start()
	f.awaitDenials(true)
	cache, err := strategies.New[int](f.cache, strategies.Options{Filter: f.Filter, MissTTL: time.Hour})
	require.NoError(t, err)
	get := func(id int) error {
		_, err := cache.Get(t.Context(), fmt.Sprint("user:", id), func(context.Context) (found int, err error) {
			if err = f.database.Root.QueryRow("SELECT id FROM shop.users WHERE id=?", id).Scan(&found); errors.Is(err, sql.ErrNoRows) {
				err = strategies.ErrNotFound
			}
			return found, err
		})
		return err
	}

	var reached atomic.Int64
	var group errgroup.Group
	steps := make(chan int)
	group.Go(func() error {
		defer close(steps)
		for step := range flood / 1000 {
			steps <- step
			if _, err := cache.GetMany(t.Context(), userKeys(1_000_000+step*1000, 1000), func(_ context.Context, keys []string) (map[string]int, error) {
				reached.Add(int64(len(keys)))
				return nil, nil
			}); err != nil {
				return err
			}
		}
		return nil
	})
	for step := range steps {
		id := 5000 + step*50
		assert.ErrorIs(t, get(id), strategies.ErrNotFound)
		assert.NoError(t, cache.Write(t.Context(), userKeys(id, 1), func(context.Context, *strategies.Change[int]) error {
			_, err := f.database.Root.Exec("INSERT INTO shop.users (id) VALUES (?)", id)
			return err
		}))
		assert.NoError(t, get(id), "a row inserted through Write is readable at once")

		// Someone else's rows, of which one has a cached miss. By the time that is gone, they are all in the filter.
		f.goes(userKeys(id+49, 1)...)
		f.sql(fmt.Sprintf("INSERT INTO users (id) SELECT seq FROM seq_%d_to_%d", id+1, id+49))
		f.gone()
		assert.Zero(t, f.denied(userKeys(id, 50)))
		assert.NoError(t, get(id+49))
	}
	require.NoError(t, group.Wait())
	t.Logf("%d of %d reads reached the database", reached.Load(), flood)
	require.LessOrEqual(t, float64(reached.Load()), flood*rate)
	require.Equal(t, 1, strings.Count(f.daemon.Output(), "built the Bloom filter"))
}

func TestAFedFilterIsRebuilt(t *testing.T) {
	t.Parallel()
	f := newFedFilter(t, map[string]any{})
	f.background.Go(func() error { // These go on while it is first built.
		_, err := f.main.ExecContext(t.Context(), "BEGIN NOT ATOMIC FOR i IN 5000..5400 DO INSERT INTO users (id) VALUES (i); DO SLEEP(0.004); END FOR; END")
		return err
	})
	f.daemon.Start()
	f.expectComplete(1)
	require.Zero(t, f.denied([]string{"user:email:a", "user:007", "order:1"}), "it does not speak for these")

	f.sql("DELETE FROM teams; UPDATE users SET id=-id WHERE id < 10; DELETE FROM users WHERE id=10")
	f.expectComplete(1)
	require.NotContains(t, f.daemon.Output(), "may lack keys", "ordinary traffic")

	f.sql("INSERT INTO users (id) SELECT seq FROM seq_10000_to_17000")
	f.expectComplete(2)
	require.Contains(t, f.daemon.Output(), "reason=outgrown")

	f.sql("CREATE TABLE next LIKE users; INSERT INTO next (id) VALUES (70000); RENAME TABLE users TO old, next TO users")
	f.expectComplete(3)

	require.NoError(t, f.cache.Del(t.Context(), f.cache.Keys(t.Context(), "cachecanal:bloom:*}:*").Val()[0]).Err())
	f.expectComplete(4)
	require.Contains(t, f.daemon.Output(), "reason=evicted")

	f.redis("SAVE")
	f.sql("INSERT INTO users (id) VALUES (70001)")
	f.expect()
	f.down("redis")
	f.up("redis")
	f.stays("a new connection")
	require.Zero(t, f.denied(userKeys(70001, 1)), "Redis came back without it")
	f.expectComplete(5)

	// The same, under the same identity.
	goBack := f.snapshot(f.shards[0])
	f.sql("INSERT INTO users (id) VALUES (70002)")
	f.expect()
	f.marked(f.shards[0])
	goBack()
	f.expectComplete(6)
}

func TestAFedFilterOutlivesItsDaemon(t *testing.T) {
	t.Parallel()
	f := newFedFilter(t, map[string]any{"max_lag": "2s"})
	f.daemon.Start()
	f.expectComplete(1)

	f.daemon.Signal(syscall.SIGSTOP)
	f.sql("INSERT INTO users (id) VALUES (70000)")
	f.awaitDenials(false)

	second := daemontest.New(t, f.database.Addr, f.shards[0].Addr)
	second.Config["rules"] = f.daemon.Config["rules"]
	second.Start("--from-now")
	f.awaitDenials(true)
	require.Zero(t, f.denied(userKeys(70000, 1)))

	// The first now replays what the second's filter already has.
	f.daemon.Signal(syscall.SIGCONT)
	f.sql("INSERT INTO users (id) VALUES (70001)")
	second.Kill()
	f.expectComplete(2)
}

func TestTwoDatabasesCannotShareAFilter(t *testing.T) {
	t.Parallel()
	f := newFedFilter(t, map[string]any{})
	f.daemon.Start()
	f.awaitDenials(true)
	f.sql("CREATE TABLE shard LIKE users; INSERT INTO shard (id) VALUES (70000)")
	other := daemontest.New(t, f.database.Addr, f.shards[0].Addr)
	other.Set("name", "other")
	other.Rule("shop.shard", "user:{id}")["bloom"] = "users"
	other.Start()
	other.AwaitLog("its own name")
	f.awaitDenials(false)
}

func TestAFilterOnACaseInsensitiveColumnIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB)
	w.sql("CREATE TABLE users (email VARCHAR(99) PRIMARY KEY)")
	w.daemon.Rule("shop.users", "user:{email}")["bloom"] = "users"
	w.refused("'{email|lower}' deny")
}

func TestAReloadKeepsOtherRulesFiltersAndLeavesTheirTablesAlone(t *testing.T) {
	t.Parallel()
	settings := map[string]any{"max_lag": "1m"}
	f := newFedFilter(t, settings, "own")
	f.sql("CREATE TABLE orders (id INT PRIMARY KEY)")
	f.daemon.Set("audit.rate", 0)
	f.daemon.Start()
	f.expectComplete(1)
	second := daemontest.New(t, f.database.Addr, f.shards[0].Addr)
	second.Config["rules"] = f.daemon.Config["rules"]
	second.Set("audit.rate", 0)
	second.Set("second_delete", "1s")
	second.Start("--from-now")
	// By its first second delete, it has long seen that the filter is in order.
	f.tick()
	(&world{t: t, daemon: second}).awaitSeries(`deletes_total{stage="second"}`, 1, plenty)
	builds := func() int { return strings.Count(f.daemon.Output()+second.Output(), "built the Bloom filter") }

	// The new rule comes first, so the filter's own moves in the list.
	f.daemon.Rule("shop.orders", "order:{id}")
	f.daemon.Config["rules"] = slices.Clone(f.daemon.Config["rules"].([]any))
	slices.Reverse(f.daemon.Config["rules"].([]any)[1:])
	f.daemon.WriteConfig()
	f.sql("SET GLOBAL log_output='TABLE', general_log=1")
	f.daemon.Signal(syscall.SIGHUP)
	f.daemon.AwaitLog("rules=3")
	f.expectComplete(1)
	f.sql("SET GLOBAL general_log=0")
	queriesOf := func(table string) []string {
		return f.query(f.other, "SELECT argument FROM mysql.general_log WHERE user_host NOT LIKE 'root%' AND argument LIKE '%"+table+"%'")
	}
	require.NotEmpty(t, queriesOf("orders"))
	require.Empty(t, queriesOf("users"))
	require.Empty(t, queriesOf("teams"))
	require.Zero(t, second.Stop())
	f.sql("INSERT INTO users (id) VALUES (70000)")
	f.expectComplete(1)
	require.Equal(t, 1, builds())

	// Removing a rule needs no check, so this hand-over lasts until the link is mended.
	f.daemon.Config["rules"] = slices.Delete(f.daemon.Config["rules"].([]any), 1, 2)
	f.daemon.WriteConfig()
	f.links["mysql"].Cut()
	f.daemon.Signal(syscall.SIGHUP)
	servertest.Eventually(t, func() error {
		if strings.Count(f.daemon.Output(), "rules=2") < 2 {
			return errors.New("it has not reloaded")
		}
		return nil
	})
	f.sql("INSERT INTO users (id) SELECT seq FROM seq_70001_to_70500")
	require.Zero(t, f.denied(userKeys(70001, 500)))
	f.links["mysql"].Mend()
	servertest.Eventually(t, func() error {
		require.Zero(t, f.denied(userKeys(70001, 500)), "rows from the hand-over")
		if f.denied(userKeys(9_000_000, 500)) == 0 {
			return errors.New("it answers maybe")
		}
		return nil
	})
	f.expectComplete(1)
	require.Equal(t, 1, builds())

	settings["error_rate"] = 0.001
	f.daemon.WriteConfig()
	f.daemon.Signal(syscall.SIGHUP)
	f.expectComplete(2)
}
