package canal_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
)

// supported returns the statements without their tag, leaving out those for the other server.
func (r *rig) supported(statements ...string) (kept []string) {
	for _, statement := range statements {
		statement = strings.TrimPrefix(statement, string(r.server.Flavor)+": ")
		if !strings.HasPrefix(statement, "mysql: ") && !strings.HasPrefix(statement, "mariadb: ") {
			kept = append(kept, statement)
		}
	}
	return kept
}

func TestHarmlessStatementsRaiseNoDoubt(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec(`CREATE TABLE teams (id INT PRIMARY KEY); INSERT INTO teams VALUES (1);
			CREATE TABLE users (n INT NOT NULL, team INT, name VARCHAR(9), plan ENUM('free', 'paid'), bio TEXT, id INT PRIMARY KEY);
			INSERT INTO users VALUES (0, 1, 'ann', 'paid', '', 7);
			CREATE TABLE logs (id INT) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20))`)
		f := r.follow(watch("shop.users", "id", "name", "plan"), watch("shop.logs"), watch("shop.shard_*", "id"))
		for _, statement := range r.supported(
			"CREATE UNIQUE INDEX by_name ON users (name); ALTER TABLE users RENAME INDEX by_name TO named; DROP INDEX named ON users",
			"ALTER TABLE users ADD FULLTEXT (bio); ALTER TABLE users COMMENT 'drop table users', ROW_FORMAT = DYNAMIC, AUTO_INCREMENT = 9",
			"ANALYZE TABLE users; OPTIMIZE TABLE users; ALTER TABLE users ENGINE = InnoDB; FLUSH TABLES; FLUSH BINARY LOGS",
			"ALTER TABLE users ALTER name SET DEFAULT 'x', DEFAULT CHARACTER SET utf8mb4, ADD CONSTRAINT sane CHECK (n >= 0)",
			"ALTER TABLE users DROP CONSTRAINT sane",
			"mysql: ALTER TABLE users ADD INDEX ((n + 1)); ANALYZE TABLE users UPDATE HISTOGRAM ON n",
			"mariadb: ALTER ONLINE TABLE IF EXISTS users WAIT 5 ADD INDEX IF NOT EXISTS (n); ALTER TABLE users ADD UNIQUE (bio)",
			"ALTER TABLE users ADD a INT FIRST; UPDATE users SET n = n + 1; ALTER TABLE users ADD b INT AFTER a, ADD (c JSON, d DATE)",
			"ALTER TABLE users MODIFY name VARCHAR(300) COMMENT 'longer'; ALTER TABLE users CHANGE n n BIGINT NULL",
			"ALTER TABLE users MODIFY plan ENUM('free', 'paid', 'trial'), MODIFY bio MEDIUMTEXT",
			"ALTER TABLE users ADD CONSTRAINT in_team FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE; INSERT INTO teams VALUES (2)",
			"ALTER TABLE users DROP FOREIGN KEY in_team; DELETE FROM teams",
			"mariadb: SET binlog_alter_two_phase = ON; ALTER TABLE users ADD e INT FIRST, ALGORITHM = COPY; SET binlog_alter_two_phase = OFF",
			"ALTER TABLE logs ADD PARTITION (PARTITION p2 VALUES LESS THAN (30)); ALTER TABLE logs ANALYZE PARTITION p0, p1",
			"CREATE TABLE IF NOT EXISTS users (id INT); CREATE TABLE shard_1 (id INT); CREATE TABLE copy LIKE users",
			"CREATE TABLE made AS SELECT * FROM users; TRUNCATE made; RENAME TABLE made TO users_old",
			"CREATE TEMPORARY TABLE users (id INT); TRUNCATE users; ALTER TABLE users ADD z INT NOT NULL; DROP TABLE users",
			"CREATE VIEW v AS SELECT id FROM users; DROP VIEW v; CREATE FUNCTION one() RETURNS INT DETERMINISTIC RETURN 1",
			"CREATE TRIGGER noop BEFORE DELETE ON users FOR EACH ROW SET @n = 1; DROP TRIGGER noop",
			"CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY DISABLE DO TRUNCATE users; ALTER DATABASE shop CHARACTER SET utf8mb4",
			"CREATE USER guest; GRANT SELECT ON shop.users TO guest; SET PASSWORD FOR guest = ''; RENAME USER guest TO gone; DROP USER gone",
			"mariadb: CREATE SEQUENCE s; DO NEXTVAL(s); ALTER SEQUENCE s RESTART; DROP SEQUENCE s",
			"XA START 'idle'; DO 1; XA END 'idle'; XA PREPARE 'idle'; XA COMMIT 'idle'",
			"XA START 'other'; INSERT INTO teams VALUES (9); XA END 'other'; XA PREPARE 'other'; XA COMMIT 'other'",
			"SET binlog_format = STATEMENT; DELETE FROM mysql.time_zone WHERE Time_zone_id = 0; SET binlog_format = ROW",
		) {
			r.exec(statement + "; UPDATE users SET n = n + 1")
			got := f.catchUp()
			assert.Empty(r.t, got.doubts, statement)
			assert.Equal(r.t, []string{"7,ann,paid"}, slices.Compact(got.shown()), statement)
		}
	})
}

