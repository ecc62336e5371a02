package query

import (
	"cmp"
	"database/sql"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

var (
	seed       = flag.Uint64("seed", 1, "of the random conditions")
	conditions = flag.Int("conditions", 60, "how many random conditions to try on each type")
	allPairs   = flag.Bool("all-pairs", false, "try each collation on every two printable characters")
)

type rig struct {
	*testing.T
	*canal.Source
	flavor servers.Flavor
	db     *sql.DB
}

func TestAgainstServers(t *testing.T) {
	for _, flavor := range servers.Flavors {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			database := servertest.Database(t, flavor, "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0")
			_, err := database.Root.Exec("CREATE DATABASE shop")
			require.NoError(t, err)
			db, err := sql.Open("mysql", database.RootDSN("shop"))
			require.NoError(t, err)
			defer db.Close()
			db.SetMaxOpenConns(1)
			source, err := canal.Open(canal.Config{Addr: database.Addr, User: "root"})
			require.NoError(t, err)
			defer source.Close()
			run := func(name string, test func(rig)) {
				t.Run(name, func(t *testing.T) { test(rig{t, source, flavor, db}) })
			}
			run("no row that the server finds fails", rig.conditions)
			run("collations", rig.collations)
			r := rig{t, source, flavor, db}
			r.createShop()
			run("views", rig.views)
			run("order of columns", rig.stars)
		})
	}
}

func (r rig) exec(format string, arguments ...any) {
	r.Helper()
	_, err := r.db.Exec(fmt.Sprintf(format, arguments...))
	require.NoError(r, err, append([]any{format}, arguments...)...)
}

// texts returns the one column of a query's rows.
func (r rig) texts(query string) (texts []string, _ error) {
	rows, err := r.db.Query(query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var text string
		require.NoError(r, rows.Scan(&text))
		texts = append(texts, text)
	}
	return texts, rows.Err()
}

func (r rig) describe(names ...string) *canal.Catalog {
	var watches []canal.Watch
	for _, name := range names {
		watches = append(watches, canal.Watch{Tables: canal.Only(canal.TableName{Database: "shop", Table: name})})
	}
	catalog, err := r.Describe(r.Context(), watches)
	require.NoError(r, err)
	return catalog
}

// Each list has constants, which are also stored as values.
var (
	someNumbers = strings.Fields(`0 1 -1 2 24 127 128 255 256 2024 1901 1.0 1.5 1.50 1.499 -0.0 -1.5 0.001 TRUE FALSE 1e0 '1' '01' '-1' '1.5' '1x' '' 'x'
		9007199254740992 9007199254740993 '9007199254740993' 9223372036854775807 18446744073709551615 -9223372036854775808
		99999999999999999999 1.00000000000000000001 0x01 b'1'`)
	someTimes = strings.Split(`'2020-01-01';'2020-01-02';'2020-1-2';'2020-01-01 00:00:00';'2020-01-01 10:00:00';'2020-01-01 10:00:00.5';`+
		`'2020-01-01 10:00:00.500';'2020-01-01 23:59:59.9999999';'2020-01-01T10:00:00';'2020-01-05 10:00:00';'2019-12-31 23:00:00';'2020-02-30';'2020-00-00';`+
		`'0000-00-00';'0001-01-01';'1999-12-31';'9999-12-31';DATE '2020-01-01';TIMESTAMP '2020-01-01 10:00:00';20200101;0;'10:00:00';'09:00:00';'9:00:00';`+
		`'10:00:00.5';'-10:00:00';'-01:00:00';'100:00:00';'00:00:00';TIME '10:00:00';'x'`, ";")
	someTexts = strings.Split(`'paid';'PAID';'paid ';' paid';'páid';'pa\0id';'paid\t';CONCAT('pa', 'id');'pai';'pa id';'pa-id';'draft';'draft é';'';' ';'1';'2';'01';1;0;`+
		`'i';'I';'ı';'j';'y';'v';'w';'u';'aa';'å';'ch';'c';'h';'ss';'ß';'ae';'ä';'[';'\\';'%';'_';'a''b';"a";'?';'😀';'😁';'日本';0x70616964;_binary'paid';`+
		"'pa\u00adid';"+`_latin1'paid';N'paid';'paid' COLLATE utf8mb4_bin`, ";")
	somePatterns = strings.Split(`'p%';'P%';'%id';'pa_d';'paid';'paid_';'%';'';'_';'\_';'\%';'%\\\\%';'\\';'%a%';'s%';'i';'c%';'!%' ESCAPE '!';'\%' ESCAPE '';`+
		`'p%' ESCAPE 'p';'[';'.%';BINARY 'p%';BINARY 'P_ID';BINARY '____';'á%';'1%'`, ";")
)

