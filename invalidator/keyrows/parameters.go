package keyrows

import (
	"context"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// No one table has a query rule's rows. Its key has a row if each parameter's value is in the column that the query
// equates it with.

// parameter finds the values of one placeholder in its column.
type parameter struct {
	*Finder
	// place is the placeholder's in the template.
	place int
}

func (f *Finder) addParameters(catalog *canal.Catalog) {
	sources, planned := f.template.Sources(catalog)
	f.planned = planned
	for _, source := range sources {
		f.parameters = append(f.parameters, parameter{newFinder(f.source, source.Template, []*canal.Table{source.Table}), source.Place})
	}
}

func (f *Finder) haveParameters(ctx context.Context, keys []Key) ([]bool, error) {
	// left has the readings whose values have all been found so far.
	var left []reading
	for key, matches := range keys {
		for match := range matches {
			left = append(left, reading{key, match, matches[match].Values})
		}
	}
	for _, p := range f.parameters {
		values := make([]Key, len(left))
		for i, r := range left {
			values[i] = Key{rules.Match{Template: p.template, Values: r.values[p.place : p.place+1]}}
		}
		p.OnAnswer = f.OnAnswer
		found, err := p.HaveRows(ctx, values)
		if err != nil {
			return nil, err
		}
		kept := left[:0]
		for i, r := range left {
			if found[i] {
				kept = append(kept, r)
			}
		}
		left = kept
	}
	have := make([]bool, len(keys))
	for _, r := range left {
		have[r.key] = true
	}
	return have, nil
}

// Tables returns those that the finder reads.
func (f *Finder) Tables() []*canal.Table {
	tables := slices.Clone(f.tables)
	for _, p := range f.parameters {
		tables = append(tables, p.tables...)
	}
	return tables
}

// MissingIndex names the table and the columns for which [Finder.ReadsWholeTables] found no index.
func (f *Finder) MissingIndex() (table string, columns []string) {
	for _, p := range f.parameters {
		if len(p.unindexed) > 0 {
			return p.tables[0].Name.String(), p.template.TracedColumns()
		}
	}
	return f.template.Rule.Name, f.template.TracedColumns()
}
