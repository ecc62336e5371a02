package canal_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
)

// narrowWatch is that of a rule on shop.t with the key {id} and these columns.
func narrowWatch(columns ...string) canal.Watch {
	w := watch("shop.t", "id")
	w.OnlyIfChanged = columns
	return w
}

// doubted returns the names of the watches that are in doubt.
func (s seen) doubted(names ...string) string {
	var found []string
	for i, name := range names {
		if slices.ContainsFunc(s.doubts, func(d canal.Doubt) bool { return d.Watch == i || d.Watch == canal.AllWatches }) {
			found = append(found, name)
		}
	}
	return strings.Join(found, " ")
}

// After "=>" come the watches in doubt: one with no list of columns, one on name, and one on the generated twice.
func TestAnEditDoubtsOnlyTheWatchesThatItConcerns(t *testing.T) {
	onEachServer(t, func(r *rig) {
		for _, line := range r.supported(
			"ALTER TABLE t MODIFY id INT FIRST, CHANGE name name VARCHAR(20) DEFAULT 'x' AFTER `ID` =>",
			"ALTER TABLE t ADD note INT AFTER id, MODIFY name VARCHAR(9) AFTER note =>",
			"ALTER TABLE t MODIFY n INT AFTER id, MODIFY name VARCHAR(9) AFTER id =>",
			"ALTER TABLE t ADD note INT FIRST; UPDATE t SET note = 5; ALTER TABLE t MODIFY id INT AFTER note =>",
			"ALTER TABLE t MODIFY seen INT FIRST => all",
			"ALTER TABLE t MODIFY seen INT FIRST; UPDATE t SET name = 'z'; ALTER TABLE t MODIFY seen INT AFTER twice => all twice",
			"ALTER TABLE t MODIFY name VARCHAR(9) FIRST => all name",
			"ALTER TABLE t ADD flags INT NOT NULL DEFAULT 3 FIRST, ADD made TIMESTAMP DEFAULT NOW(), ADD more INT AS (n + 1) => all",
			"ALTER TABLE t ADD flags INT DEFAULT 3; UPDATE t SET name = 'z'; ALTER TABLE t DROP flags, DROP COLUMN seen => all",
			"ALTER TABLE t DROP twice => all twice",
			"ALTER TABLE t DROP name, ADD name VARCHAR(9) => all name twice",
			"ALTER TABLE t RENAME COLUMN seen TO viewed => all twice",
			"ALTER TABLE t CHANGE seen name INT, CHANGE name seen VARCHAR(9) => all name twice",
			"SET sql_mode = ''; ALTER TABLE t MODIFY n TINYINT => all twice",
			"SET sql_mode = ''; ALTER TABLE t MODIFY name VARCHAR(1); ALTER TABLE t MODIFY name VARCHAR(9) => all name twice",
			"ALTER TABLE t MODIFY id INT UNSIGNED => all name twice",
			"ALTER TABLE t ADD flags INT DEFAULT 3, CONVERT TO CHARACTER SET latin1 => all name twice",
			"ALTER TABLE t DROP FOREIGN KEY in_team, DROP team => all",
			"ALTER TABLE t RENAME COLUMN team TO side => all name twice",
			"mysql: ALTER TABLE t ALTER name SET INVISIBLE => all name twice",
			"mariadb: ALTER TABLE t DROP n, ADD n INT => all twice",
			"mariadb: ALTER TABLE t DROP seen, ADD IF NOT EXISTS seen INT FIRST => all name twice",
			"mariadb: ALTER TABLE t ADD note INT, MODIFY note INT FIRST => all name twice",
			"mariadb: ALTER IGNORE TABLE t ADD flags INT NOT NULL UNIQUE => all name twice",
			"SET sql_log_bin = 0; ALTER TABLE t MODIFY n INT FIRST; SET sql_log_bin = 1; ALTER TABLE t DROP seen => all name twice",
		) {
			statements, want, _ := strings.Cut(line, " =>")
			r.run(statements, func(r *rig) {
				r.exec(`CREATE TABLE teams (id INT PRIMARY KEY);
					CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9), n INT, twice INT AS (n * 2) STORED, seen INT, team INT,
						CONSTRAINT in_team FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE);
					INSERT INTO t (id, name, n, seen) VALUES (1, 'ann', 300, 4), (2, 'bob', 5, 6)`)
				f := r.follow(watch("shop.t", "id"), narrowWatch("name"), narrowWatch("twice"))
				r.exec(statements)
				assert.Equal(r.t, strings.TrimSpace(want), f.catchUp().doubted("all", "name", "twice"))
				r.exec("DELETE FROM t WHERE id = 1")
				got := f.catchUp()
				assert.Empty(r.t, got.doubts)
				assert.Equal(r.t, []string{"1", "1", "1"}, got.shown())
			})
		}
	})
}

