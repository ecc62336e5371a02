package invalidator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/keyrows"
	"github.com/cachecanal/cachecanal/invalidator/names"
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
	// early is set if a view has begun to read a table that the catalog has yet to be asked for.
	early bool
	// dropped has the last tables of the rules that have none any more.
	dropped map[*rules.CompiledRule][]*canal.Table
	// packedForms is nil until there is a catalog. With many rules it is slow, so no delete waits for it.
	packedForms func() []byte
	// foldedForms has those for only the folded spellings, once they have been needed.
	foldedForms *atomic.Pointer[foldedForms]
}

type foldedForms struct {
	packed []byte
	// foldings is how many had been learnt.
	foldings int
}

// forms returns those of the rules' keys, for a mark.
func (inv *Invalidator) forms(s *schema, onlyFolded bool) []byte {
	switch {
	case s.packedForms == nil:
		return nil
	case !onlyFolded:
		return s.packedForms()
	}
	foldings, forms := inv.Names.Foldings(), s.foldedForms.Load()
	if forms == nil || forms.foldings != len(foldings) {
		forms = &foldedForms{mark.Pack(inv.Rules.FoldedForms(s.catalog, foldings)), len(foldings)}
		s.foldedForms.Store(forms)
	}
	return forms.packed
}

// useSchema tells the names which keys the rules mean now.
func (inv *Invalidator) useSchema(s *schema) {
	inv.schema.Store(s)
	inv.Names.Use(names.Rules{Set: inv.Rules, Shapes: s.shapes, Open: s.plans.Open, HaveRows: inv.haveRows})
}

func (inv *Invalidator) haveRows(ctx context.Context, template *rules.Template, keys []keyrows.Key) ([]bool, error) {
	catalog, _ := inv.Schema()
	return keyrows.New(inv.Source, template, catalog).HaveRows(ctx, keys)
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
	inv.logNewNotes(old.plans, plans)
	if old.catalog != nil && !old.early && sameTables(old.catalog, catalog) {
		next := *old
		next.catalog, next.plans = catalog, plans
		inv.schema.Store(&next)
		if plans != old.plans {
			inv.useSchema(&next)
		}
		return nil
	}
	next := &schema{
		catalog: catalog, plans: plans, shapes: old.shapes.With(inv.Rules, catalog),
		broken: map[*rules.CompiledRule]error{}, dropped: map[*rules.CompiledRule][]*canal.Table{},
		foldedForms: new(atomic.Pointer[foldedForms]),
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
		case err != nil && !plans.WatchesAll(rule.Reads(catalog)):
			next.early = true
		case err != nil:
			next.broken[rule] = err
			if was == nil || was.Error() != err.Error() {
				inv.Logger.Error("a rule no longer fits its table; changes that it cannot name will sweep its keys", "table", rule.Name, "error", err)
			}
		case was != nil:
			inv.Logger.Info("a rule fits its table again", "table", rule.Name)
		}
	}
	inv.useSchema(next)
	return next.shapes
}

// logNewNotes tells what a migration has cost a query rule, such as an index. The notes of the first plans have been told.
func (inv *Invalidator) logNewNotes(old, plans *rules.Plans) {
	if old == nil || old == plans {
		return
	}
	for _, rule := range inv.Rules.List {
		was, now := old.Of(rule), plans.Of(rule)
		if was == nil || now == nil {
			continue
		}
		for _, note := range now.Notes {
			if !slices.Contains(was.Notes, note) {
				inv.Logger.Warn(note, "rule", rule.Name)
			}
		}
	}
}