func (r rig) types() map[string][]string {
	types := map[string][]string{}
	add := func(constants []string, names ...string) {
		for _, name := range names {
			types[name] = constants
		}
	}
	add(someNumbers, "TINYINT", "INT(5) ZEROFILL", "BIGINT", "BIGINT UNSIGNED", "DECIMAL(6,2)", "DECIMAL(6,2) ZEROFILL", "DECIMAL(45,22)", "BIT(1)", "BIT(64)", "YEAR")
	add(someTimes, "DATE", "DATE NOT NULL", "DATETIME", "DATETIME(3)", "TIMESTAMP(1) NULL", "TIME", "TIME(2)")
	add(someTexts, "BINARY(4)", "VARBINARY(9)", "CHAR(9)", "ENUM('paid','draft','2','1','','ä')", "ENUM('paid','PAID','i') COLLATE utf8mb4_bin", "SET('paid','draft')")
	collations := []string{
		"utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_unicode_520_ci", "utf8mb4_bin", "utf8mb4_turkish_ci", "utf8mb4_danish_ci", "utf8mb4_roman_ci",
		"utf8mb3_general_ci", "latin1_swedish_ci", "latin1_general_cs", "latin1_german2_ci", "latin2_czech_cs", "ascii_bin", "utf16_general_ci",
	}
	if r.flavor == servers.MySQL {
		collations = append(collations, "utf8mb4_0900_ai_ci", "utf8mb4_0900_as_cs", "utf8mb4_0900_bin", "utf8mb4_cs_0900_ai_ci")
		add(someTexts, "CHAR(9) COLLATE utf8mb4_0900_bin")
	} else {
		collations = append(collations, "utf8mb4_uca1400_ai_ci", "utf8mb4_uca1400_nopad_as_cs", "utf8mb4_uca1400_ai_cs", "utf8mb4_nopad_bin")
		add(someTexts, "CHAR(9) COLLATE utf8mb4_nopad_bin")
	}
	for _, collation := range collations {
		add(someTexts, "VARCHAR(9) COLLATE "+collation)
	}
	return types
}

func randomCondition(random *rand.Rand, constants []string, depth int) string {
	pick := func(list ...string) string { return list[random.IntN(len(list))] }
	constant := func() string {
		if random.IntN(30) == 0 {
			return "NULL"
		}
		return pick(constants...)
	}
	column, not, operator := pick("a", "a", "b"), pick("", "NOT "), pick("=", "=", "<>", "<>", "<", "<=", ">", ">=", "<=>")
	switch n := random.IntN(12 + 4*depth); {
	case n < 4:
		return column + " " + operator + " " + constant()
	case n == 4:
		return constant() + " " + operator + " " + column
	case n == 5:
		return pick("a "+operator+" b", column+" IS "+not+"NULL", not+column, column+" IS "+not+pick("TRUE", "FALSE"))
	case n < 8:
		return fmt.Sprintf("%s %sIN (%s, %s)", column, not, constant(), pick(constant(), constant(), "b"))
	case n == 8:
		return fmt.Sprintf("%s %sBETWEEN %s AND %s", column, not, constant(), pick(constant(), constant(), "b"))
	case n == 9:
		return fmt.Sprintf("(a, b) %s (%s, %s)", operator, constant(), constant())
	case n < 12:
		return column + " " + not + "LIKE " + pick(somePatterns...)
	}
	return fmt.Sprintf("%s(%s %s %s)", not, randomCondition(random, constants, depth-1), pick("AND", "OR"), randomCondition(random, constants, depth-1))
}