func TestFirstIsBehindAGeneratedPrimaryKey(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec("CREATE TABLE t (my_row_id BIGINT UNSIGNED AUTO_INCREMENT INVISIBLE PRIMARY KEY, id BIGINT)")
		f := r.follow(watch("shop.t", "my_row_id"))
		r.exec("ALTER TABLE t ADD a BIGINT FIRST; INSERT INTO t (a, id) VALUES (8, 9)")
		got := f.catchUp()
		require.Empty(r.t, got.doubts)
		require.Equal(r.t, []string{"1"}, got.shown())
	})
}

// The log does not give the size of such a time, and the live table has that of a later one.
func TestAnOldTimeOfUnknownSizeRaisesADoubt(t *testing.T) {
	onEachServer(t, func(r *rig) {
		if !r.mariaDB {
			r.t.Skip("only MariaDB can still make such a column")
		}
		r.setGlobal("mysql56_temporal_format", "OFF")
		r.exec("CREATE TABLE t (id INT, n INT)")
		f := r.follow(narrowWatch("n"))
		r.exec(`ALTER TABLE t ADD a TIME(6) FIRST, ADD b TIME(1); INSERT INTO t VALUES ('1:00', 7, 0, '1:00');
			ALTER TABLE t MODIFY a TIME(1), MODIFY b TIME(6)`)
		require.NotEmpty(r.t, f.catchUp().doubts)
	})
}

// editsANewColumn finds the statements that MariaDB takes, and that are not replayed.
func editsANewColumn(statement string) bool {
	return slices.ContainsFunc(regexp.MustCompile(`(?:MODIFY|CHANGE|COLUMN) (\w+ )`).FindAllStringSubmatch(statement, -1),
		func(edited []string) bool {
			return strings.Contains(statement, "ADD "+edited[1])
		})
}

// Statements of several clauses edit a table of like columns while the readers are behind. The server says where
// the columns end up, and whether the row reads as before.
func TestRandomEditsDoubtWhatChangedAndNoMore(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.eachSeed(func(r *rig, _ uint64, random *rand.Rand) {
			r.exec("CREATE TABLE t (c0 INT, id INT, c1 INT, n INT, c2 INT); INSERT INTO t VALUES (-1, 1, -2, -3, -4)")
			f, made, id := r.follow(watch("shop.t", "id"), narrowWatch("n")), 2, 1
			columns := func() []string { return r.column("SHOW COLUMNS FROM t") }
			filled := func() (cells []string) {
				names := columns()
				for i, value := range r.query("SELECT * FROM t")[0] {
					if value.State == canal.Known {
						cells = append(cells, names[i]+"="+string(value.Text))
					}
				}
				return cells
			}
			clause := func(names []string) string {
				made++
				others := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name[0] != 'c' })
				fresh := fmt.Sprint("c", made)
				if len(others) == 0 {
					return "ADD " + fresh + " INT"
				}
				a, b := oneOf(random, others...), oneOf(random, others...)
				place := oneOf(random, "", " FIRST", " AFTER "+oneOf(random, names...), fmt.Sprint(" AFTER c", made-1))
				return oneOf(random, "ADD "+fresh+" INT"+place, fmt.Sprint("ADD ", fresh, " INT DEFAULT -", made, place), "DROP "+a,
					"MODIFY "+a+" INT"+place, "MODIFY "+b+" INT"+place, "CHANGE "+a+" "+fresh+" INT"+place, "DROP "+a+", ADD "+a+" INT"+place,
					"RENAME COLUMN "+a+" TO "+b+", RENAME COLUMN "+b+" TO "+a, "CHANGE "+a+" "+b+" INT"+place+", DROP "+b)
			}
			for range 6 {
				var want, history []string
				changed := false
				for range 1 + random.IntN(3) {
					names, before := columns(), filled()
					clauses := make([]string, 1+random.IntN(3))
					for i := range clauses {
						clauses[i] = clause(names)
					}
					statement := "ALTER TABLE t " + strings.Join(clauses, ", ")
					if editsANewColumn(statement) {
						continue
					}
					if _, err := r.session.ExecContext(r.t.Context(), statement); err != nil {
						continue // The clauses contradict each other.
					}
					changed, history = changed || !slices.Equal(before, filled()), append(history, statement)
					id++
					r.exec(fmt.Sprintf("UPDATE t SET id = %d", id))
					want = append(want, fmt.Sprint(id-1), fmt.Sprint(id), fmt.Sprint(id-1), fmt.Sprint(id))
				}
				got := f.catchUp()
				doubted := got.doubted("all", "narrow")
				if changed {
					require.Contains(r.t, doubted, "all", history)
				}
				require.NotContains(r.t, doubted, "narrow", history)
				require.Equal(r.t, want, got.shown(), history)
				var stored []string
				for _, column := range f.state.Catalog.Table(canal.TableName{Database: "shop", Table: "t"}).Columns {
					stored = append(stored, column.Name)
				}
				require.Equal(r.t, columns(), stored, history)
			}
		})
	})
}
