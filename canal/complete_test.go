package canal_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

// liveFollower reads the log as it is written, with a source of its own.
type liveFollower struct {
	*rig
	// hold keeps the handler from returning.
	hold sync.Mutex

	mu      sync.Mutex
	changes []shownChange
	doubts  []canal.Doubt
	at      canal.Point
	current bool
}

type shownChange struct {
	watch                  int
	before, after, inexact string
	start                  canal.Point
}

func (r *rig) followLive(watches ...canal.Watch) *liveFollower {
	f := &liveFollower{rig: r}
	f.start(f.handle, watches...)
	f.take()
	return f
}

// start returns once the stream is current.
func (f *liveFollower) start(handle func(context.Context, *canal.Batch) error, watches ...canal.Watch) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	f.t.Cleanup(func() {
		stop()
		running.Wait()
	})
	running.Go(func() {
		err := f.source.Follow(ctx, canal.Options{Watches: watches, ServerID: canal.NewServerID(), Handle: handle})
		assert.ErrorIs(f.t, err, context.Canceled)
	})
	f.await("the stream is current", func() bool { return f.current })
}

func (f *liveFollower) handle(_ context.Context, batch *canal.Batch) error {
	f.hold.Lock()
	defer f.hold.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range batch.Changes {
		f.changes = append(f.changes, shownChange{c.Watch, show(c.Before), show(c.After), c.Inexact, batch.Transactions[c.Transaction].Start})
	}
	f.doubts, f.at, f.current = append(f.doubts, batch.Doubts...), batch.State.Position.Point, !batch.ReadAsOf.IsZero()
	return nil
}

func (f *liveFollower) await(what string, done func() bool) {
	f.t.Helper()
	require.Eventually(f.t, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return done()
	}, servertest.Patience, time.Millisecond, what)
}

// take returns the changes up to the log's end that it has not returned before.
func (f *liveFollower) take() (changes []shownChange) {
	f.t.Helper()
	end := f.logEnd()
	f.await("the stream reaches the end", func() bool { return f.at.Compare(end) >= 0 })
	f.mu.Lock()
	defer f.mu.Unlock()
	changes, f.changes = f.changes, nil
	return changes
}

// run returns the changes that statements make, in order of their text.
func (f *liveFollower) run(statements string) (shown []string) {
	f.t.Helper()
	f.exec(statements)
	for _, c := range f.take() {
		shown = append(shown, c.before+">"+c.after)
	}
	slices.Sort(shown)
	return slices.Compact(shown)
}

// warmUp repeats statements until a snapshot serves them.
func (f *liveFollower) warmUp(statements string) {
	f.t.Helper()
	for began := time.Now(); strings.Contains(fmt.Sprint(f.run(statements)), "?"); time.Sleep(10 * time.Millisecond) {
		require.Less(f.t, time.Since(began), servertest.Patience, "no snapshot serves")
	}
}

// awaitReason repeats statements until the reason why no snapshot serves their last change holds some text.
func (f *liveFollower) awaitReason(statements, text string) string {
	f.t.Helper()
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		f.exec(statements)
		changes := f.take()
		reason := changes[len(changes)-1].inexact
		if strings.Contains(reason, text) {
			return reason
		}
		require.Less(f.t, time.Since(began), servertest.Patience, reason)
	}
}

// openSnapshots counts the server's read views. The test itself has none.
func (r *rig) openSnapshots() int {
	status := r.query("SHOW ENGINE INNODB STATUS")[0][2].Text
	count, err := strconv.Atoi(string(regexp.MustCompile(`(\d+) read views open`).FindSubmatch(status)[1]))
	require.NoError(r.t, err)
	return count
}

func (r *rig) skipIfCascadesAreLogged() {
	if r.has("innodb_native_foreign_keys") {
		r.t.Skip("the server logs cascades")
	}
}

const (
	usersAndOrders = `CREATE TABLE users (id INT PRIMARY KEY, code INT, n INT DEFAULT 7);
		CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE)`
	oneCascade = "INSERT INTO users (id) VALUES (0); INSERT INTO orders VALUES (0, 0); DELETE FROM users WHERE id = 0"
)

func TestNoSnapshotIsOpenWhereNoWatchNeedsOne(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec(usersAndOrders + "; CREATE TABLE tags (user_id INT PRIMARY KEY, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE)")
		f := r.followLive(watch("shop.users", "id"), watch("shop.tags", "user_id"))
		assert.Equal(r.t, []string{"0>", ">0"}, f.run(oneCascade))
		for range 20 {
			f.run("INSERT INTO users (id) VALUES (1); DELETE FROM users")
			require.Zero(r.t, r.openSnapshots())
		}
	})
}

