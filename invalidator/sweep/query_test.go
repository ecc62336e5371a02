package sweep_test

import (
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/sweep"
)

// byTag makes tags and posts, and returns a rule whose two parameters come from different tables.
func (r *rig) byTag() rules.Rule {
	r.sql("CREATE TABLE tags (post_id INT, name VARCHAR(20), KEY (name), KEY (post_id))", "INSERT INTO tags VALUES (1, 'go'), (1, 'c:d')",
		"CREATE TABLE posts (id INT PRIMARY KEY, site INT, title TEXT)", "INSERT INTO posts VALUES (1, 7, 'hi'), (2, 8, 'ho')")
	return rules.Rule{Database: "shop", Keys: []string{"tag:{s}:{tag}"}, Query: []string{
		"SELECT p.id, p.title FROM posts p JOIN tags t ON t.post_id = p.id WHERE t.name = {tag} AND p.site = {s}",
	}}
}

func firstSweepOfQueryRuleGoesByRowsAndShapes(r *rig) {
	rule := r.byTag()
	r.fill(r.redis.Client, "<ul>", "tag:7:go", "tag:8:go", "tag:7:c:d", "tag:7:gone", "tag:7:lock:go", "tag:9:c:d")
	r.fill(r.redis.Client, `[{"id":3,"title":"old"}]`, "tag:7:e:f")
	r.fill(r.redis.Client, `{"posts":[{"id":3,"title":"old"}]}`, "tag:7:g:h")
	r.fill(r.redis.Client, `{"user":3,"token":"x"}`, "tag:7:login:go")
	r.fill(r.redis.Client, "41", "tag:7:next_id")
	r.run(r.sweeps(canal.CauseFirstStart, rule))
	r.requireKeys("tag:7:lock:go", "tag:9:c:d", "tag:7:next_id", "tag:7:login:go")

	// A cascade's sweep cannot spare a key for having a row.
	r.fill(r.redis.Client, "<ul>", "tag:7:go")
	r.run(r.sweeps(rules.CauseCascade, rule))
	r.requireKeys("tag:7:lock:go", "tag:9:c:d", "tag:7:login:go")
}

func queryRuleWithNoPlanIsSweptByItsShapes(r *rig) {
	sweeps := r.sweeps(rules.CauseManual, r.byTag())
	rule := r.set.List[0]
	r.Dropped = map[*rules.CompiledRule][]*canal.Table{rule: rule.TablesIn(r.Catalog)}
	r.sql("DROP TABLE tags")
	var err error
	r.Catalog, err = r.set.Describe(r.Context(), r.Source)
	require.NoError(r, err)
	require.Empty(r, rule.TablesIn(r.Catalog))
	r.Shapes, r.Peers = r.Shapes.With(r.set, r.Catalog), sweep.NewPeers("a", r.Cache, r.Source)
	r.fill(r.redis.Client, "<ul>", "tag:7:go", "tag:all:go", "tag:7:lock:go")
	r.run(sweeps)
	r.requireKeys("tag:all:go", "tag:7:lock:go")
}

func freePlaceholdersTellNothing(r *rig) {
	byName := r.byName("users")
	byName.Keys = []string{"feed:{name}/{*}"}
	pages := rules.Rule{Database: "shop", Keys: []string{"age:{age}:{skip}"}, Query: []string{"SELECT name FROM users WHERE age = {age} LIMIT 9 OFFSET {skip}"}}
	r.fill(r.redis.Client, "x", "feed:ann/a:b", "feed:lock:ann/a", "age:1:0", "age:2:a:b", "age:max:0")
	r.fill(r.redis.Client, "7", "feed:next_id/1")
	r.run(r.sweeps(canal.CauseFirstStart, byName, pages))
	r.requireKeys("feed:lock:ann/a", "feed:next_id/1", "age:max:0")
}
