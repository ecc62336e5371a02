package invalidator

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// sameIndexes gives every table the same indexes.
type sameIndexes [][]string

func (s sameIndexes) Indexes(context.Context, canal.TableName) ([][]string, error) { return s, nil }

func (sameIndexes) Narrows(context.Context, canal.TableName, []string, []string) bool { return true }

func TestAnIndexThatGoesUnloggedIsNoticed(t *testing.T) {
	rule, err := rules.Rule{
		Database: "shop", Keys: []string{"a:{id}"}, Query: []string{"SELECT 1 FROM a JOIN b ON b.id = a.link WHERE a.id = {id}"},
	}.Compile()
	require.NoError(t, err)
	set := rules.NewSet(rule)
	batch := &canal.Batch{}
	batch.State.Catalog = &canal.Catalog{Tables: map[string]*canal.Table{}}
	for _, table := range []string{"a", "b"} {
		name := canal.TableName{Database: "shop", Table: table}
		batch.State.Catalog.Tables[name.Quoted()] = &canal.Table{Name: name, Columns: []canal.Column{{Name: "id", Type: "int"}, {Name: "link", Type: "int"}}}
	}
	p := planner{set: set, source: sameIndexes{{"link"}}}
	isOpen := func() bool {
		require.NoError(t, p.update(t.Context(), batch, nil))
		return p.plans.Open(set.Templates[0])
	}
	assert.False(t, isOpen())
	p.source = sameIndexes{}
	assert.False(t, isOpen(), "the server is not asked for each batch")
	p.checked = p.checked.Add(-time.Minute)
	assert.True(t, isOpen())
}