func TestACascadeWhoseParentGivesTheValuesIsNotLookedUp(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.skipIfCascadesAreLogged()
		r.exec(usersAndOrders + "; INSERT INTO users (id) VALUES (1); INSERT INTO orders VALUES (10, 1), (11, 1)")
		f := r.followLive(watch("shop.orders", "user_id"))
		r.exec("UPDATE users SET id = 2")
		assert.Len(r.t, f.take(), 1, "one change stands for both orders")
		assert.Equal(r.t, []string{"2>2"}, f.run("SET binlog_row_image = MINIMAL; UPDATE orders SET id = 12 WHERE id = 11"))
	})
}

func TestASnapshotIsOpenOnceTheStreamIsCurrent(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.skipIfCascadesAreLogged()
		r.exec(usersAndOrders + "; INSERT INTO users (id) VALUES (1); INSERT INTO orders VALUES (10, 1)")
		f := &liveFollower{rig: r}
		f.start(func(ctx context.Context, batch *canal.Batch) error {
			if !batch.ReadAsOf.IsZero() && !f.current {
				_, err := r.server.Root.ExecContext(ctx, "DELETE FROM shop.users")
				assert.NoError(r.t, err)
			}
			return f.handle(ctx, batch)
		}, watch("shop.orders", "id"))
		assert.Equal(r.t, []string{"10>"}, f.run("DO 0"))
	})
}

func TestASnapshotGivesWayToDDL(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.skipIfCascadesAreLogged()
		r.exec(usersAndOrders + "; SET lock_wait_timeout = 2")
		f := r.followLive(watch("shop.orders", "id"))
		f.warmUp(oneCascade)
		require.Positive(r.t, r.openSnapshots())
		r.exec("ALTER TABLE orders COMMENT 'after a cascade'")

		// With the handler stuck and the log moving on, the snapshot that has read the table has no successor.
		f.warmUp(oneCascade)
		f.hold.Lock()
		_, err := r.session.ExecContext(r.t.Context(), oneCascade+"; ALTER TABLE orders COMMENT 'behind'")
		f.hold.Unlock()
		require.NoError(r.t, err)
		f.warmUp(oneCascade)
	})
}

// The first snapshot after the DDL has seen the cascade that follows it, which sets an item's order to NULL.
func TestACascadeThatNoSnapshotServesDoesNotSpoilTheNext(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.skipIfCascadesAreLogged()
		r.exec(usersAndOrders + `; CREATE TABLE pad (id INT PRIMARY KEY); CREATE TABLE products (id INT PRIMARY KEY);
			CREATE TABLE items (id INT PRIMARY KEY, order_id INT, product_id INT,
				FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE SET NULL, FOREIGN KEY (product_id) REFERENCES products (id) ON DELETE CASCADE)`)
		f := &liveFollower{rig: r}
		var handling atomic.Bool
		f.start(func(ctx context.Context, batch *canal.Batch) error {
			handling.Store(true)
			defer handling.Store(false)
			if batch.Altered {
				time.Sleep(30 * time.Millisecond) // If no snapshot opens meanwhile, the test tries again.
				_, err := r.server.Root.ExecContext(ctx, "DELETE FROM shop.products")
				assert.NoError(r.t, err)
			}
			return f.handle(ctx, batch)
		}, watch("shop.items", "id", "order_id"), watch("shop.pad", "id"))
		servertest.Eventually(r.t, func() error {
			f.run("DELETE FROM pad; INSERT INTO users (id) VALUES (1); INSERT INTO orders VALUES (10, 1); INSERT INTO products VALUES (5)")
			f.hold.Lock()
			assert.Eventually(r.t, handling.Load, servertest.Patience, time.Millisecond)
			// The padding fills the DDL's batch.
			_, err := r.session.ExecContext(r.t.Context(), `ALTER TABLE pad COMMENT 'gap';
				INSERT INTO pad WITH RECURSIVE s(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 119) SELECT a.i * 120 + b.i FROM s a, s b;
				INSERT IGNORE INTO items VALUES (7, 10, 5); DELETE FROM users`)
			userGone := r.logEnd()
			f.hold.Unlock()
			require.NoError(r.t, err)
			var befores []string
			for _, c := range slices.Concat(f.take(), f.take()) {
				if c.watch == 0 && c.start.Compare(userGone) >= 0 {
					befores = append(befores, c.before)
				}
			}
			if len(befores) == 0 || strings.Contains(befores[0], "?") {
				return fmt.Errorf("the next cascade gave %q", befores)
			}
			assert.Contains(r.t, befores, "7,NULL")
			return nil
		})
	})
}

