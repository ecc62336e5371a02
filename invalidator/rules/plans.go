package rules

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator/query"
)

// Plans says which changes to ask the log for, and how each leads to keys, under one catalog. It is never modified.
type Plans struct {
	// Watches starts with one for each rule, in order. A query rule has a watch for each route.
	Watches []canal.Watch
	// Fingerprints has one for each query rule, by its ID. It changes with the rule's routes.
	Fingerprints map[string]string

	uses    []use
	queries map[*CompiledRule]*query.Plan
	// meanings are fingerprints that no index changes.
	meanings map[*CompiledRule]string
	open     map[*Template]bool
	// indexes are those of each table that a look-up could use.
	indexes map[canal.TableName][][]string
}

// use is what a watch's changes are for.
type use struct {
	rule *CompiledRule
	// table is for people.
	table string
	// route is nil for a table rule, and where a query rule only needs to know of DDL.
	route *Route
	// unplanned is set if the query has no plan, so that each change sweeps.
	unplanned bool
	// where has a table rule's condition for each kind of table that it covers. With none, every row passes.
	where []condition
}

// Watches returns watches on all that the rules read, as far as the catalog shows. It may be nil.
func (r *Set) Watches(catalog *canal.Catalog) []canal.Watch { return r.Unplanned(catalog).Watches }

// Unplanned returns plans under which every row passes, and each change for a query rule sweeps.
func (r *Set) Unplanned(catalog *canal.Catalog) *Plans {
	return r.plans(catalog, func(*Plans, *CompiledRule) {})
}

// Indexer lists a table's indexes, as a [canal.Source] does.
type Indexer interface {
	Indexes(ctx context.Context, table canal.TableName) ([][]string, error)
	Narrows(ctx context.Context, table canal.TableName, start, columns []string) bool
}

// PlanWith is [Set.Plan] with the server's present indexes.
func (r *Set) PlanWith(ctx context.Context, source Indexer, catalog *canal.Catalog) (_ *Plans, err error) {
	known, narrows := map[canal.TableName][][]string{}, map[string]bool{}
	plans := r.Plan(catalog, func(table canal.TableName, columns []string) bool {
		if _, ok := known[table]; !ok && err == nil {
			known[table], err = source.Indexes(ctx, table)
		}
		usable := slices.DeleteFunc(slices.Clone(known[table]), func(index []string) bool {
			return slices.ContainsFunc(index, func(name string) bool { return !text.ContainsFold(columns, name) })
		})
		if slices.ContainsFunc(usable, func(index []string) bool { return len(index) == len(columns) }) {
			return true
		}
		return slices.ContainsFunc(usable, func(index []string) bool {
			question := fmt.Sprintf("%s %q %q", table.Quoted(), index, columns)
			if _, asked := narrows[question]; !asked {
				narrows[question] = source.Narrows(ctx, table, index, columns)
			}
			return narrows[question]
		})
	})
	plans.indexes = known
	return plans, err
}

// IndexesDiffer reports whether the server is known to have other indexes than those that the plans were made with.
func (p *Plans) IndexesDiffer(ctx context.Context, source Indexer) bool {
	for table, had := range p.indexes {
		if now, err := source.Indexes(ctx, table); err == nil && !slices.EqualFunc(now, had, slices.Equal) {
			return true
		}
	}
	return false
}

// Plan returns the plans for a catalog.
func (r *Set) Plan(catalog *canal.Catalog, indexed query.Indexed) *Plans {
	p := r.plans(catalog, func(p *Plans, rule *CompiledRule) {
		if ideal, err := rule.Plan(catalog); err == nil {
			plan, _ := rule.Parsed.Plan(catalog, indexed) // Indexes cause no error.
			p.queries[rule], p.meanings[rule], p.Fingerprints[rule.id] = plan, ideal.Fingerprint(), plan.Fingerprint()
		}
	})
	for i, rule := range r.List {
		if rule.where != nil {
			p.uses[i].where = rule.conditions(catalog, p.Watches[i].Columns)
		}
	}
	return p
}

