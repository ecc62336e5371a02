package canal_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/servers"
)

// showViews lets the account read the definitions of views until the test ends.
func (r *rig) showViews() {
	accounts := fmt.Sprintf("%s@localhost, %[1]s@'%s'", servers.User, servers.Host)
	r.exec("GRANT SHOW VIEW ON *.* TO " + accounts)
	r.t.Cleanup(func() {
		_, err := r.session.ExecContext(context.Background(), "REVOKE SHOW VIEW ON *.* FROM "+accounts)
		require.NoError(r.t, err)
	})
}

func (f *follower) view() string {
	definition, ok := f.state.Catalog.View(canal.TableName{Database: "shop", Table: "v"})
	if !ok {
		return "none"
	}
	return definition
}

func TestAViewsSelectGivesItsRows(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.showViews()
		r.exec(`CREATE TABLE t (id INT, s VARCHAR(20)); INSERT INTO t VALUES (1, 'it''s \\ é'), (2, '😀'), (3, '?')`)
		for _, view := range []string{
			`v AS SELECT id AS a FROM t WHERE s = 'it''s \\ é' WITH CHECK OPTION`,
			"v (a, `b) AS ``c`) AS SELECT id, s FROM t WHERE id = 2",
			"v (a) AS SELECT id FROM t WHERE id = 1 UNION SELECT 7",
			"v AS WITH c AS (SELECT MAX(id) AS a FROM t) SELECT * FROM c",
			"v AS SELECT id AS a FROM t WHERE s = '😀' COLLATE utf8mb4_bin",
		} {
			r.exec("USE shop; CREATE OR REPLACE VIEW " + view + "; USE mysql")
			catalog, err := r.source.Describe(r.t.Context(), []canal.Watch{watch("shop.v"), watch("shop.*"), watch("shop.missing")})
			require.NoError(r.t, err)
			require.Len(r.t, catalog.Views, 1)
			definition, _ := catalog.View(canal.TableName{Database: "shop", Table: "v"})
			assert.Equal(r.t, r.column("SELECT a FROM shop.v"), r.column("SELECT a FROM ("+definition+") d"), definition)
		}
		require.ErrorContains(r.t, r.source.ExplainMissing(r.t.Context(), watch("shop.v").Tables), "give the rule a query")
	})
}

func TestTheGrantForAViewWorksWhenPasted(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec("CREATE VIEW v AS SELECT 1 AS one")
		source, accounts := r.stranger()
		r.exec("GRANT SELECT ON shop.* TO " + accounts)
		view := canal.TableName{Database: "shop", Table: "v"}
		r.paste(source.ExplainHidden(r.t.Context(), view))
		catalog, err := source.Describe(r.t.Context(), []canal.Watch{watch("shop.v")})
		require.NoError(r.t, err)
		definition, _ := catalog.View(view)
		assert.Contains(r.t, definition, "`one`")
	})
}

func TestTheCatalogFollowsViews(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec("CREATE TABLE t (a INT, b INT, c INT); CREATE VIEW v AS SELECT a FROM t")
		f := r.follow(watch("shop.t*"), watch("shop.v"))
		require.Empty(r.t, f.view())
		r.showViews()
		for _, step := range [][2]string{
			{"DO 'the grant is found at the next connection'", "`shop`.`t`.`a`"},
			{"ALTER VIEW v AS SELECT b FROM t; CREATE OR REPLACE VIEW v AS SELECT c FROM t", "`shop`.`t`.`c`"},
			{"RENAME TABLE v TO w", "none"},
			{"RENAME TABLE w TO v", "`shop`.`t`.`c`"},
			{"CREATE VIEW tv AS SELECT 1; DROP VIEW tv, v", "none"},
			{"CREATE SQL SECURITY INVOKER VIEW v AS SELECT b FROM t", "`shop`.`t`.`b`"},
			{"DROP VIEW v; CREATE TABLE v (a INT)", "none"},
			{"DROP TABLE v; CREATE VIEW v AS SELECT a FROM t", "`shop`.`t`.`a`"},
		} {
			r.exec(step[0])
			doubts := f.catchUp().doubts
			require.NotEmpty(r.t, doubts, step[0])
			for _, doubt := range doubts {
				require.Equal(r.t, canal.Doubt{Watch: 1, Cause: canal.CauseDDL, Detail: doubt.Detail}, doubt)
			}
			require.Contains(r.t, f.view(), step[1], step[0])
			require.Empty(r.t, f.catchUp().doubts)
		}
		r.exec("DROP TABLE t")
		require.Contains(r.t, r.follow(watch("shop.v")).view(), "`shop`.`t`", "a view that has lost its table")
		r.exec("DROP DATABASE shop")
		f.catchUp()
		require.Equal(r.t, "none", f.view())
	})
}

func TestAnyDDLOnAWatchedTableIsTold(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec("CREATE TABLE t (a INT); CREATE TABLE other (a INT)")
		f := r.follow(watch("shop.t", "a"))
		for _, statement := range []string{"CREATE INDEX i ON t (a)", "DROP INDEX i ON t", "ALTER TABLE t ADD KEY (a)", "TRUNCATE t"} {
			r.exec(statement)
			require.True(r.t, f.catchUp().altered, statement)
		}
		r.exec("CREATE INDEX i ON other (a); INSERT INTO t VALUES (1); CREATE VIEW v AS SELECT a FROM t")
		require.False(r.t, f.catchUp().altered)
	})
}
