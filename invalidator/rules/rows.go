package rules

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
)

// RowState is what the database has for a match.
type RowState uint8

const (
	NoRow RowState = iota
	HasRow
	// HasSuspectRow is a row with a value that a selective sweep suspects.
	HasSuspectRow
)

// HasRows reports, for each of the template's matches, whether one of the tables has a row with its values.
func (t *Template) HasRows(ctx context.Context, source *canal.Source, tables []*canal.Table, matches []Match) ([]bool, error) {
	states, err := t.FindRows(ctx, source, tables, matches, nil)
	found := make([]bool, len(matches))
	for i, state := range states {
		found[i] = state != NoRow
	}
	return found, err
}

// FindRows looks the matches up. For a selective sweep, a row counts only if it is spelled as the key is.
func (t *Template) FindRows(
	ctx context.Context, source *canal.Source, tables []*canal.Table, matches []Match, selective *Sweep,
) ([]RowState, error) {
	if len(matches) == 0 {
		return nil, nil
	}
	lookup := canal.Lookup{By: t.TracedColumns(), Distinct: true}
	traced := slices.DeleteFunc(slices.Clone(t.Placeholders), func(p Placeholder) bool { return p.Hashed() })
	for _, p := range traced {
		if p.ChangesCase() {
			lookup.AnyCase = append(lookup.AnyCase, p.Column)
		}
	}
	for _, match := range matches {
		lookup.Tuples = append(lookup.Tuples, match.TracedValues())
	}
	// fingerprint is equal for a row and a key that belong together.
	fingerprint := func(values canal.Row) string {
		var id []byte
		for i, p := range traced {
			text, _ := p.render(values[i])
			if selective == nil { // DISTINCT may have kept another spelling.
				text = foldCase(text)
			}
			id = append(binary.AppendUvarint(id, uint64(len(text))), text...)
		}
		return string(id)
	}

	found := map[string]RowState{}
	for _, lookup.Table = range tables {
		var suspected []string
		if selective != nil {
			suspected = slices.DeleteFunc(slices.Sorted(maps.Keys(selective.Suspects)), func(name string) bool { return lookup.Table.Column(name) == nil })
		}
		lookup.Select = slices.Concat(lookup.By, suspected)
		rows, err := source.Find(ctx, lookup)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			state, id := HasRow, fingerprint(row)
			for i, name := range suspected {
				if value := row[len(traced)+i]; value.State == canal.Unknown || selective.Suspects[name][suspectText(value)] {
					state = HasSuspectRow
				}
			}
			found[id] = max(found[id], state)
		}
	}
	states := make([]RowState, len(matches))
	for i, tuple := range lookup.Tuples {
		states[i] = found[fingerprint(tuple)]
	}
	return states, nil
}

// TracedValues returns the values of the template's [Template.TracedColumns].
func (m Match) TracedValues() (values canal.Row) {
	for i, p := range m.Template.Placeholders {
		if !p.Hashed() {
			values = append(values, m.Values[i])
		}
	}
	return values
}

// NamesOneRow reports whether each of the template's keys can be traced to its row.
func (t *Template) NamesOneRow(catalog *canal.Catalog) bool {
	// A unique key can hold any number of NULLs.
	if slices.ContainsFunc(t.Placeholders, func(p Placeholder) bool { return p.null != nil }) {
		return false
	}
	return !slices.ContainsFunc(catalog.Matching(t.Rule.Tables), func(table *canal.Table) bool {
		return t.mergesRows(table) || !table.Identifies(t.TracedColumns())
	})
}

// mergesRows reports whether, under lower or upper, one key can stand for values that the column tells apart.
func (t *Template) mergesRows(table *canal.Table) bool {
	return slices.ContainsFunc(t.Placeholders, func(p Placeholder) bool {
		column := table.Column(p.Column)
		return column == nil || p.filters != nil && p.filters[0].changesCase && column.Kind() == canal.KindText && !column.IgnoresCase()
	})
}

// tracesAll reports whether there are columns, and a key gives the value of each.
func (t *Template) tracesAll(columns []string) bool {
	traced := t.TracedColumns()
	return len(columns) > 0 && !slices.ContainsFunc(columns, func(name string) bool { return !text.ContainsFold(traced, name) })
}

// CanSpare reports whether a key is known to be untouched once a row is found for it that is no suspect.
func (t *Template) CanSpare(catalog *canal.Catalog, grouped bool) bool {
	tables := catalog.Matching(t.Rule.Tables)
	// Shards hold different keys. Tables that are not alike, such as user_profiles and user_settings, share theirs.
	if slices.ContainsFunc(tables, func(table *canal.Table) bool {
		return t.mergesRows(table) || !slices.Equal(table.ColumnNames(), tables[0].ColumnNames())
	}) {
		return false
	}
	return grouped && len(tables) == 1 || t.NamesOneRow(catalog)
}
