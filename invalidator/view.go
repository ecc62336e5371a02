package invalidator

import (
	"errors"
	"maps"
	"reflect"

	"github.com/cachecanal/cachecanal/canal"
)

// view is what the latest catalog means for the rules. It is never modified.
type view struct {
	catalog *canal.Catalog
	shapes  Shapes
	// broken has the rules that a migration has taken a table or a column from.
	broken map[*CompiledRule]error
}

// Schema returns the watched tables as the stream has them, and the shapes of the rules' keys. The catalog is nil
// until the stream is in place.
func (inv *Invalidator) Schema() (*canal.Catalog, Shapes) {
	view := inv.view.Load()
	return view.catalog, view.shapes
}

// sameColumns is true across most changes to a catalog, which only note what has been seen of a table.
func sameColumns(a, b *canal.Table) bool { return a == b || reflect.DeepEqual(a.Columns, b.Columns) }

func (inv *Invalidator) updateView(catalog *canal.Catalog) {
	old := inv.view.Load()
	if catalog == old.catalog {
		return
	}
	if old.catalog != nil && maps.EqualFunc(old.catalog.Tables, catalog.Tables, sameColumns) {
		inv.view.Store(&view{catalog, old.shapes, old.broken})
		return
	}
	next := &view{catalog: catalog, shapes: old.shapes.With(inv.Rules, catalog), broken: map[*CompiledRule]error{}}
	inv.expander.SetShapes(next.shapes)
	for _, rule := range inv.Rules.List {
		err := errors.Join(rule.problems(catalog, rule.Templates, rule.Columns)...)
		if len(catalog.Matching(rule.Tables)) == 0 {
			err = errors.New("no table matches " + rule.Table)
		}
		switch was := old.broken[rule]; {
		case err != nil:
			if next.broken[rule] = err; was == nil || was.Error() != err.Error() {
				inv.Logger.Error("a rule no longer fits its table; changes that it cannot name will sweep its keys", "table", rule.Table, "error", err)
			}
		case was != nil:
			inv.Logger.Info("a rule fits its table again", "table", rule.Table)
		}
	}
	inv.view.Store(next)
}