func (r *Set) plans(catalog *canal.Catalog, plan func(*Plans, *CompiledRule)) *Plans {
	p := &Plans{
		Watches: make([]canal.Watch, len(r.List)), uses: make([]use, len(r.List)), Fingerprints: map[string]string{},
		queries: map[*CompiledRule]*query.Plan{}, meanings: map[*CompiledRule]string{}, open: map[*Template]bool{},
	}
	for i, rule := range r.List {
		p.uses[i] = use{rule: rule, table: rule.Table}
		if rule.Parsed == nil {
			p.Watches[i] = canal.Watch{Tables: rule.Tables, Columns: rule.KeyColumns, OnlyIfChanged: rule.Columns}
			if rule.where != nil {
				p.Watches[i].Columns = slices.Concat(rule.KeyColumns, rule.where.Columns)
			}
			continue
		}
		plan(p, rule)
		p.addQuery(i, rule, rule.Parsed.Tables(catalog))
	}
	return p
}

// addQuery gives a query rule its watches. The first takes the rule's own place.
func (p *Plans) addQuery(place int, rule *CompiledRule, tables []canal.TableName) {
	add := func(watch canal.Watch, u use) (index int) {
		if index = place; place < 0 {
			index, p.Watches, p.uses = len(p.Watches), append(p.Watches, watch), append(p.uses, u)
		}
		p.Watches[index], p.uses[index], place = watch, u, -1
		return index
	}
	plan := p.queries[rule]
	routed := map[canal.TableName]bool{}
	for _, planned := range cmp.Or(plan, &query.Plan{}).Routes {
		route, watch := newRoute(rule, planned)
		route.watch = add(watch, use{rule: rule, table: route.Table, route: route})
		routed[planned.Start.Table.Name] = true
		for _, template := range rule.Templates {
			p.open[template] = p.open[template] || route.leavesOpen(template)
		}
	}
	for _, name := range tables {
		if !routed[name] {
			add(canal.Watch{Tables: canal.Only(name)}, use{rule: rule, table: name.String(), unplanned: plan == nil})
		}
	}
}

// conditions returns the rule's where for each kind of its tables, or none if some table lets every row pass.
func (r *CompiledRule) conditions(catalog *canal.Catalog, columns []string) (all []condition) {
	seen := map[string]bool{}
	for _, table := range r.TablesIn(catalog) {
		kind := ""
		for _, name := range r.where.Columns {
			kind += fmt.Sprint(table.Column(name))
		}
		if seen[kind] {
			continue
		}
		seen[kind] = true
		test, _, _ := r.where.On(table) // Problems gives the error.
		if test == nil {
			return nil
		}
		all = append(all, newCondition(test, &columns))
	}
	return all
}

// Of returns a query rule's plan, or nil if it has none.
func (p *Plans) Of(rule *CompiledRule) *query.Plan { return p.queries[rule] }

// Open reports whether some route leaves one of the template's placeholders open.
func (p *Plans) Open(template *Template) bool { return p.open[template] }

// WatchesAll reports whether there is a watch for each of these patterns.
func (p *Plans) WatchesAll(patterns []canal.Pattern) bool {
	return !slices.ContainsFunc(patterns, func(tables canal.Pattern) bool {
		return !slices.ContainsFunc(p.Watches, func(w canal.Watch) bool { return w.Tables == tables })
	})
}

// SameWatches reports whether changes that were read for one can be expanded by the other.
func (p *Plans) SameWatches(other *Plans) bool {
	return p == other || reflect.DeepEqual(p.Watches, other.Watches)
}

// Reinterpreted returns the sweeps for the queries that a migration has given another meaning since the old plans.
// Unless withUnplanned, it leaves out those that had none, as a new rule has none.
func (p *Plans) Reinterpreted(old *Plans, withUnplanned bool) (sweeps Sweeps) {
	for _, u := range p.uses {
		if was := old.meanings[u.rule]; p.meanings[u.rule] != was && (withUnplanned || was != "") {
			sweeps.Merge(FullSweeps(u.rule.Templates, canal.CauseDDL, "a migration has changed what a rule's query reads"))
		}
	}
	return sweeps
}

// Origin returns a watch's rule, the table whose changes it gets, and the look-ups that lead from those to keys.
func (p *Plans) Origin(watch int) (rule *CompiledRule, table, way string) {
	u := &p.uses[watch]
	if u.route != nil {
		way = u.route.Way
	}
	return u.rule, u.table, way
}
