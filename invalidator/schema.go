package invalidator

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// ThenReload ends a fix that edits the rules of a running daemon.
var ThenReload = fmt.Sprintf("then reload the daemon, where it runs, with kill -HUP %d", os.Getpid())

// schema is what the latest catalog means for the rules. It is never modified.
type schema struct {
	catalog *canal.Catalog
	plans   *rules.Plans
	shapes  rules.Shapes
	// expanders are for look-ups.
	expanders *sync.Pool
	// broken has the rules that a migration has taken a table or a column from.
	broken map[*rules.CompiledRule]error
	// dropped has the last tables of the rules that have none any more.
	dropped map[*rules.CompiledRule][]*canal.Table
	// packedForms is nil until there is a catalog. With many rules it is slow, so no delete waits for it.
	packedForms func() []byte
}

// forms returns those of the rules' keys, for a mark.
func (s *schema) forms() []byte {
	if s.packedForms == nil {
		return nil
	}
	return s.packedForms()
}

// Schema returns the watched tables as the stream has them, and the shapes of the rules' keys. The catalog is nil
// until the stream is in place.
func (inv *Invalidator) Schema() (*canal.Catalog, rules.Shapes) {
	latest := inv.schema.Load()
	return latest.catalog, latest.shapes
}

// updateSchema returns the rules' shapes if a table's columns have changed, and otherwise nil.
func (inv *Invalidator) updateSchema(catalog *canal.Catalog, plans *rules.Plans) rules.Shapes {
	old := inv.schema.Load()
	if catalog == old.catalog && plans == old.plans {
		return nil
	}
	if old.catalog != nil && sameTables(old.catalog, catalog) {
		next := *old
		next.catalog, next.plans = catalog, plans
		inv.schema.Store(&next)
		return nil
	}
	next := &schema{
		catalog: catalog, plans: plans, shapes: old.shapes.With(inv.Rules, catalog),
		broken: map[*rules.CompiledRule]error{}, dropped: map[*rules.CompiledRule][]*canal.Table{},
	}
	next.expanders = &sync.Pool{New: func() any {
		expander := rules.NewExpander(inv.Rules)
		expander.SetShapes(next.shapes)
		return expander
	}}
	next.packedForms = sync.OnceValue(func() []byte { return mark.Pack(inv.Rules.Forms(catalog)) })
	for _, rule := range inv.Rules.List {
		var err error
		for _, problem := range rule.Problems(catalog) {
			err = errors.Join(err, fmt.Errorf("%w; %s", problem, ThenReload))
		}
		if len(rule.TablesIn(catalog)) == 0 {
			if rule.Parsed == nil {
				err = fmt.Errorf("no table matches %s any more; fix: if it was renamed, give its new name in the rule's table, "+
					"or else remove the rule; %s", rule.Name, ThenReload)
			}
			next.dropped[rule] = old.dropped[rule]
			if next.dropped[rule] == nil && old.catalog != nil {
				next.dropped[rule] = rule.TablesIn(old.catalog)
			}
		}
		switch was := old.broken[rule]; {
		case err != nil:
			next.broken[rule] = err
			if was == nil || was.Error() != err.Error() {
				inv.Logger.Error("a rule no longer fits its table; changes that it cannot name will sweep its keys", "table", rule.Name, "error", err)
			}
		case was != nil:
			inv.Logger.Info("a rule fits its table again", "table", rule.Name)
		}
	}
	inv.schema.Store(next)
	return next.shapes
}
