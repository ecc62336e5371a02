package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/browsertest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
)

// awaitSeries waits until one series, written without the prefix of its name, has a value in a range.
func (w *world) awaitSeries(series string, least, most float64) {
	w.t.Helper()
	line := regexp.MustCompile(`(?m)^cachecanal_` + regexp.QuoteMeta(series) + ` (\S+)$`)
	servertest.Eventually(w.t, func() error {
		_, body, err := w.daemon.Get("/metrics")
		found := line.FindStringSubmatch(body)
		if found == nil {
			return errors.Join(fmt.Errorf("there is no %s", series), err)
		}
		if value, _ := strconv.ParseFloat(found[1], 64); value < least || value > most {
			return errors.New(found[0])
		}
		return nil
	})
}

const plenty = 1e18

func (w *world) why(key string) string {
	w.t.Helper()
	result := w.daemon.Run("why", key)
	require.Zero(w.t, result.Status, result.Output())
	return result.Stdout
}

func TestWhyAndMetricsFollowAKeyThroughKafkaAndASweep(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MySQL, "kafka")
	w.sql("CREATE TABLE users (id INT PRIMARY KEY, n INT); INSERT INTO users VALUES (1,0),(2,0),(3,0)")
	w.daemon.Rule("shop.users", "user:{id}", "copy:{id}")["exclude"] = "user:9*"
	w.daemon.Set("second_delete", "200ms")
	require.Contains(t, w.daemon.Run("why", "user:1").Stderr, "fix: start cachecanal run")
	w.daemon.Start("--from-now")
	require.Contains(t, w.why("user:1"), "No transaction has named it")
	require.Contains(t, w.why("cart:1"), "No rule matches this key")
	require.Contains(t, w.why("user:abc"), "It starts like user:{id}")
	require.Contains(t, w.why("user:99"), "excludes this key")

	logs := w.query(w.other, "SHOW BINARY LOGS")
	w.sql("UPDATE users SET n = 1 WHERE id < 3")
	w.awaitSeries(`deletes_total{stage="second"}`, 4, 4)
	w.awaitSeries(`rows_total{rule="shop.users"}`, 2, 2)
	w.awaitSeries(`keys_total{rule="shop.users"}`, 4, 4)
	w.awaitSeries(`commit_to_delete_seconds_count`, 1, 1)
	w.redis(`SET user:1 '{"n":0}'`)
	require.Regexp(t, `(?s)rule: shop.users user:\{id\}.*cached \(no TTL\), and it differs from the database: n\n.*`+
		`deleted for a change to shop.users, in the transaction at `+logs[len(logs)-1]+`:\d+ .*deleted again`, w.why("user:1"))

	w.links["redis"].Cut()
	w.sql("UPDATE users SET n = 1 WHERE id = 3")
	w.awaitSeries("retry_backlog_jobs", 1, plenty)
	w.awaitSeries("retry_oldest_job_age_seconds", 1, plenty)
	w.awaitSeries("redis_masters_down", 1, 1)
	w.awaitSeries("ready", 0, 0)
	w.awaitSeries(`commit_to_delete_seconds_count`, 1, 1)
	w.links["redis"].Mend()
	w.awaitSeries("retry_backlog_jobs", 0, 0)
	// The outage is part of that transaction's time.
	w.awaitSeries(`commit_to_delete_seconds_count`, 2, 2)
	w.awaitSeries(`commit_to_delete_seconds_sum`, 1, plenty)

	w.goes("user:3")
	w.sql("TRUNCATE users")
	w.awaitSeries(`sweeps_total{cause="ddl"}`, 1, 1)
	story := w.why("user:3")
	t.Log("\n" + story)
	require.Regexp(t, `(?s)now: +not cached.*Redis did not take the delete for a change.*handed to Kafka.*on a retry from Kafka.*`+
		`deleted by a sweep.*a sweep of user:\{id\} ended \(ddl: `, story)

	_, body, err := w.daemon.Get("/metrics")
	require.NoError(t, err)
	problems, err := promlint.New(strings.NewReader(body)).Lint()
	require.NoError(t, err)
	require.Empty(t, problems)
	manual, err := os.ReadFile("../docs/monitoring.md")
	require.NoError(t, err)
	for _, name := range regexp.MustCompile(`# TYPE cachecanal_(\w+)`).FindAllStringSubmatch(body, -1) {
		require.True(t, strings.Contains(string(manual), "`"+name[1]), "%s is not in the manual", name[1])
	}
}