func TestASessionsFirstPartialImageIsExact(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec(usersAndOrders + "; INSERT INTO users VALUES (1, 10, 0), (2, 20, 0)")
		f := r.followLive(watch("shop.users", "code"))
		// A snapshot is rolled back once its successor is in place.
		rollbacks := func() string { return string(r.query("SHOW GLOBAL STATUS LIKE 'Com_rollback'")[0][1].Text) }
		before := rollbacks()
		servertest.Eventually(r.t, func() error {
			if rollbacks() == before {
				return errors.New("no snapshot has been replaced yet")
			}
			return nil
		})
		assert.Equal(r.t, []string{"10>11", "11>12", "20>"}, f.run(`UPDATE users SET code = 11 WHERE id = 1;
			SET binlog_row_image = MINIMAL; UPDATE users SET code = 12 WHERE id = 1; DELETE FROM users WHERE id = 2`))
	})
}

func TestPartialImagesAfterABulkChangeAreCompletedFromTodaysRows(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec(usersAndOrders + "; INSERT INTO users VALUES (1, 10, 0), (2, 20, 0), (3, 30, 0)")
		r.exec(`INSERT INTO users WITH RECURSIVE s(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 59)
			SELECT 100 + a.i * 60 + b.i, 0, 0 FROM s a, s b`)
		f := r.followLive(watch("shop.users", "code"))
		assert.Equal(r.t, []string{"0>0", "10>10", "20>20", "20>21"}, f.run(`BEGIN; UPDATE users SET n = 1 WHERE id >= 100;
			SET binlog_row_image = MINIMAL; UPDATE users SET n = 1 WHERE id < 3;
			SET binlog_row_image = FULL; UPDATE users SET code = 21 WHERE id = 2; COMMIT; SET binlog_row_image = MINIMAL`))
		// Each try takes a new row, which only a snapshot has.
		f.warmUp("DELETE FROM users WHERE id >= 100 LIMIT 1")
		assert.Equal(r.t, []string{"10>11", "11>", ">NULL"},
			f.run("UPDATE users SET code = 11 WHERE id = 1; DELETE FROM users WHERE id = 1; INSERT INTO users (id) VALUES (4)"))
	})
}

func TestWhatNoSnapshotServesSaysWhy(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.skipIfCascadesAreLogged()
		r.exec(usersAndOrders + `; CREATE TABLE old (id INT PRIMARY KEY, code INT) ENGINE = MyISAM; INSERT INTO old VALUES (1, 1);
			CREATE TABLE digits (d INT); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)`)
		f := r.followLive(watch("shop.orders", "id"), watch("shop.old", "code"))
		why := func(statements string) string {
			r.exec(statements)
			changes := f.take()
			return changes[len(changes)-1].inexact
		}
		r.exec("SET binlog_row_image = MINIMAL")
		f.warmUp(oneCascade)
		assert.Equal(r.t, "shop.old is not an InnoDB table", f.awaitReason("UPDATE old SET code = code + 1", "InnoDB"))

		// The rows are not logged, to spare the time.
		r.exec(`SET sql_log_bin = 0; INSERT INTO users (id) VALUES (1); INSERT INTO orders
			SELECT ROW_NUMBER() OVER (), 1 FROM digits a, digits b, digits c, digits d, digits e, digits f LIMIT 120001; SET sql_log_bin = 1`)
		r.exec("ALTER TABLE orders COMMENT 'full'")
		f.warmUp(oneCascade)
		// On a slow machine a limit on time comes first: ours, or one that the snapshot gives the server.
		const tooSlow = "more than 2s|catching up|snapshot had ended|time exceeded|invalid connection"
		assert.Regexp(r.t, "more than 120000 rows|"+tooSlow, why("DELETE FROM users"))
	})
}