// Each line runs while the reader is behind, so that the live server no longer shows what happened.
func TestWhatChangesRowsUnloggedRaisesADoubt(t *testing.T) {
	onEachServer(t, func(r *rig) {
		for _, statements := range r.supported(
			"TRUNCATE tables",
			"TRUNCATE TABLE tables",
			"RENAME TABLE tables TO chairs",
			"USE mysql; /* a */ TRUNCATE -- b\n shop . `tables` # c",
			`SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'; ALTER TABLE "tables" COMMENT '\', DROP "name"`,
			"/*!50100 TRUNCATE */ /*!99999 other */ tables",
			"mysql: /*M! FLUSH */ TRUNCATE tables",
			"mariadb: SET STATEMENT lock_wait_timeout = 9 FOR TRUNCATE tables NOWAIT",
			"mariadb: ALTER IGNORE TABLE tables ADD UNIQUE (team)",
			"mariadb: CREATE OR REPLACE TABLE tables (id INT)",
			"CREATE TABLE `café` (id INT); SET NAMES latin1; DROP TABLE `caf\xe9`",
			"mariadb: CREATE TABLE `café` (id INT); SET NAMES latin1; CREATE OR REPLACE TABLE `caf\xe9` SELECT 1 AS id",
			"SET sql_mode = ''; ALTER TABLE tables MODIFY name VARCHAR(1)",
			"SET sql_mode = ''; ALTER TABLE tables MODIFY name VARCHAR(1); ALTER TABLE tables MODIFY name VARCHAR(20)",
			"SET sql_mode = ''; ALTER TABLE tables MODIFY name VARCHAR(9) NOT NULL",
			"ALTER TABLE tables MODIFY name CHAR(9)",
			"ALTER TABLE tables MODIFY id INT AUTO_INCREMENT",
			"ALTER TABLE tables ADD e ENUM('a', 'b'); UPDATE tables SET e = 'a'; ALTER TABLE tables MODIFY e ENUM('b', 'a')",
			"ALTER TABLE tables ADD g INT AS (id + 1)",
			"ALTER TABLE teams ADD CONSTRAINT brief FOREIGN KEY (club) REFERENCES clubs (id) ON DELETE CASCADE; DELETE FROM clubs; "+
				"ALTER TABLE teams DROP FOREIGN KEY brief",
			"RENAME TABLE teams TO sides; DELETE FROM sides; RENAME TABLE sides TO squads",
			"SET sql_log_bin = 0; ALTER TABLE tables MODIFY team INT FIRST; SET sql_log_bin = 1; UPDATE tables SET name = 'z'",
			"SET sql_log_bin = 0; ALTER TABLE tables MODIFY id INT UNSIGNED; SET sql_log_bin = 1; UPDATE tables SET id = id + 4000000000",
			"SET binlog_format = STATEMENT; DELETE FROM clubs",
			"DROP DATABASE shop",
		) {
			r.run(statements, func(r *rig) {
				r.exec(`CREATE TABLE clubs (id INT PRIMARY KEY); INSERT INTO clubs VALUES (1);
					CREATE TABLE teams (id INT PRIMARY KEY, club INT); INSERT INTO teams VALUES (1, 1);
					CREATE TABLE tables (id INT PRIMARY KEY, team INT, name VARCHAR(9), FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE);
					INSERT INTO tables VALUES (0, 1, 'ann '), (2, 1, NULL)`)
				f := r.follow(watch("shop.tables", "id"), watch("shop.café", "id"))
				r.exec(statements)
				require.NotEmpty(r.t, f.catchUp().doubts)
			})
		}
	})
}

