package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/browsertest"
	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
)

func TestReload(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MySQL)
	w.sql("CREATE TABLE users (id INT PRIMARY KEY, n INT); CREATE TABLE orders LIKE users")
	w.sql("INSERT INTO users VALUES (1,0),(2,0); INSERT INTO orders VALUES (1,0),(2,0)")
	users := w.daemon.Rule("shop.users", "user:{id}")
	w.daemon.Start()
	hangUp := func(logged string) {
		t.Helper()
		w.daemon.Signal(syscall.SIGHUP)
		w.daemon.AwaitLog(logged)
	}
	unapplied := func(rejected, needsRestart float64) {
		t.Helper()
		w.awaitSeries("reload_rejected", rejected, rejected)
		w.awaitSeries("reload_needs_restart", needsRestart, needsRestart)
	}
	unapplied(0, 0)
	page := browsertest.Open(t, "http://"+w.daemon.Listen)
	changeIsFollowed := func(table, key string) {
		t.Helper()
		w.goes(key + ":1")
		w.stays(key + ":2")
		w.sql("UPDATE " + table + " SET n=n+1 WHERE id=1")
		w.expect()
	}

	require.NoError(t, os.WriteFile(w.daemon.ConfigPath, []byte("rulez: []"), 0o600))
	hangUp("did you mean rules?")
	unapplied(1, 0)
	page.Shows("h1", "A reload was rejected")
	page.Shows(".notice", "did you mean rules?)\nFix: use one of")
	changeIsFollowed("users", "user")

	orders := w.daemon.Rule("shop.orders", "order:{idd}")
	w.daemon.WriteConfig()
	hangUp("has no column idd")
	page.Shows(".notice", "has no column idd")
	page.Shows(".notice", fmt.Sprint("kill -HUP ", w.daemon.PID()))
	require.Equal(t, 2, strings.Count(w.daemon.Output(), "keeping the old rules"))
	changeIsFollowed("users", "user")

	orders["keys"] = "order:{id}"
	w.daemon.Set("sweep.scan_rate", 123456)
	w.daemon.Set("redis.password", "not-to-be-shown")
	w.daemon.WriteConfig()
	w.goes("order:2")
	w.stays("user:2")
	hangUp("rules=3")
	w.expect()
	require.Contains(t, w.daemon.Output(), "need a restart")
	unapplied(0, 1)
	page.Shows("h1", "Some settings need a restart")
	page.Shows(".notice", "did not apply redis.password, sweep.scan_rate,")
	require.NotContains(t, page.Texts("body")[0]+w.daemon.Output(), "not-to-be-shown")
	changeIsFollowed("orders", "order")

	// A check that waits for a lock has applied nothing yet.
	w.exec(w.other, "LOCK TABLES shop.users WRITE")
	users["keys"] = "user:{idd}"
	w.daemon.WriteConfig()
	w.daemon.Signal(syscall.SIGHUP)
	page.Shows("h1", "A reload is waiting")
	w.exec(w.other, "UNLOCK TABLES")
	unapplied(1, 1)
	page.Shows("h1", "A reload was rejected")
	page.Screenshots("dashboard-reload")

	// Putting the file back clears both, even while MySQL is away.
	w.links["mysql"].Cut()
	users["keys"] = "user:{id}"
	delete(w.daemon.Config, "sweep")
	w.daemon.Set("redis.password", "")
	w.daemon.WriteConfig()
	hangUp("the rules are the same")
	unapplied(0, 0)
	w.links["mysql"].Mend()
	page.Shows("h1", "The pipeline is healthy")
	w.daemon.AwaitReady()

	users["keys"] = []string{"user:{id}", "name:{id}"}
	w.daemon.WriteConfig()
	w.goes("name:2", "order:1")
	w.stays("user:2", "order:2")
	w.daemon.Signal(syscall.SIGHUP)
	w.sql("UPDATE orders SET n=n+1 WHERE id=1")
	w.expect()

	// A restart alone would not apply a new name.
	w.daemon.Set("name", "renamed")
	w.daemon.WriteConfig()
	w.daemon.Signal(syscall.SIGHUP)
	page.Shows(".notice", "did not apply name,")
	page.Screenshots("dashboard-renamed")
	fix := regexp.MustCompile(`stop the daemon, run (.*) and start it again.*Options.Pipeline`).FindStringSubmatch(page.Texts(".notice")[0])
	require.NotNil(t, fix, page.Texts(".notice"))
	require.Zero(t, w.daemon.Stop())
	require.NoError(t, exec.CommandContext(t.Context(), "sh", "-c", fix[1]).Run())
	w.daemon.Start()
	page.Shows("#brand", "renamed")
	page.Shows("h1", "The pipeline is healthy")
}

func TestDryRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB)
	w.sql("CREATE TABLE users (id INT PRIMARY KEY, name VARBINARY(9))")
	// Nothing listens at these addresses.
	d := daemontest.New(t, w.database.Addr, servers.FreeAddr())
	d.Set("kafka.brokers", servers.FreeAddr())
	d.Rule("shop.users", "user:{id}", "name:{name}")["tags"] = "tag:{id}"
	d.Launch("run", "--dry-run")
	d.AwaitLog("deleting nothing")
	w.sql("INSERT INTO users VALUES (1,'a'); UPDATE users SET name='b\\n'; DELETE FROM users; TRUNCATE users")
	for _, line := range []string{
		"insert shop.users: user:1, name:a, the keys tagged tag:1\n",
		`update shop.users: user:1, name:a, "name:b\n", the keys tagged tag:1` + "\n",
		"delete shop.users: user:1, ",
		"ddl shop.users: a sweep of name:{name}, a sweep of tag:{id}, a sweep of user:{id}\n",
	} {
		d.AwaitLog(line)
	}
	require.Zero(t, d.Stop())
	require.NotContains(t, d.Output(), "WARN")
	require.NoDirExists(t, d.StateDir)
}

// Once the only key with a row is deleted, nothing in the cache shows that the others are encoded like it.
func TestAFirstSweepKeepsItsEncodingsOverAReload(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB)
	w.sql("CREATE TABLE users (name VARCHAR(20) PRIMARY KEY, plan VARCHAR(9)); INSERT INTO users VALUES ('ann','free')")
	w.sql("CREATE TABLE orders (id INT PRIMARY KEY)")
	w.daemon.Rule("shop.users", "user:{name}")
	w.daemon.Set("sweep.delete_rate", 500)
	copies := w.query(w.main, "SELECT CONCAT('user:gone', seq) FROM seq_1_to_2000")
	w.put(copies)
	w.goes("user:ann")
	w.daemon.Launch("run")
	w.gone()
	w.daemon.Rule("shop.orders", "order:{id}")
	w.daemon.WriteConfig()
	w.daemon.Signal(syscall.SIGHUP)
	w.daemon.AwaitLog("rules=3")
	w.daemon.AwaitReady()
	require.Zero(t, w.cache.Exists(t.Context(), copies...).Val())
}