func TestCascadingUpdatesShareTheirQueries(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.skipIfCascadesAreLogged()
		r.exec(usersAndOrders + `; INSERT INTO users (id) WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 900) SELECT i FROM s;
			INSERT INTO orders SELECT id, id FROM users`)
		f := r.followLive(watch("shop.orders", "id"))
		selects := func() int {
			count, err := strconv.Atoi(string(r.query("SHOW GLOBAL STATUS LIKE 'Com_select'")[0][1].Text))
			require.NoError(r.t, err)
			return count
		}
		before := selects()
		assert.Len(r.t, f.run("UPDATE users SET id = -id"), 900)
		assert.Less(r.t, selects()-before, 450)
	})
}

func TestABulkChangeIsNotRecordedAndAffectsOnlyItsTable(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.skipIfCascadesAreLogged()
		r.exec(usersAndOrders + `; CREATE TABLE posts LIKE users; INSERT INTO posts (id) VALUES (1); INSERT INTO users (id) VALUES (1);
			CREATE TABLE likes (id INT PRIMARY KEY, post_id INT, FOREIGN KEY (post_id) REFERENCES posts (id) ON DELETE CASCADE);
			INSERT INTO likes VALUES (5, 1)`)
		f := r.followLive(watch("shop.orders", "id"), watch("shop.likes", "id"))
		r.exec(`BEGIN; INSERT INTO orders WITH RECURSIVE s(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 159)
			SELECT a.i * 160 + b.i, 1 FROM s a, s b; DELETE FROM users; DELETE FROM posts; COMMIT`)
		changes := f.take()[160*160:]
		require.Len(r.t, changes, 2)
		assert.Contains(r.t, changes[0].inexact, "more than 25000 rows")
		assert.Equal(r.t, "5", changes[1].before)
	})
}

func TestAnAccountWithFewConnectionsGetsNoSnapshots(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.skipIfCascadesAreLogged()
		r.exec(usersAndOrders + "; CREATE USER few IDENTIFIED BY 'few' WITH MAX_USER_CONNECTIONS 4; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO few")
		source, err := canal.Open(canal.Config{Addr: r.server.Addr, User: "few", Password: "few"})
		require.NoError(r.t, err)
		defer source.Close()
		defer r.exec("DROP USER few")
		r.source = source
		f := r.followLive(watch("shop.orders", "id"))
		assert.Contains(r.t, f.awaitReason(oneCascade, "only 4"), "ALTER USER 'few'@'%' WITH MAX_USER_CONNECTIONS 10;")
	})
}

func TestRowsThatWereRolledBackDoNotHideAChild(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.skipIfCascadesAreLogged()
		r.exec(usersAndOrders + "; CREATE TABLE hits (n INT) ENGINE = MyISAM; INSERT INTO users (id) VALUES (1); INSERT INTO orders VALUES (10, 1)")
		f := r.followLive(watch("shop.orders", "id", "user_id"))
		f.warmUp(oneCascade)
		r.exec(`BEGIN; INSERT INTO users (id) VALUES (2); SAVEPOINT s; UPDATE orders SET user_id = 2; INSERT INTO hits VALUES (1);
			ROLLBACK TO s; DELETE FROM users WHERE id = 1; COMMIT`)
		changes := f.take()
		assert.True(r.t, slices.ContainsFunc(changes, func(c shownChange) bool { return covers(c.before, "10,1") && c.after == "" }), changes)
	})
}

func TestASnapshotGivesValuesAsTheLogDoes(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec(`CREATE TABLE days (at TIMESTAMP(3), name VARCHAR(9) CHARSET latin1, PRIMARY KEY (at, name));
			CREATE TABLE notes (id BINARY(3) PRIMARY KEY, at TIMESTAMP(3) NULL, name VARCHAR(9) CHARSET latin1, bits BIT(9), price DECIMAL(5, 2) ZEROFILL,
				size ENUM('s', 'm'), FOREIGN KEY (at, name) REFERENCES days (at, name) ON DELETE CASCADE); SET NAMES utf8mb4`)
		source, err := canal.Open(canal.Config{Addr: r.server.Addr, User: servers.User, Password: servers.Password, TimeZone: time.FixedZone("", 3600)})
		require.NoError(r.t, err)
		defer source.Close()
		r.source = source
		f := r.followLive(watch("shop.notes", "id", "at", "name", "bits", "price", "size"))
		const insert = `INSERT INTO days VALUES ('2024-01-02 03:04:05.6', 'é'); INSERT INTO notes VALUES ('a', '2024-01-02 03:04:05.6', 'É', 257, 1.5, 'm')`
		f.warmUp(insert + "; DELETE FROM days")
		logged := f.run(insert)
		// A new stream has an empty record, so the row can come only from a snapshot.
		f = r.followLive(watch("shop.notes", "id", "at", "name", "bits", "price", "size"))
		f.warmUp("INSERT INTO days VALUES ('2020-01-01', ''); DELETE FROM days WHERE name = ''")
		assert.Equal(r.t, []string{logged[0][1:] + ">"}, f.run("DELETE FROM days"))
	})
}

