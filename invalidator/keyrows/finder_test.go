package keyrows_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/invalidator/keyrows"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

func TestFinder(t *testing.T) {
	for _, flavor := range servers.Flavors {
		t.Run(string(flavor), func(t *testing.T) {
			database := servertest.Database(t, flavor, "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0")
			source, err := canal.Open(canal.Config{Addr: database.Addr, User: servers.User, Password: servers.Password})
			require.NoError(t, err)
			defer source.Close()
			run := func(name string, test func(rig)) {
				t.Run(name, func(t *testing.T) { test(rig{t, database, source}) })
			}
			run("a row counts as the server compares", rowsCountAsTheServerCompares)
			run("a selective sweep goes by spelling", selectiveSweepGoesBySpelling)
			run("no index", tableWithNoIndexIsReadOnce)
			run("idle tables", idleTablesAreSeldomAsked)
		})
	}
}

type rig struct {
	*testing.T
	database *servers.Database
	source   *canal.Source
}

// finder runs the script in an empty database. keys reads texts as the template's keys, and queries counts the finder's.
func (r rig) finder(script, tables, template string) (f *keyrows.Finder, keys func(...string) []keyrows.Key, queries *int) {
	_, err := r.database.Root.Exec("DROP DATABASE IF EXISTS shop; CREATE DATABASE shop; USE shop; " + script)
	require.NoError(r, err)
	rule, err := rules.Rule{Table: tables, Keys: []string{template}}.Compile()
	require.NoError(r, err)
	set := rules.NewSet(rule)
	catalog, err := r.source.Describe(r.Context(), set.Watches(nil))
	require.NoError(r, err)
	matcher := rules.NewMatcher(set.Templates, rules.Shapes{}.With(set, catalog))
	f, queries = keyrows.New(r.source, set.Templates[0], catalog), new(0)
	f.OnAnswer = func() { *queries++ }
	return f, func(texts ...string) (keys []keyrows.Key) {
		for _, text := range texts {
			keys = append(keys, matcher.Match(text))
		}
		return keys
	}, queries
}

func (r rig) haveRows(f *keyrows.Finder, keys []keyrows.Key) []bool {
	have, err := f.HaveRows(r.Context(), keys)
	require.NoError(r, err)
	return have
}

func numbered(format string, from, count int) (texts []string) {
	for i := range count {
		texts = append(texts, fmt.Sprintf(format, from+i))
	}
	return texts
}

const people = "CREATE TABLE t (name VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY, team INT);" +
	"INSERT INTO t VALUES ('José', 1), ('Ann', 2), ('bob', 3)"

func rowsCountAsTheServerCompares(r rig) {
	f, keysOf, _ := r.finder(people, "shop.t", "u:{name}")
	keys := keysOf("u:jose", "u:ann", "u:Ann ", "u:bob", "u:eve")
	require.Equal(r, []bool{true, true, true, true, false}, r.haveRows(f, keys))

	teams := make([]string, len(keys))
	require.NoError(r, f.Rows(r.Context(), 0, []string{"team"}, keys, []int{0, 1, 2, 4}, func(key int, row canal.Row) {
		teams[key] += string(row[0].Text)
	}))
	require.Equal(r, []string{"1", "2", "2", "", ""}, teams)
}

func selectiveSweepGoesBySpelling(r rig) {
	f, keys, _ := r.finder(people, "shop.t", "u:{name}")
	sweep := &rules.Sweep{Selective: true, Suspects: map[string]map[string]bool{"team": {"33": true}}}
	states, err := f.States(r.Context(), keys("u:José", "u:ann", "u:bob", "u:eve"), sweep)
	require.NoError(r, err)
	require.Equal(r, []keyrows.State{keyrows.AllRows, keyrows.NoRow, keyrows.SuspectRow, keyrows.NoRow}, states)
}

func tableWithNoIndexIsReadOnce(r rig) {
	f, keys, queries := r.finder("CREATE TABLE t (name VARCHAR(20) COLLATE utf8mb4_bin); INSERT INTO t VALUES ('ann'), ('Bob')", "shop.t", "u:{name}")
	whole, err := f.ReadsWholeTables(r.Context())
	require.NoError(r, err)
	require.True(r, whole)
	others := numbered("u:n%d", 0, 3*keyrows.BatchSize)
	have := r.haveRows(f, keys(append([]string{"u:ann", "u:Ann", "u:Bob"}, others...)...))
	require.Equal(r, append([]bool{true, false, true}, make([]bool, len(others))...), have)
	require.Equal(r, 1, *queries)
}

func idleTablesAreSeldomAsked(r rig) {
	const tables = 40
	script := strings.Join(numbered("CREATE TABLE t%[1]d (id INT PRIMARY KEY); INSERT INTO t%[1]d VALUES (%[1]d);", 10, tables), "")
	f, keys, queries := r.finder(script, "shop.t*", "u:{id}")
	all := keys(numbered("u:%d", 10, tables)...)
	require.NotContains(r, r.haveRows(f, all), false)
	for key := range slices.Chunk(all, 1) {
		require.Equal(r, []bool{true}, r.haveRows(f, key))
	}
	require.Equal(r, 3*tables, *queries, "one batch, the samples, and one for each key")

	// A row is found wherever it has moved, and its table is asked first from then on.
	_, err := r.database.Root.Exec("DELETE FROM shop.t10; INSERT INTO shop.t49 VALUES (10), (100)")
	require.NoError(r, err)
	require.Equal(r, []bool{true, false}, r.haveRows(f, keys("u:10", "u:99")))
	*queries = 0
	require.Equal(r, []bool{true}, r.haveRows(f, keys("u:100")))
	require.Equal(r, 1, *queries)
}