// A table of like columns is migrated and written at random, and the reader catches up now and then. In each
// stretch it must give every row or raise a doubt, and afterwards it must be exact again.
func TestRandomMigrationsMissNothing(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.eachSeed(func(r *rig, _ uint64, random *rand.Rand) {
			r.exec("CREATE TABLE t (c0 INT, id INT, c1 INT); INSERT INTO t VALUES (-1, 1, -2)")
			f, others, made, id := r.follow(watch("shop.t", "id")), []string{"c0", "c1"}, 2, 1
			write := func() []string {
				id++
				r.exec(fmt.Sprintf("UPDATE t SET id = %d", id))
				return []string{fmt.Sprint(id - 1), fmt.Sprint(id)}
			}
			for range 4 {
				var want, history []string
				for range 1 + random.IntN(4) {
					other, fresh := oneOf(random, others...), fmt.Sprint("c", made)
					place := oneOf(random, "", " FIRST", " AFTER "+other)
					made++
					statement := oneOf(random, "ALTER TABLE t ADD "+fresh+" INT"+place, "ALTER TABLE t ADD "+fresh+" INT"+place,
						"ALTER TABLE t MODIFY id "+oneOf(random, "INT", "BIGINT", "VARCHAR(9)")+oneOf(random, "", "", place),
						"ALTER TABLE t DROP "+other+", ADD "+fresh+" INT"+oneOf(random, "", " FIRST"),
						"CREATE TABLE shadow LIKE t; ALTER TABLE shadow MODIFY id INT FIRST; INSERT INTO shadow (id) SELECT id FROM t; "+
							"RENAME TABLE t TO old, shadow TO t; DROP TABLE old",
						"CREATE TABLE IF NOT EXISTS t (id INT)", "ALTER TABLE t COMMENT '"+fresh+"'")
					r.exec(statement)
					others = r.column("SELECT COLUMN_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = 'shop' AND TABLE_NAME = 't' AND COLUMN_NAME <> 'id' ORDER BY 1")
					want, history = append(want, write()...), append(history, statement)
				}
				if got := f.catchUp(); len(got.doubts) == 0 {
					require.Equal(r.t, want, got.shown(), history)
				}
			}
			want := write()
			got := f.catchUp()
			require.Empty(r.t, got.doubts)
			require.Equal(r.t, want, got.shown())
		})
	})
}

// A migration that was run before the reader's state was taken, but that it meets in the log, must not mislead it.
func TestRewoundReaderDoubtsRowsFromBeforeAMove(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec("CREATE TABLE t (id INT, n INT); INSERT INTO t VALUES (1, 50)")
		f := r.follow(watch("shop.t", "id"))
		earlier := f.state.Position
		r.exec("UPDATE t SET n = 60; ALTER TABLE t ADD first INT FIRST")
		require.Empty(r.t, f.catchUp().doubts)
		f.state = f.state.Rewind(earlier)
		got := f.catchUp()
		require.NotEmpty(r.t, got.doubts)
		require.Equal(r.t, canal.CauseLayout, got.doubts[0].Cause)
	})
}

// The statement outgrows the log's cache, and MyISAM keeps the rows that were not logged.
func TestIncidentRaisesADoubt(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec("CREATE TABLE t (id INT, bio TEXT) ENGINE = MyISAM")
		r.setGlobal("binlog_stmt_cache_size", "4096")
		r.setGlobal("max_binlog_stmt_cache_size", "8192")
		f := r.follow(watch("shop.t", "id"))
		_, err := r.connect().ExecContext(r.t.Context(), "INSERT INTO shop.t VALUES "+strings.Repeat("(1, REPEAT('x', 9000)), ", 5)+"(2, '')")
		require.ErrorContains(r.t, err, "max_binlog_stmt_cache_size")
		got := f.catchUp()
		require.NotEmpty(r.t, got.doubts)
		require.Equal(r.t, canal.CauseIncident, got.doubts[0].Cause)
	})
}

func TestTheCatalogGainsAndLosesParents(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES a (id) ON DELETE CASCADE); " +
			"CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE u (id INT PRIMARY KEY)")
		f := r.follow(watch("shop.t", "id"), watch("shop.u", "id"))
		for _, step := range []struct{ statement, want string }{
			{"ALTER TABLE t ADD CONSTRAINT tb FOREIGN KEY (id) REFERENCES b (id) ON DELETE CASCADE", "a b t u"},
			{"ALTER TABLE u ADD CONSTRAINT ua FOREIGN KEY (id) REFERENCES a (id) ON DELETE CASCADE", "a b t u"},
			{"RENAME TABLE b TO c", "a c t u"},
			{"ALTER TABLE t DROP FOREIGN KEY tb", "a t u"},
			{"DROP TABLE u", "t"},
		} {
			r.exec(step.statement)
			f.catchUp()
			var names []string
			for _, table := range f.state.Catalog.Matching(watch("*.*").Tables) {
				names = append(names, table.Name.Table)
			}
			require.Equal(r.t, step.want, strings.Join(names, " "), step.statement)
		}
	})
}