// tangle is a schema with every shape of foreign key, whose actions are chosen by the seed.
func tangle(random *rand.Rand) string {
	actions := func() string {
		either := []string{"CASCADE", "CASCADE", "SET NULL"}
		return fmt.Sprintf("ON DELETE %s ON UPDATE %s", either[random.IntN(3)], either[random.IntN(3)])
	}
	const code = "code VARCHAR(5) CHARSET utf8mb4 COLLATE utf8mb4_general_ci"
	return `CREATE TABLE a (id INT PRIMARY KEY, ` + code + ` UNIQUE, d_id INT, n INT DEFAULT 5);
		CREATE TABLE b (id INT PRIMARY KEY, a_id INT, ` + code + `, b_id INT, n INT DEFAULT 5,
			FOREIGN KEY (a_id) REFERENCES a (id) ` + actions() + `, FOREIGN KEY (code) REFERENCES a (code) ` + actions() + `,
			FOREIGN KEY (b_id) REFERENCES b (id) ` + actions() + `);
		CREATE TABLE c (a_id INT, id INT, b_id INT, n INT DEFAULT 5, PRIMARY KEY (a_id, id),
			FOREIGN KEY (a_id) REFERENCES a (id) ON DELETE CASCADE ON UPDATE CASCADE, FOREIGN KEY (b_id) REFERENCES b (id) ` + actions() + `);
		CREATE TABLE d (id INT PRIMARY KEY, a_id INT, c_id INT, n TEXT,
			FOREIGN KEY (a_id, c_id) REFERENCES c (a_id, id) ` + actions() + `, FOREIGN KEY (a_id) REFERENCES a (id) ` + actions() + `);
		CREATE TABLE e (id INT, d_id INT, n INT DEFAULT 5, FOREIGN KEY (d_id) REFERENCES d (id) ` + actions() + `);
		ALTER TABLE a ADD FOREIGN KEY (d_id) REFERENCES d (id) ` + actions()
}

var tangleColumns = map[string][]string{
	"a": {"id", "code", "d_id", "n"}, "b": {"id", "a_id", "code", "b_id", "n"}, "c": {"a_id", "id", "b_id", "n"},
	"d": {"id", "a_id", "c_id", "n"}, "e": {"id", "d_id", "n"},
}

// randomWrite may break a constraint, and then changes nothing.
func randomWrite(random *rand.Rand, mayOmit bool) string {
	table := string(rune('a' + random.IntN(5)))
	columns := tangleColumns[table]
	value := func(column string) string {
		switch {
		case column == "id" || column == "n":
			return fmt.Sprint(random.IntN(6))
		case random.IntN(6) == 0:
			return "NULL"
		case column == "code":
			return []string{"'e'", "'É'", "'E '", "'o'", "'O'", "'u'", "'x'"}[random.IntN(7)]
		}
		parent := map[string]string{"a_id": "a", "b_id": "b", "c_id": "c", "d_id": "d"}[column]
		return fmt.Sprintf("(SELECT id FROM (SELECT id FROM %s ORDER BY id < %d, id LIMIT 1) p)", parent, random.IntN(6))
	}
	where := fmt.Sprintf(" WHERE id %s %d", []string{"=", "=", "=", ">"}[random.IntN(4)], random.IntN(6))
	switch column := columns[random.IntN(len(columns))]; random.IntN(12) {
	case 0:
		return "DELETE FROM " + table + where
	case 1:
		return "UPDATE " + table + " SET id = id + 1" + where + " ORDER BY id DESC"
	case 2, 3, 4, 5:
		return "UPDATE " + table + " SET " + column + " = " + value(column) + where
	}
	var set []string
	for _, column := range columns {
		if column == "id" || !mayOmit || random.IntN(8) > 0 {
			set = append(set, column+" = "+value(column))
		}
	}
	return []string{"INSERT", "INSERT", "INSERT", "REPLACE"}[random.IntN(4)] + " INTO " + table + " SET " + strings.Join(set, ", ")
}

