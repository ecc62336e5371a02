package invalidator

import (
	"errors"

	"github.com/cachecanal/cachecanal/canal"
)

// view is what the latest catalog means for the rules. It is never modified.
type view struct {
	catalog *canal.Catalog
	shapes  Shapes
	// broken has the rules that a migration has taken a table or a column from.
	broken map[*CompiledRule]error
}

func (inv *Invalidator) currentCatalog() *canal.Catalog { return inv.view.Load().catalog }

func (inv *Invalidator) updateView(catalog *canal.Catalog) {
	old := inv.view.Load()
	if catalog == old.catalog {
		return
	}
	next := &view{catalog: catalog, shapes: old.shapes.With(inv.Rules, catalog), broken: map[*CompiledRule]error{}}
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
