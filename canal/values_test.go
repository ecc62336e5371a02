package canal_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

var seeds = flag.Uint64("seeds", 4, "how many seeds each property test tries")

// eachSeed runs a subtest for each seed, so that -run can repeat one.
func (r *rig) eachSeed(test func(*rig, uint64, *rand.Rand)) {
	for seed := range *seeds {
		r.run(fmt.Sprint("seed-", seed), func(r *rig) { test(r, seed, rand.New(rand.NewPCG(seed, 0))) })
	}
}

// Each seed makes tables that have every type between them, and one with every character set. The server's own
// SELECT says what each row must come out as.
func TestValuesAreWhatSelectReturns(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.eachSeed(func(r *rig, seed uint64, random *rand.Rand) {
			maker := &columnMaker{Rand: random, mariaDB: r.mariaDB, logsLabels: seed%2 == 1}
			maker.charsets = r.column("SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS WHERE CHARACTER_SET_NAME <> 'binary' ORDER BY 1")
			_, err := r.session.ExecContext(r.t.Context(), "CREATE TABLE probe (v VECTOR(2))")
			maker.vectors = err == nil
			if r.exec("SET sql_mode = ''"); maker.logsLabels {
				r.setGlobal("binlog_row_metadata", "FULL")
			}
			if r.mariaDB && seed%4 >= 2 {
				r.setGlobal("log_bin_compress", "ON")
				r.setGlobal("mysql56_temporal_format", "OFF")
			}

			var tables []*randomTable
			for i := 0; i == 0 || len(maker.due) > 0; i++ {
				table := &randomTable{rig: r, Rand: random, name: fmt.Sprint("t", i)}
				for n := 6 + random.IntN(10); n > 0 && (i == 0 || len(maker.due) > 0); n-- {
					table.columns = append(table.columns, maker.next())
				}
				tables = append(tables, table)
			}
			for charsets := range slices.Chunk(maker.charsets, 14) {
				table := &randomTable{rig: r, Rand: random, name: "in_" + charsets[0], keysAll: true}
				for _, charset := range charsets {
					table.columns = append(table.columns, maker.text(oneOf(random, "CHAR", "VARCHAR", "TEXT"), charset))
				}
				tables = append(tables, table)
			}
			for _, table := range tables {
				table.check()
			}
		})
	})
}

type randomTable struct {
	*rig
	*rand.Rand
	name    string
	columns []randomColumn
	keysAll bool

	// keyed has the watched columns' names, and selected what gives their text.
	keyed, selected []string
	charsets        []string
	definition      string
	// unconvertible has the texts in which the server put ? for bytes that are no character.
	unconvertible map[string]bool
}

func (t *randomTable) create() {
	var items []string
	key := func(name string, column randomColumn) {
		if column.skipped || !t.keysAll && t.IntN(4) == 0 {
			return
		}
		t.keyed, t.charsets = append(t.keyed, name), append(t.charsets, column.charset)
		if column.number {
			name = "CAST(" + name + " AS UNSIGNED)"
		}
		t.selected = append(t.selected, name)
	}
	t.keyed, t.selected, t.charsets = []string{"id"}, []string{"id"}, []string{""}
	var indexes []string
	for i, column := range t.columns {
		name := fmt.Sprint("c", i)
		items = append(items, name+" "+column.declared+" NULL"+oneOf(t.Rand, "", "", "", " INVISIBLE"))
		key(name, column)
		if t.IntN(6) == 0 && !column.skipped && !strings.Contains(column.declared, "COMPRESSED") && !strings.Contains(column.declared, "CHAR(") {
			items = append(items, fmt.Sprintf("g%d %s AS (%s) %s", i, column.declared, name, oneOf(t.Rand, "VIRTUAL", "STORED")))
			key(fmt.Sprint("g", i), column)
		}
	}
	items = slices.Insert(items, t.IntN(len(items)+1), "id INT NOT NULL")
	items = append(items, "n INT", "doc JSON", "note TEXT")
	if t.IntN(4) > 0 {
		indexes = append(indexes, "PRIMARY KEY (id)")
	}
	options := oneOf(t.Rand, "", "", "ENGINE=MyISAM")
	switch {
	case t.IntN(2) == 0:
	case t.mariaDB:
		indexes, options = append(indexes, "UNIQUE (note)"), oneOf(t.Rand, "", "WITH SYSTEM VERSIONING")
	default:
		array := oneOf(t.Rand, "UNSIGNED", "CHAR(70)", "DECIMAL(9,2)", "DATE", "TIME(3)", "DATETIME(2)", "BINARY(4)")
		indexes, options = append(indexes, "INDEX ((n + 1))", "INDEX ((CAST(doc->'$.none' AS "+array+" ARRAY)))"), ""
	}
	t.definition = fmt.Sprintf("CREATE TABLE %s (%s) %s", t.name, strings.Join(append(items, indexes...), ", "), options)
	t.exec(t.definition)
}