// covers reports whether a change's row, in which ? stands for any value, is the row.
func covers(shown, row string) bool {
	return shown != "" && slices.EqualFunc(strings.Split(shown, ","), strings.Split(row, ","), func(a, b string) bool { return a == b || a == "?" })
}

// Each row that a transaction took away or brought must be among its changes. In a calm run, none of those may lack a
// value. A rough one has what can make a snapshot useless.
func TestRandomCascadesAndPartialImages(t *testing.T) {
	onEachServer(t, func(r *rig) {
		for seed := range *seeds {
			r.run(fmt.Sprint("seed ", seed), func(r *rig) { runTangle(r, rand.New(rand.NewPCG(seed, 6)), seed%2 == 1) })
		}
	})
}

func runTangle(r *rig, random *rand.Rand, rough bool) {
	r.exec("SET NAMES utf8mb4;" + tangle(random))
	// The tables in between need not be watched.
	tables := slices.DeleteFunc(slices.Sorted(maps.Keys(tangleColumns)), func(name string) bool { return name < "d" && random.IntN(4) == 0 })
	var watches []canal.Watch
	for _, name := range tables {
		watches = append(watches, watch("shop."+name, tangleColumns[name]...))
	}
	f := r.followLive(watches...)
	if !rough {
		f.warmUp("SET binlog_row_image = MINIMAL; INSERT INTO d VALUES (9, NULL, NULL, 1); DELETE FROM d")
		f.warmUp("INSERT INTO d VALUES (9, NULL, NULL, 1); INSERT INTO e VALUES (9, 9, 1); DELETE FROM d; DELETE FROM e")
	}
	contents := func() (rows []map[string]int) {
		for i, name := range tables {
			rows = append(rows, map[string]int{})
			for _, row := range r.query("SELECT * FROM " + name) {
				rows[i][show(row)]++
			}
		}
		return rows
	}
	type commit struct {
		statements []string
		end        canal.Point
		rows       []map[string]int
	}
	last, whole := commit{end: r.logEnd(), rows: contents()}, 0
	for range 25 {
		lagging := random.IntN(2) == 0
		if lagging {
			f.hold.Lock()
		}
		var commits []commit
		for range 1 + random.IntN(8) {
			statements := []string{"SET binlog_row_image = " + []string{"FULL", "MINIMAL", "NOBLOB"}[random.IntN(3)], "BEGIN"}
			end := []string{"COMMIT"}
			if random.IntN(8) == 0 {
				statements[1], end = "XA START 'x'", []string{"XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'"}
			} else if rough && random.IntN(30) == 0 {
				statements[1] = []string{"ALTER TABLE d FORCE", "ALTER TABLE b COMMENT 'b'", "FLUSH TABLES"}[random.IntN(3)]
			}
			for range 1 + random.IntN(5) {
				statements = append(statements, randomWrite(random, rough))
			}
			statements = append(statements, end...)
			for _, statement := range statements {
				_, _ = r.session.ExecContext(r.t.Context(), statement)
			}
			commits = append(commits, commit{statements, r.logEnd(), contents()})
		}
		if lagging {
			f.hold.Unlock()
		}
		changes := f.take()
		for _, now := range commits {
			own := slices.DeleteFunc(slices.Clone(changes), func(c shownChange) bool {
				return c.start.Compare(last.end) < 0 || c.start.Compare(now.end) >= 0
			})
			for i, name := range tables {
				check := func(more, fewer map[string]int, side func(shownChange) string) {
					for row, count := range more {
						found := slices.ContainsFunc(own, func(c shownChange) bool { return c.watch == i && covers(side(c), row) })
						require.True(r.t, found || count <= fewer[row], "%s of %s is not in %v, of %q", row, name, own, now.statements)
					}
				}
				check(last.rows[i], now.rows[i], func(c shownChange) string { return c.before })
				check(now.rows[i], last.rows[i], func(c shownChange) string { return c.after })
			}
			for _, c := range own {
				if !strings.Contains(c.before+c.after, "?") {
					whole++
				} else {
					require.True(r.t, rough && c.inexact != "", "%v, of %q", c, now.statements)
				}
			}
			last = now
		}
	}
	assert.Greater(r.t, whole, 20)
	f.mu.Lock()
	defer f.mu.Unlock()
	assert.Len(r.t, f.doubts, 1, "only the first start is in doubt")
}
