package canal_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
)

func TestWalkGivesEveryRow(t *testing.T) {
	onEachServer(t, func(r *rig) {
		const rows = 4500
		r.exec("CREATE TABLE digits (d INT); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)")
		for _, kind := range []struct{ declared, value, key string }{
			{"BIGINT", "n - 3000", ", PRIMARY KEY (c)"},
			{"INT", "n DIV 3000", ", PRIMARY KEY (c, id)"},
			{"VARCHAR(9) CHARSET latin1", "IF(n % 9, CONCAT(ELT(1 + n % 3, 'a', 'B', 'é'), n), NULL)", ", UNIQUE (c)"},
			{"BINARY(16)", "UNHEX(LEFT(SHA2(n, 256), 32))", ", PRIMARY KEY (c)"},
			{"INT", "n", ""},
		} {
			r.exec("DROP TABLE IF EXISTS t; CREATE TABLE t (id INT, c " + kind.declared + kind.key + "); INSERT INTO t SELECT n, " + kind.value +
				" FROM (SELECT a.d + 10 * b.d + 100 * c.d + 1000 * d.d AS n FROM digits a, digits b, digits c, digits d) AS numbers WHERE n < 4500")
			catalog, err := r.source.Describe(r.t.Context(), []canal.Watch{watch("shop.t")})
			require.NoError(r.t, err)
			table, ids := catalog.Table(canal.TableName{Database: "shop", Table: "t"}), map[string]bool{}
			visit := func(some []canal.Row) error {
				require.LessOrEqual(r.t, len(some), 2000)
				for _, row := range some {
					ids[show(row)] = true
				}
				return nil
			}
			require.NoError(r.t, r.source.Walk(r.t.Context(), table, []string{"id"}, []string{"c"}, visit))
			require.Equal(r.t, rows, len(ids), kind)
			require.ErrorContains(r.t, r.source.Walk(r.t.Context(), table, []string{"gone"}, nil, visit), "gone")
		}
	})
}