func (t *randomTable) assignments(share int) string {
	terms := []string{"n = IFNULL(n, 0) + 1"}
	for i, column := range t.columns {
		if t.IntN(share) == 0 {
			terms = append(terms, fmt.Sprintf("c%d = %s", i, oneOf(t.Rand, "NULL", column.value(), column.value(), column.value(), column.value())))
		}
	}
	return strings.Join(terms, ", ")
}

func (t *randomTable) rows() []canal.Row {
	for i, name := range t.keyed {
		if t.charsets[i] != "" {
			marks := func(text string) string {
				return fmt.Sprintf("CHAR_LENGTH(%s) - CHAR_LENGTH(REPLACE(%[1]s, '?', ''))", text)
			}
			for _, text := range t.column(fmt.Sprintf("SELECT %s FROM %s WHERE %s > %s",
				name, t.name, marks("CONVERT("+name+" USING utf8mb4)"), marks(name))) {
				t.unconvertible[text] = true
			}
		}
	}
	return t.query(fmt.Sprintf("SELECT %s FROM %s", strings.Join(t.selected, ", "), t.name))
}

func (t *randomTable) check() {
	const rowCount = 6
	t.create()
	t.unconvertible = map[string]bool{}
	f := t.follow(watch("shop."+t.name, t.keyed...))
	image := oneOf(t.Rand, "FULL", "FULL", "FULL", "NOBLOB", "MINIMAL")
	t.exec("SET binlog_row_image = " + image)
	if !t.mariaDB {
		t.exec(fmt.Sprintf("SET binlog_transaction_compression = %d, binlog_row_value_options = %d", t.IntN(2), t.IntN(2)))
	}

	for id := range rowCount {
		t.exec(fmt.Sprintf("INSERT IGNORE INTO %s SET id = %d, doc = JSON_OBJECT('n', 0, 'pad', REPEAT('x', 99)), %s", t.name, id, t.assignments(1)))
	}
	want := t.rows()
	t.checkWayBack(want)
	for _, ids := range []string{"id < 3", "id = 3", "id > 3"} {
		t.exec(fmt.Sprintf("UPDATE IGNORE %s SET doc = JSON_SET(doc, '$.n', 1), %s WHERE %s", t.name, t.assignments(2), ids))
	}
	want = append(want, t.rows()...)
	t.exec("DELETE FROM " + t.name)

	got := f.catchUp()
	require.Empty(t.t, got.doubts, t.definition)
	// Every row is logged twice before it changes and twice after.
	require.GreaterOrEqual(t.t, len(got.rows), 4*rowCount, t.definition)
	fits := func(logged, row canal.Row) bool {
		return slices.EqualFunc(logged, row, func(a, b canal.Value) bool {
			return a.State == canal.Unknown && (image != "FULL" || t.unconvertible[string(b.Text)]) ||
				a.State == b.State && string(a.Text) == string(b.Text)
		})
	}
	for _, logged := range got.rows {
		if !slices.ContainsFunc(want, func(row canal.Row) bool { return fits(logged, row) }) {
			t.t.Fatalf("%s\nwith %s images gave a row that never was:\n%s", t.definition, image, t.differences(logged, want))
		}
	}
	for _, row := range want {
		require.True(t.t, slices.ContainsFunc(got.rows, func(logged canal.Row) bool { return fits(logged, row) }),
			"%s\nnever gave %q", t.definition, show(row))
	}
}

