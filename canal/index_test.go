package canal_test

import (
	"testing"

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