func TestAuditCountsWhatIsStuckAndRepairsOnlyIfAsked(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB)
	w.cacheUsers(10)
	w.daemon.Rule("shop.users", "user:{id}")
	w.daemon.Set("audit.wait", "300ms")
	w.daemon.Start("--from-now")
	w.redis("SET user:11 opaque")
	w.sql("SET sql_log_bin = 0; UPDATE users SET n = 1 WHERE id IN (3, 4); SET sql_log_bin = 1")
	w.awaitSeries(`audit_stuck_keys{rule="shop.users"}`, 2, 2)
	w.awaitSeries(`audit_keys_total{result="consistent",rule="shop.users"}`, 8, plenty)
	w.awaitSeries(`audit_keys_total{result="unverifiable",rule="shop.users"}`, 1, plenty)
	require.Contains(t, w.why("user:3"), "the audit found it stuck: n")
	require.EqualValues(t, 1, w.cache.Del(t.Context(), "user:4").Val())
	w.awaitSeries(`audit_stuck_keys{rule="shop.users"}`, 1, 1)

	require.Zero(t, w.daemon.Stop())
	w.daemon.Set("audit.repair", true)
	w.daemon.Start()
	w.awaitSeries(`deletes_total{stage="repair"}`, 1, 1)
	require.Contains(t, w.why("user:3"), "deleted by the audit")
	require.Len(t, w.cache.Keys(t.Context(), "user:*").Val(), 9, "all but the two that were stuck")
	w.awaitSeries("audit_errors_total", 0, 0)
}

func TestAuditAndWhyCompareAQueryRulesKeys(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB)
	w.sql("CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, KEY (user_id)); INSERT INTO orders VALUES (1,1),(2,1),(3,2),(4,2)")
	w.rule(`{"database": "shop", "keys": "n:{u}", "query": "SELECT COUNT(*) FROM orders WHERE user_id = {u}"}`)
	w.daemon.Set("audit.wait", "300ms")
	w.daemon.Start("--from-now")
	w.redis("MSET n:1 2 n:2 3")
	w.awaitSeries(`audit_stuck_keys{rule="query n:{u}"}`, 1, 1)
	require.Contains(t, w.why("n:1"), "it agrees with the database")
	require.Contains(t, w.why("n:2"), "the audit found it stuck: (value)")
	require.Contains(t, w.why("n:all"), "no parameter of its query can give the rest")
	w.awaitSeries("audit_errors_total", 0, 0)
}

func TestAuditFollowsUpOnInvalidatedKeysAndNeverHoldsTheStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB)
	w.sql("CREATE TABLE users (id INT PRIMARY KEY, n INT); INSERT INTO users VALUES (1,0)")
	w.sql("CREATE TABLE other (id INT PRIMARY KEY)")
	w.daemon.Rule("shop.users", "user:{id}")
	// At this rate, the scan would take hours to come by the key.
	w.forEachNumber(20_000, `redis.call('SET', 'other:'..i, 'x')`)
	w.daemon.Rule("shop.other", "other:{id}")
	w.daemon.Set("audit", map[string]any{"rate": 2, "wait": "1s"})
	w.daemon.Start("--from-now")
	w.sql("UPDATE users SET n = 1")
	w.awaitSeries(`deletes_total{stage="first"}`, 1, 1)
	w.redis(`SET user:1 '{"n":0}'`) // a slow reader
	w.awaitSeries(`audit_stuck_keys{rule="shop.users"}`, 1, 1)

	locker := w.connect(w.database, "shop")
	w.exec(locker, "LOCK TABLES users WRITE")
	w.until(w.database, "SELECT COUNT(*) > 0 FROM information_schema.PROCESSLIST WHERE STATE LIKE '%metadata lock%'")
	w.expect()
	w.exec(locker, "UNLOCK TABLES")
}

