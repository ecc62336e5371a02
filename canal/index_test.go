package canal_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
)

func TestIndexesAreTodays(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, words TEXT, KEY ab (a, b), FULLTEXT (words))")
		table := &canal.Table{Name: canal.TableName{Database: "shop", Table: "t"}}
		indexed := func(columns ...string) bool {
			has, err := r.source.HasIndexOn(r.t.Context(), table, columns)
			require.NoError(r.t, err)
			return has
		}
		indexes, err := r.source.Indexes(r.t.Context(), table.Name)
		require.NoError(r.t, err)
		require.ElementsMatch(r.t, [][]string{{"id"}, {"a"}, {"a", "b"}}, indexes)
		require.True(r.t, indexed("b", "A"))
		require.False(r.t, indexed("b", "words"))
		require.False(r.t, indexed())

		r.exec("ALTER TABLE t ADD KEY (b), ALTER INDEX ab " + map[bool]string{false: "INVISIBLE", true: "IGNORED"}[r.mariaDB])
		require.True(r.t, indexed("b"))
		require.False(r.t, indexed("a"))
		r.exec("DROP TABLE t")
		require.False(r.t, indexed("id"))
	})
}

func TestALookupFindsNeighboursAndStragglersAlike(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec(`CREATE TABLE n (id BIGINT UNSIGNED PRIMARY KEY); INSERT INTO n VALUES (18446744073709551615);
			INSERT INTO n WITH RECURSIVE s(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 400) SELECT i FROM s`)
		catalog, err := r.source.Describe(r.t.Context(), []canal.Watch{watch("shop.n", "id")})
		require.NoError(r.t, err)
		wanted := []string{"0", "18446744073709551615", "399"}
		for i := 100; i < 300; i++ {
			if i != 200 {
				wanted = append(wanted, strconv.Itoa(i))
			}
		}
		lookup := canal.Lookup{Table: catalog.Table(canal.TableName{Database: "shop", Table: "n"}), By: []string{"id"}, Select: []string{"id"}}
		for _, id := range append(wanted, "150", "-1", "+5", "x") {
			lookup.Tuples = append(lookup.Tuples, canal.Row{{State: canal.Known, Text: []byte(id)}})
		}
		rows, err := r.source.FindFirst(r.t.Context(), lookup, 1000)
		require.NoError(r.t, err)
		var found []string
		for _, row := range rows {
			found = append(found, string(row[0].Text))
		}
		assert.ElementsMatch(r.t, wanted, found)
	})
}