func (r rig) conditions() {
	random := rand.New(rand.NewPCG(*seed, 0))
	types := r.types()
	r.exec("SET time_zone = '+00:00', sql_mode = ''")
	var names []string
	for i, typ := range slices.Sorted(maps.Keys(types)) {
		names = append(names, fmt.Sprint("t", i))
		constants := append([]string{"NULL"}, types[typ]...)
		var values []string
		for id, a := range constants {
			b := []string{a, constants[random.IntN(len(constants))]}[id%2]
			values = append(values, fmt.Sprintf("(%d, %s, %s)", id, a, b))
		}
		r.exec("CREATE TABLE %s (id INT PRIMARY KEY, a %s, b %[2]s, KEY (a)); INSERT IGNORE INTO %[1]s VALUES %[3]s", names[i], typ, strings.Join(values, ", "))
	}
	r.exec("SET time_zone = '%s', sql_mode = DEFAULT", []string{"+13:00", "-12:00"}[*seed%2])
	catalog := r.describe(names...)
	var rejected, failed int
	for i, typ := range slices.Sorted(maps.Keys(types)) {
		name := canal.TableName{Database: "shop", Table: names[i]}
		table := catalog.Table(name)
		rows, err := r.Sample(r.Context(), table, table.ColumnNames(), 1000)
		require.NoError(r, err)
		require.Len(r, rows, 1+len(types[typ]))

		for range *conditions {
			text := randomCondition(random, types[typ], 1)
			where, err := ParseWhere(text)
			require.NoError(r, err, text)
			condition, _, err := where.On(table)
			require.NoError(r, err, text)
			if condition == nil {
				continue
			}
			// A server may convert a constant differently to search an index.
			found, err := r.texts(fmt.Sprintf("SELECT id FROM %s IGNORE INDEX (a) WHERE %s UNION SELECT id FROM %[1]s FORCE INDEX (a) WHERE %[2]s", name, text))
			if err != nil {
				continue // Some constants do not suit some types.
			}
			rejected += len(rows) - len(found)
			for _, row := range rows {
				var read canal.Row
				for _, column := range condition.Columns {
					read = append(read, row[table.ColumnIndex(column)])
				}
				if !condition.Fails(read) {
					continue
				}
				failed++
				if slices.Contains(found, string(row[0].Text)) {
					r.Errorf("seed %d: %s: the server finds a=%q b=%q for %s, which fails %s", *seed, typ, row[1].Text, row[2].Text, text, condition)
					break
				}
			}
		}
	}
	r.Logf("%d of the %d rows that the server left out were told to fail", failed, rejected)
	assert.Greater(r, failed, rejected/2)
}

// collations has each of the server's collations group short texts. None in a group may be told apart.
func (r rig) collations() {
	var values []string
	for a := byte(' '); a <= '~'; a++ {
		values = append(values, fmt.Sprintf("(x'%x')", a))
		for b := byte(' '); b <= '~'; b++ {
			if *allPairs || strings.IndexByte("acdilnsvz", a) >= 0 && strings.IndexByte(" -aehjlsyz", b) >= 0 {
				values = append(values, fmt.Sprintf("(x'%x')", []byte{a, b}))
			}
		}
	}
	r.exec("CREATE TABLE texts (t VARCHAR(2) CHARSET ascii); INSERT INTO texts VALUES %s", strings.Join(values, ","))
	name := map[servers.Flavor]string{servers.MySQL: "COLLATION_NAME", servers.MariaDB: "FULL_COLLATION_NAME"}[r.flavor]
	collations, err := r.texts("SELECT " + name + " FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY WHERE CHARACTER_SET_NAME <> 'binary'")
	require.NoError(r, err)
	require.Greater(r, len(collations), 200)
	for _, name := range collations {
		charset, _, _ := strings.Cut(name, "_")
		c := collationOf(&canal.Column{Charset: charset, Collation: name})
		if strings.Contains(name, "uca1400") && charset != "utf8mb4" {
			continue // They repeat those of utf8mb4.
		}
		groups, err := r.texts(fmt.Sprintf("SELECT GROUP_CONCAT(t SEPARATOR '\n') FROM texts GROUP BY CONVERT(t USING %s) COLLATE %s HAVING COUNT(*) > 1", charset, name))
		require.NoError(r, err)
		for _, group := range groups {
			texts := strings.Split(group, "\n")
			for _, a := range texts {
				if at := slices.IndexFunc(texts, func(b string) bool { return c.compare([]byte(a), []byte(b))&same == 0 }); at >= 0 {
					r.Errorf("%s finds %q and %q equal", name, a, texts[at])
				}
			}
		}
	}
}

