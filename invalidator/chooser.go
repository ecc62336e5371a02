package invalidator

import (
	"bytes"
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
)

// lookupSize is how many keys the database is asked about at once.
const lookupSize = 500

// chooser decides which matching keys a sweep takes. Most need no thought. The rest wait for a database look-up.
type chooser struct {
	pass   *Pass
	sweeps Sweeps
	// selective has the templates whose sweep can spare keys.
	selective map[*Template]bool
	taken     []string
	questions map[*Template][]question
}

type question struct {
	key string
	Match
}

func newChooser(pass *Pass, sweeps Sweeps) *chooser {
	c := &chooser{pass: pass, sweeps: sweeps, selective: map[*Template]bool{}, questions: map[*Template][]question{}}
	for template, sweep := range sweeps {
		c.selective[template] = sweep.Selective && template.canSpare(pass.Catalog, sweep.Grouped)
	}
	return c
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
	return len(columns) > 0 && !slices.ContainsFunc(columns, func(name string) bool { return !containsFold(traced, name) })
}

// canSpare reports whether a key is known to be untouched once a row is found for it that is no suspect.
func (t *Template) canSpare(catalog *canal.Catalog, grouped bool) bool {
	tables := catalog.Matching(t.Rule.Tables)
	// Shards hold different keys. Tables that are not alike, such as user_profiles and user_settings, share theirs.
	if slices.ContainsFunc(tables, func(table *canal.Table) bool {
		return t.mergesRows(table) || !slices.EqualFunc(table.Columns, tables[0].Columns, func(a, b canal.Column) bool { return a.Name == b.Name })
	}) {
		return false
	}
	return grouped && len(tables) == 1 || t.NamesOneRow(catalog)
}

func (c *chooser) add(key string, matches []Match) {
	if slices.ContainsFunc(matches, func(m Match) bool { return !m.Doubtful && !c.selective[m.Template] }) {
		c.taken = append(c.taken, key)
		return
	}
	for _, match := range matches {
		c.questions[match.Template] = append(c.questions[match.Template], question{key, match})
	}
}

// take returns the keys that have been chosen so far. At the end it leaves no question open.
func (c *chooser) take(ctx context.Context, end bool) ([]string, error) {
	for template, questions := range c.questions {
		if end || len(questions) >= lookupSize {
			if err := c.answer(ctx, template, questions); err != nil {
				return nil, err
			}
			delete(c.questions, template)
		}
	}
	taken := c.taken
	c.taken = nil
	slices.Sort(taken)
	return slices.Compact(taken), nil
}

func (c *chooser) answer(ctx context.Context, template *Template, questions []question) error {
	selective, suspects := c.selective[template], c.sweeps[template].Suspects
	lookup := canal.Lookup{By: template.TracedColumns(), Distinct: true}
	traced := slices.DeleteFunc(slices.Clone(template.Placeholders), func(p Placeholder) bool { return p.Hashed() })
	for _, p := range traced {
		if p.ChangesCase() {
			lookup.AnyCase = append(lookup.AnyCase, p.Column)
		}
	}
	for _, q := range questions {
		lookup.Tuples = append(lookup.Tuples, q.TracedValues())
	}
	// fingerprint is equal for a row and a key that belong together.
	fingerprint := func(values canal.Row) string {
		var id []byte
		for i, p := range traced {
			text, _ := p.render(values[i])
			if !selective { // DISTINCT may have kept another spelling.
				text = bytes.ToLower(text)
			}
			id = append(binary.AppendUvarint(id, uint64(len(text))), text...)
		}
		return string(id)
	}

	exists, suspect := map[string]bool{}, map[string]bool{}
	for _, lookup.Table = range c.pass.Catalog.Matching(template.Rule.Tables) {
		witnesses := slices.DeleteFunc(slices.Sorted(maps.Keys(suspects)), func(name string) bool {
			return !selective || lookup.Table.Column(name) == nil
		})
		lookup.Select = slices.Concat(lookup.By, witnesses)
		rows, err := c.pass.Source.Find(ctx, lookup)
		if err != nil {
			return err
		}
		for _, row := range rows {
			id := fingerprint(row)
			exists[id] = true
			for i, name := range witnesses {
				value := row[len(traced)+i]
				suspect[id] = suspect[id] || value.State == canal.Unknown || suspects[name][suspectText(value)]
			}
		}
	}
	for i, q := range questions {
		id := fingerprint(lookup.Tuples[i])
		if exists[id] && (!selective || suspect[id]) || !exists[id] && !q.Doubtful {
			c.taken = append(c.taken, q.key)
		}
	}
	return nil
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
