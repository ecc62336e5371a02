package rules

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator/query"
)

// compileQuery parses a query rule's statements. It comes after the templates.
func (r *CompiledRule) compileQuery() (err error) {
	r.Name = "query"
	if len(r.Templates) > 0 {
		r.Name += " " + text.Key(r.Templates[0].Text)
	}
	r.id = fmt.Sprintf("query %.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q", r.Database, r.Query)))
	switch {
	case r.Table != "":
		return errors.New("a rule has both a table and a query; fix: remove table, since the query names its own")
	case r.Where != "":
		return errors.New("where is for a rule with a table; fix: put the condition in the query")
	case len(r.Columns) > 0:
		return errors.New("columns is for a rule with a table; fix: remove it, since the query says which columns matter")
	}
	if r.Parsed, err = query.Parse(r.Database, r.Query); err != nil {
		return err
	}
	for _, template := range r.Templates {
		for _, part := range template.parts() {
			for i := range part.Placeholders {
				p := &part.Placeholders[i]
				at := r.parameter(p.Column)
				p.free = at < 0 || r.Parsed.Parameters[at].Free
			}
		}
	}
	return nil
}

// parameter returns the index of the query's parameter of this name, or -1.
func (r *CompiledRule) parameter(name string) int {
	return slices.IndexFunc(r.Parsed.Parameters, func(p query.Parameter) bool { return strings.EqualFold(p.Name, name) })
}

// queryPlan is a query rule's plan for one catalog, as if every look-up had an index.
type queryPlan struct {
	catalog *canal.Catalog
	plan    *query.Plan
	err     error
	// parameters is nil if there is no plan.
	parameters *canal.Table
}

func (r *CompiledRule) planFor(catalog *canal.Catalog) *queryPlan {
	if last := r.lastPlan.Load(); last != nil && last.catalog == catalog {
		return last
	}
	p := &queryPlan{catalog: catalog}
	if p.plan, p.err = r.Parsed.Plan(catalog, nil); p.err == nil {
		p.parameters = &canal.Table{Name: canal.TableName{Database: r.Database, Table: "query"}}
		for _, name := range r.KeyColumns {
			column := canal.Column{Type: "varbinary"}
			if at := r.parameter(name); at >= 0 && p.plan.Sources[at].Table != nil {
				column = *p.plan.Sources[at].Column
			}
			column.Name = name
			p.parameters.Columns = append(p.parameters.Columns, column)
		}
	}
	r.lastPlan.Store(p)
	return p
}

// Plan returns a query rule's plan, as if every look-up had an index.
func (r *CompiledRule) Plan(catalog *canal.Catalog) (*query.Plan, error) {
	p := r.planFor(catalog)
	return p.plan, p.err
}

// TablesIn returns the tables whose columns the rule's placeholders name. For a query rule that is one table, which
// the server does not have: its columns are the parameters. There is none while the query cannot be planned.
func (r *CompiledRule) TablesIn(catalog *canal.Catalog) []*canal.Table {
	if r.Parsed == nil {
		return catalog.Matching(r.Tables)
	}
	if table := r.planFor(catalog).parameters; table != nil {
		return []*canal.Table{table}
	}
	return nil
}

// Reads returns the tables and views that the rule reads, as far as the catalog shows. It may be nil.
func (r *CompiledRule) Reads(catalog *canal.Catalog) (patterns []canal.Pattern) {
	if r.Parsed == nil {
		return []canal.Pattern{r.Tables}
	}
	for _, name := range r.Parsed.Tables(catalog) {
		patterns = append(patterns, canal.Only(name))
	}
	return patterns
}

// Describer reads today's tables, as a [canal.Source] does.
type Describer interface {
	Describe(ctx context.Context, watches []canal.Watch) (*canal.Catalog, error)
}

// Describe returns all that the rules read today.
func (r *Set) Describe(ctx context.Context, source Describer) (*canal.Catalog, error) {
	// A view names further tables only once it has been read.
	for watches := r.Watches(nil); ; {
		catalog, err := source.Describe(ctx, watches)
		if err != nil {
			return nil, err
		}
		before := len(watches)
		if watches = r.Watches(catalog); len(watches) <= before {
			return catalog, nil
		}
	}
}
