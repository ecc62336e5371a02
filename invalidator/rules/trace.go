package rules

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
)

// TracedColumns returns the columns whose values can be read back from a key.
func (t *Template) TracedColumns() (columns []string) {
	for p := range t.traced() {
		columns = append(columns, p.Column)
	}
	return columns
}

func (t *Template) traced() iter.Seq[*Placeholder] {
	return func(yield func(*Placeholder) bool) {
		for i := range t.Placeholders {
			if p := &t.Placeholders[i]; p.isTraced() && !yield(p) {
				return
			}
		}
	}
}

func (p *Placeholder) isTraced() bool { return !p.free && !p.Hashed() }

// Gives returns the place of a placeholder from which a parameter's value can be read back, or -1. column is the
// parameter's, and may be nil.
func (t *Template) Gives(parameter string, column *canal.Column) int {
	return slices.IndexFunc(t.Placeholders, func(p Placeholder) bool {
		if p.free { // Its text is not read back through filters.
			return strings.EqualFold(p.Column, parameter) && len(p.filters) == 0
		}
		return strings.EqualFold(p.Column, parameter) && !p.Hashed() && (column == nil || !p.merges(column))
	})
}

// Source is a traced placeholder of a query rule, as a template of its own for the column that it is equated with.
type Source struct {
	Template *Template
	Table    *canal.Table
	// Place is the placeholder's in the rule's template.
	Place int
}

// Sources returns those of a query rule's template, and whether the query can be planned.
func (t *Template) Sources(catalog *canal.Catalog) (sources []Source, planned bool) {
	plan, err := t.Rule.Plan(catalog)
	if err != nil {
		return nil, false
	}
	for i, p := range t.Placeholders {
		if !p.isTraced() {
			continue
		}
		if source := plan.Sources[t.Rule.parameter(p.Column)]; source.Table != nil {
			p.Column = source.Column.Name
			sources = append(sources, Source{&Template{Rule: t.Rule, Placeholders: []Placeholder{p}}, source.Table, i})
		}
	}
	return sources, true
}

// Lookup returns the look-up of a table's rows by the traced columns, with no values yet.
func (t *Template) Lookup(table *canal.Table) canal.Lookup {
	lookup := canal.Lookup{Table: table, By: t.TracedColumns()}
	for p := range t.traced() {
		if p.changesCase() {
			lookup.AnyCase = append(lookup.AnyCase, p.Column)
		}
	}
	return lookup
}

// IndexableColumns returns the traced columns whose index the look-up can use. It has to lower the others.
func (t *Template) IndexableColumns(table *canal.Table) (columns []string) {
	for p := range t.traced() {
		if column := table.Column(p.Column); column != nil && (!p.changesCase() || column.IgnoresCase()) {
			columns = append(columns, p.Column)
		}
	}
	return columns
}

// Spelling returns text that is the same for two rows if they give the same key. The rows start with the traced columns.
func (t *Template) Spelling(row canal.Row) string {
	var id []byte
	for p := range t.traced() {
		text, state := p.render(row[0])
		id, row = appendValue(id, state, text), row[1:]
	}
	return string(id)
}

// Fingerprint returns a function like [Template.Spelling] for the values themselves. It ignores letter case where the
// look-up in this table does.
func (t *Template) Fingerprint(table *canal.Table) func(canal.Row) string {
	var folds []func([]byte) []byte
	for p := range t.traced() {
		switch column := table.Column(p.Column); {
		case p.changesCase():
			folds = append(folds, foldCase)
		case column != nil && column.IgnoresCase():
			folds = append(folds, bytes.ToLower)
		default:
			folds = append(folds, func(text []byte) []byte { return text })
		}
	}
	return func(row canal.Row) string {
		id := make([]byte, 0, 64)
		for i, fold := range folds {
			id = appendValue(id, row[i].State, fold(row[i].Text))
		}
		return string(id)
	}
}

func appendValue(id []byte, state canal.ValueState, text []byte) []byte {
	return append(binary.AppendUvarint(append(id, byte(state)), uint64(len(text))), text...)
}

// TracedValues returns the values of the template's [Template.TracedColumns].
func (m Match) TracedValues() (values canal.Row) {
	for i, p := range m.Template.Placeholders {
		if p.isTraced() {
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
	return !slices.ContainsFunc(t.Rule.TablesIn(catalog), func(table *canal.Table) bool {
		return t.mergesRows(table) || !table.Identifies(t.TracedColumns())
	})
}

// mergesRows reports whether, under lower or upper, one key can stand for values that the column tells apart.
func (t *Template) mergesRows(table *canal.Table) bool {
	return slices.ContainsFunc(t.Placeholders, func(p Placeholder) bool {
		column := table.Column(p.Column)
		return !p.free && (column == nil || p.merges(column))
	})
}

func (p *Placeholder) merges(column *canal.Column) bool {
	return p.filters != nil && p.filters[0].changesCase && column.Kind() == canal.KindText && !column.IgnoresCase()
}

// tracesAll reports whether there are columns, and a key gives the value of each.
func (t *Template) tracesAll(columns []string) bool {
	traced := t.TracedColumns()
	return len(columns) > 0 && !slices.ContainsFunc(columns, func(name string) bool { return !text.ContainsFold(traced, name) })
}

// CanSpare reports whether a key is known to be untouched once a row is found for it that is no suspect.
func (t *Template) CanSpare(catalog *canal.Catalog, grouped bool) bool {
	// With a free part, a key can have more readings than a [Matcher] gives.
	if t.Rule.Parsed != nil || t.HasFree() {
		return false
	}
	tables := t.Rule.TablesIn(catalog)
	// Shards hold different keys. Tables that are not alike, such as user_profiles and user_settings, share theirs.
	if slices.ContainsFunc(tables, func(table *canal.Table) bool {
		return t.mergesRows(table) || !slices.Equal(table.ColumnNames(), tables[0].ColumnNames())
	}) {
		return false
	}
	return grouped && len(tables) == 1 || t.NamesOneRow(catalog)
}