func TestDashboard(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB)
	w.daemon.Config["rules"] = nil
	w.cacheUsers(300)
	w.sql("CREATE TABLE orders (id INT PRIMARY KEY, user_id INT); CREATE TABLE tags (name VARBINARY(99) PRIMARY KEY, n INT)")
	w.daemon.Rule("shop.users", "user:{id}")
	w.daemon.Rule("shop.orders", "order:{id}", "orders:of:{user_id}")
	w.daemon.Rule("shop.tags", "tag:{name}")
	w.daemon.Set("second_delete", "200ms")
	w.daemon.Set("audit", map[string]any{"rate": 400, "wait": "1s"})
	w.daemon.Start("--from-now")
	writes, stop := w.traffic(strategies.Lease(), 250, "n = n + 1")
	page := browsertest.Open(t, "http://"+w.daemon.Listen)
	shows := page.Shows
	ask := func(key string) {
		browsertest.Evaluate[string](page, "document.querySelector('input').value = "+strconv.Quote(key))
		page.Do(chromedp.Focus(chromedp.CSS("input")), chromedp.KeyEvent("\r"))
	}

	// Nothing reloads the page, so what it comes to show proves that it is live.
	w.awaitCount(writes, 100)
	w.goes("order:1", "order:2")
	w.sql("INSERT INTO orders VALUES (7, 1); TRUNCATE orders")
	shows("#sweeps", "ddl × 1")
	shows("#checks", "nines")
	if os.Getenv("SCREENSHOTS") != "" {
		w.awaitSeries(`audit_keys_total{result="consistent",rule="shop.users"}`, 4000, plenty)
	} else {
		stop()
	}
	w.sql("UPDATE users SET n = 1 WHERE id = 277")
	shows("h1", "The pipeline is healthy")
	shows("#charts .figure", "≤ ")
	require.Len(t, page.Texts("#charts polyline"), 4)
	ask("user:277")
	shows("#story", "deleted for a change to shop.users")
	page.Screenshots("dashboard")
	stop()

	require.NoError(t, w.cache.Set(t.Context(), markupKey, `{"n":1}`, 0).Err())
	shows("#audit .key", strconv.Quote(markupKey))
	shows("h1", "The audit found 1 stuck key")
	page.Do(chromedp.Navigate(browsertest.Evaluate[string](page, "document.querySelector('#audit a').href")))
	shows("#story", "the audit found it stuck: (row is gone)")
	require.Zero(t, browsertest.Evaluate[int](page, "document.images.length"))

	require.NoError(t, w.cache.Del(t.Context(), markupKey).Err())
	w.awaitSeries(`audit_stuck_keys{rule="shop.tags"}`, 0, 0)
	w.sql("SET sql_log_bin = 0; UPDATE users SET user_name = 'unlogged' WHERE id = 290; SET sql_log_bin = 1")
	shows("#audit .key", "user:290")
	page.Do(chromedp.Focus(chromedp.CSS("#audit a")), chromedp.KeyEvent("\r"))
	shows("#story", "it differs from the database: userName")

	w.awaitSeries(`rule_broken{rule="shop.orders"}`, 0, 0)
	w.sql("ALTER TABLE orders DROP COLUMN user_id")
	w.awaitSeries(`rule_broken{rule="shop.orders"}`, 1, 1)
	w.awaitSeries(`rule_broken{rule="shop.users"}`, 0, 0)
	shows("h1", "The rule for shop.orders is broken")
	shows(".notice", "no column user_id")

	if os.Getenv("SCREENSHOTS") != "" { // The manual's pictures show the file where the packages put it.
		browsertest.Evaluate[bool](page, fmt.Sprintf(`(text => Response.prototype.text = async function () {
			return (await text.call(this)).replaceAll(%q, "/etc/cachecanal/cachecanal.yaml")
		})(Response.prototype.text), true`, w.daemon.ConfigPath))
	}
	w.links["redis"].Cut()
	w.sql("UPDATE users SET n = 2 WHERE id = 277")
	shows("h1", "Keys are not being deleted")
	shows("#charts .unsure", "key")
	shows("#charts .bad", "and growing")
	shows("#story", "not known")
	page.Screenshots("dashboard-trouble")
	require.NotRegexp(t, servers.Password+"|unlogged|name290", page.Texts("body")[0])
	require.Empty(t, browsertest.Evaluate[[]string](page,
		"performance.getEntriesByType('resource').map(r => r.name).filter(url => !url.startsWith(location.origin))"))
	w.daemon.Signal(syscall.SIGSTOP)
	page.Await("document.body.dataset.state != 'live'")
	w.daemon.Kill()
	shows("h1", "The daemon does not answer")
	page.Screenshots("dashboard-offline")
}

func TestThePageAndWhySayWhatASweepSpared(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB)
	w.sql("CREATE TABLE users (name VARCHAR(20) PRIMARY KEY, n INT); INSERT INTO users VALUES ('ann',0)")
	w.redis("SET user:next_id 7")
	w.redis("SET user:session:s3cret opaque")
	w.daemon.Rule("shop.users", "user:{name}")
	w.daemon.Start()
	require.Regexp(t, `that sweep spared .*user:next_id.*; fix: `, w.why("user:next_id"))
	require.NotContains(t, w.why("user:ann"), "spared")

	page := browsertest.Open(t, "http://"+w.daemon.Listen+"/?key=user:next_id")
	require.Equal(t, []string{"2 spared"}, page.Texts("#sweeps td small"))
	for _, part := range []string{"#sweeps", "#story"} {
		require.Regexp(t, `(?s)spared .*user:next_id.*\nFix: `, page.Texts(part)[0])
	}
	require.NotContains(t, page.Texts("body")[0], "s3cret")
	page.Screenshots("dashboard-spared")
}

func TestThePageExplainsAnIdleReplicasLag(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MySQL, "replica")
	w.replicated("")
	w.links["mysql"].Redirect(w.standby.Addr)
	w.daemon.Start()
	page := browsertest.Open(t, "http://"+w.daemon.Listen)
	page.Shows("h1", "The replica's lag is not known exactly")
	page.Shows(".notice", "MaxStaleness")
	page.Shows(".notice", "cachecanal check -c "+w.daemon.ConfigPath)
	page.Shows("#charts .unsure", "known only at each heartbeat")
	page.Screenshots("dashboard-replica")

	w.paste(w.standby, w.daemon.Run("check").Stdout)
	page.Shows("h1", "The pipeline is healthy")
}