func (t *randomTable) differences(logged canal.Row, rows []canal.Row) (text string) {
	for _, row := range rows {
		for i := range row {
			if got, want := show(logged[i:i+1]), show(row[i:i+1]); show(logged[:1]) == show(row[:1]) && got != want {
				text += fmt.Sprintf("%s is %.200q, not %.200q\n", t.keyed[i], got, want)
			}
		}
		text += "-"
	}
	return text
}

// checkWayBack checks that a sweep recognises each value's key, and finds its row from the key alone.
func (t *randomTable) checkWayBack(rows []canal.Row) {
	rule := rules.Rule{Table: "shop." + t.name}
	for _, name := range t.keyed {
		rule.Keys = append(rule.Keys, name+":{"+name+"}")
	}
	compiled, err := rule.Compile()
	require.NoError(t.t, err)
	set := rules.NewSet(compiled)
	catalog, err := t.source.Describe(t.t.Context(), set.Watches(nil))
	require.NoError(t.t, err)
	table := catalog.Matching(compiled.Tables)[0]
	matcher := rules.NewMatcher(set.Templates, rules.Shapes{}.With(set, catalog))

	for i, template := range compiled.Templates {
		name := t.keyed[i]
		lookup := canal.Lookup{Table: table, By: []string{name}, Select: []string{"id", name}}
		findable := name + " IS NOT NULL"
		if t.charsets[i] != "" {
			findable = fmt.Sprintf("HEX(CONVERT(CONVERT(%s USING utf8mb4) USING %s)) = HEX(%[1]s)", name, t.charsets[i])
		}
		ids := t.column(fmt.Sprintf("SELECT id FROM %s WHERE %s", t.name, findable))
		var want []string
		for _, row := range rows {
			key, state := template.Render(nil, row)
			if state != canal.Known {
				continue
			}
			matches := matcher.Match(string(key))
			// Under a legacy character set the key may also be another value's stored bytes.
			if len(matches) == 2 && canal.IsLegacyCharset(table.Column(name).Charset) {
				matches = matches[:1]
			}
			require.Len(t.t, matches, 1, "%s\nthe key %q", t.definition, key)
			if slices.Contains(ids, show(row[:1])) {
				lookup.Tuples, want = append(lookup.Tuples, matches[0].TracedValues()), append(want, show(canal.Row{row[0], row[i]}))
			}
		}
		found, err := t.source.FindFirst(t.t.Context(), lookup, math.MaxInt)
		require.NoError(t.t, err, "%s\nby %s", t.definition, name)
		require.Subset(t.t, seen{rows: found}.shown(), want, "%s\nby %s", t.definition, name)
	}
}

func TestStoredBytesAreTheServers(t *testing.T) {
	onEachServer(t, func(r *rig) {
		for _, charset := range r.column("SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS") {
			if !canal.IsLegacyCharset(charset) {
				continue
			}
			var differing []string
			for _, character := range "éÁßñ€Ÿ\u0081čőłğšЖяїΩλשعกあアｱ库存國한" {
				row := r.query(fmt.Sprintf("SELECT BINARY CONVERT(_utf8mb4 X'%x' USING %s)", string(character), charset))[0]
				if want := row[0].Text; string(want) != "?" {
					stored, _ := canal.StoredBytes(charset, []byte(string(character)))
					text, _ := canal.StoredText(charset, want)
					if string(stored) != string(want) || string(text) != string(character) {
						differing = append(differing, string(character))
					}
				}
			}
			// The server's Big5 has kana and Cyrillic in other places than the standard does.
			assert.Equal(r.t, map[string][]string{"big5": {"Ж", "я", "あ", "ア"}}[charset], differing, charset)
		}
	})
}