func (r rig) createShop() {
	r.exec("SET sql_mode = ''")
	for _, table := range shop.Tables {
		var columns []string
		for _, c := range table.Columns {
			size := map[string]string{"varchar": "(20)", "varbinary": "(20)", "binary": "(4)", "decimal": "(10,2)"}[c.Type]
			columns = append(columns, c.Name+" "+c.Type+size+map[bool]string{true: " NULL", false: " NOT NULL"}[c.Nullable])
		}
		r.exec("CREATE TABLE %s (%s, PRIMARY KEY (id))", table.Name, strings.Join(columns, ", "))
	}
	r.exec("CREATE VIEW paid AS %s; CREATE VIEW spent AS %s", shop.Views["`shop`.`paid`"], shop.Views["`shop`.`spent`"])
}

// views checks that a SELECT has the same plan after the server has rewritten it as a view's definition.
func (r rig) views() {
	var statements []string
	for _, c := range planCases(r) {
		statement := regexp.MustCompile(`'?\{\w+(\|\w+)?\}'?`).ReplaceAllString(c.statements[0], "7")
		// A view has the columns that its * had when it was made, and MariaDB writes MATCH in a form that is refused.
		if strings.HasPrefix(c.outcome[0], "refused") || strings.Contains(statement, "MATCH") || strings.Contains(strings.Join(c.outcome, ""), "comes, goes") {
			continue
		} else if _, err := r.db.Exec(fmt.Sprintf("CREATE VIEW v%d AS %s", len(statements), statement)); err != nil {
			r.Logf("%s: %v", statement, err)
			continue
		}
		statements = append(statements, statement)
	}
	require.Greater(r, len(statements), 50)
	r.exec("CREATE VIEW swapped (id, user_id) AS SELECT user_id, id FROM orders")
	names := []string{"swapped", "paid", "spent"}
	for i := range statements {
		names = append(names, fmt.Sprint("v", i))
	}
	catalog := &canal.Catalog{Tables: shop.Tables, Views: r.describe(names...).Views}
	explain := func(statement string) []string {
		q, err := Parse("shop", []string{statement})
		require.NoError(r, err)
		plan, err := q.Plan(catalog, nil)
		require.NoError(r, err, statement)
		return plan.Explain()
	}
	for i, statement := range statements {
		assert.ElementsMatch(r, explain(statement), explain(fmt.Sprint("SELECT * FROM v", i)), statement)
	}
	assert.Equal(r, explain("SELECT 1 FROM orders WHERE user_id = {id}"), explain("SELECT 1 FROM swapped WHERE id = {id}"))
}

// stars checks the order of the columns of a *, on which UNION and ORDER BY 1 depend.
func (r rig) stars() {
	for _, from := range []string{
		"* FROM items JOIN likes USING (product_id, id)",
		"* FROM items RIGHT JOIN likes USING (product_id)",
		"* FROM items RIGHT JOIN likes ON qty = user_id",
		"* FROM likes NATURAL RIGHT JOIN items NATURAL JOIN orders",
		"* FROM (SELECT 1 qty) d JOIN lists NATURAL JOIN items",
		"* FROM boards NATURAL JOIN lists LEFT JOIN cards ON body = name",
		"* FROM boards NATURAL JOIN lists RIGHT JOIN cards ON body = name",
		"* FROM boards NATURAL LEFT JOIN lists JOIN cards",
		"* FROM boards JOIN (items RIGHT JOIN likes ON qty = user_id) ON TRUE JOIN teams ON code = qty",
		"* FROM boards JOIN (items NATURAL JOIN likes) ON TRUE LEFT JOIN teams ON code = qty",
		"* FROM boards JOIN (items NATURAL RIGHT JOIN likes)",
		"* FROM boards, lists JOIN cards USING (tenant)",
		"* FROM items STRAIGHT_JOIN teams JOIN likes USING (product_id)",
		"likes.*, items.* FROM items JOIN likes USING (product_id)",
	} {
		rows, err := r.db.Query("SELECT " + from)
		require.NoError(r, err, from)
		want, err := rows.Columns()
		require.NoError(r, cmp.Or(err, rows.Err(), rows.Close()))

		tree, problems := parse("SELECT "+from, "shop")
		require.Empty(r, problems)
		p := newPlanner(&Query{}, shop, nil)
		var got []string
		for _, f := range p.statement(tree).fields {
			got = append(got, f.name)
		}
		assert.NoError(r, p.err, from)
		assert.Equal(r, strings.Join(want, " "), strings.Join(got, " "), from)
	}
}
