package discover

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
)

// probes is how many keys of a shape are compared with their rows.
const probes = 20

// fit is how well some columns of one table account for a shape.
type fit struct {
	group  group
	family *family
	bound  []binding
	// index has the columns that find a key's rows. For a hashed key there are none.
	index []string
	// Of the probed keys, withRows have a row, and copies are the values that were made from it.
	probed, withRows int
	copies           []value
	// agreed counts the column values in the copies. columns and extras are as in an agreement.
	agreed          int
	columns, extras []string
	counts          bool
	// evidence counts the copies that chance does not explain.
	evidence int
	// layout is that of every copy, if they have the same.
	layout layout
	// loose is set when no column gives one of the slots, so that no template can name the keys.
	loose bool
}

// holds reports whether the shape looks like a cache of the table. It allows for stale values and for rows that are gone.
func (f *fit) holds() bool {
	enough := 3
	if f.named() {
		enough = 1
	}
	return len(f.copies) >= enough && 2*len(f.copies) > f.withRows && 2*f.withRows >= f.probed
}

// named reports whether the key's words name the table, or a column such as sku that the key is made from.
func (f *fit) named() bool {
	words := slices.DeleteFunc(f.group.words(), func(word string) bool { return word == "id" })
	return f.family.namedBy(words) || slices.ContainsFunc(f.keyColumns(), func(column string) bool { return hasWord(words, plainName(column)) })
}

// differsFrom reports whether another fit has another table, or another unique key that the key's words do not
// rule out. Two columns of ids can be equal so far, and part later.
func (f *fit) differsFrom(other *fit) bool {
	if f.family != other.family {
		return true
	}
	words, columns := f.group.words(), other.keyColumns()
	return f.family.Identifies(columns) && f.template() != other.template() &&
		sharedWords(words, strings.Join(f.keyColumns(), " ")) <= sharedWords(words, strings.Join(columns, " "))
}

func (f *fit) keyColumns() (columns []string) {
	for _, b := range f.bound {
		columns = append(columns, b.column.Name)
	}
	return columns
}

var literalBraces = strings.NewReplacer("{", "{{", "}", "}}")

func (f *fit) template() string {
	return f.group.write(literalBraces.Replace, func(position int) string {
		if i := slices.IndexFunc(f.bound, func(b binding) bool { return b.position == position }); i >= 0 {
			return f.bound[i].String()
		}
		return f.group[0].parts[position].text
	})
}

// trial tries one table against one shape.
type trial struct {
	*explorer
	group  group
	family *family
	// probed are the keys whose values have been read.
	probed []key
	values map[string]value
}

// fits returns a fit for each way in which an index of the table gives the shape's keys. An index that is not
// unique can return many rows, so it is tried only if something hints at the table.
func (t trial) fits(ctx context.Context, hinted bool) (fits []*fit, err error) {
	indexes, err := t.db.indexes(ctx, t.family)
	if err != nil {
		return nil, err
	}
	for _, index := range indexes {
		for _, bound := range assignments(t.group, t.group.slots(), t.family, index) {
			if slices.ContainsFunc(bound, binding.hashed) || !hinted && !t.family.Identifies(index) {
				continue
			}
			found, err := t.byIndex(ctx, index, bound)
			fits = append(fits, found)
			if err != nil {
				return nil, err
			}
		}
	}
	for _, position := range t.group.slots() {
		if t.group[0].parts[position].class == digest {
			found, err := t.byHash(ctx, position, indexes)
			fits = append(fits, found)
			if err != nil {
				return nil, err
			}
		}
	}
	return slices.DeleteFunc(fits, func(f *fit) bool { return f == nil }), nil
}

func (t trial) byIndex(ctx context.Context, index []string, bound []binding) (*fit, error) {
	rows, err := t.findRows(ctx, index, bound, t.probed)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	// Each key must have all its rows, or as many as one query gives.
	if len(rows) == maxRows {
		asked := 0
		for rows = nil; asked < len(t.probed) && len(rows) < enoughEvidence*maxRows; asked++ {
			more, err := t.findRows(ctx, index, bound, t.probed[asked:asked+1])
			rows = append(rows, more...)
			if err != nil {
				return nil, err
			}
		}
		t.probed = t.probed[:asked]
	}
	for i, b := range bound {
		// A look-up on a column that heeds case finds only the rows that no filter would change.
		spelt := rows
		if b.column.Kind() == canal.KindText {
			first, err := t.db.firstRows(ctx, t.family)
			spelt = slices.Concat(rows, first)
			if err != nil {
				return nil, err
			}
		}
		bound[i], _ = likeliest(t.group, slices.DeleteFunc(bindings(t.group, b.position, b.column), binding.hashed), spelt)
	}
	f := t.judge(bound, rows)
	f.index = index
	return f, nil
}

func (t trial) findRows(ctx context.Context, index []string, bound []binding, keys []key) ([]row, error) {
	tuples := make([]canal.Row, len(keys))
	for i, k := range keys {
		for _, b := range bound {
			tuples[i] = append(tuples[i], b.lookupValue(k))
		}
	}
	return t.db.find(ctx, t.family, index, tuples)
}

// byHash works from rows to keys, since no index finds a hash. It has the table's first rows, and those whose
// primary key is in a value.
func (t trial) byHash(ctx context.Context, position int, indexes [][]string) (*fit, error) {
	rows, err := t.db.firstRows(ctx, t.family)
	if err != nil || len(indexes) == 0 {
		return nil, err
	}
	for _, index := range indexes {
		var ids []canal.Row
		for _, k := range t.probed {
			for _, f := range t.values[k.name].fields {
				if len(index) == 1 && t.family.Identifies(index) && plainName(f.name) == plainName(index[0]) {
					ids = append(ids, canal.Row{{State: canal.Known, Text: []byte(f.text)}})
				}
			}
		}
		if len(ids) > 0 {
			more, err := t.db.find(ctx, t.family, index, ids)
			rows = slices.Concat(more, rows)
			if err != nil {
				return nil, err
			}
			break
		}
	}
	var ways []binding
	for _, index := range indexes {
		ways = append(ways, bindings(t.group, position, t.family.Column(index[len(index)-1]))...)
	}
	if ways = slices.DeleteFunc(ways, func(b binding) bool { return !b.hashed() }); len(ways) == 0 {
		return nil, nil
	}
	best, hits := likeliest(t.group, ways, rows)
	if hits == 0 {
		return nil, nil
	}
	hashes := map[string]bool{}
	for _, r := range rows {
		text, _ := best.render(r)
		hashes[text] = true
	}
	t.probed = slices.DeleteFunc(slices.Clone(t.group), func(k key) bool { return !hashes[k.parts[position].text] })
	if t.probed, t.values, err = t.probe(ctx, t.probed); err != nil {
		return nil, err
	}
	return t.judge([]binding{best}, rows), nil
}

// judge finds columns for the slots that are not bound yet, and compares each probed key's value with its rows.
func (t trial) judge(bound []binding, rows []row) *fit {
	rowsOf, loose := map[string][]row{}, false
	for _, k := range t.probed {
		rowsOf[k.name] = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !gives(r, k, bound...) })
	}
	for _, position := range t.group.slots() {
		if slices.ContainsFunc(bound, func(b binding) bool { return b.position == position }) {
			continue
		}
		b, found := t.bindRest(position, rowsOf)
		if found {
			bound = append(bound, b)
			for _, k := range t.probed {
				rowsOf[k.name] = slices.DeleteFunc(rowsOf[k.name], func(r row) bool { return !gives(r, k, b) })
			}
		} else if t.group[0].parts[position].class != number || !t.group.constant(position) {
			loose = true // Only a number that never varies, such as a version, can stay as it is.
		}
	}
	f := &fit{group: t.group, family: t.family, bound: bound, probed: len(t.probed), loose: loose}
	c := comparison{family: t.family, keyColumns: f.keyColumns(), named: f.named()}
	columns, extras := map[string]bool{}, map[string]bool{}
	var pairs []pair
	for _, k := range t.probed {
		if len(rowsOf[k.name]) == 0 {
			continue
		}
		f.withRows++
		c.key = k.name
		a := c.compare(t.values[k.name], rowsOf[k.name])
		pairs = append(pairs, pair{t.values[k.name], rowsOf[k.name], a})
		if a.copied {
			if len(f.copies) == 0 {
				f.layout = a.layout
			} else if f.layout != a.layout {
				f.layout = layout{}
			}
			f.copies, f.agreed, f.counts = append(f.copies, t.values[k.name]), f.agreed+len(a.columns), f.counts || a.counts
			addAll(columns, a.columns)
			addAll(extras, a.extras)
		}
	}
	f.columns, f.extras = slices.Sorted(maps.Keys(columns)), slices.Sorted(maps.Keys(extras))
	if f.holds() {
		f.evidence = c.evidence(pairs)
	}
	return f
}

func addAll(set map[string]bool, names []string) {
	for _, name := range names {
		set[name] = true
	}
}

// bindRest looks for a column that gives a slot for nearly all the keys that have rows.
func (t trial) bindRest(position int, rowsOf map[string][]row) (best binding, found bool) {
	withRows := count(t.probed, func(k key) bool { return len(rowsOf[k.name]) > 0 })
	words, bestScore := t.group.words(), 0
	for i := range t.family.Columns {
		column := &t.family.Columns[i]
		named := sharedWords(words, column.Name)
		if t.group.constant(position) && named == 0 {
			continue // Any flag equals the 1 of a version.
		}
		for _, way := range bindings(t.group, position, column) {
			hits := count(t.probed, func(k key) bool {
				return slices.ContainsFunc(rowsOf[k.name], func(r row) bool { return gives(r, k, way) })
			})
			if score := 1000*hits + named; hits > 0 && 5*hits >= 4*withRows && score > bestScore {
				best, bestScore = way, score
			}
		}
	}
	return best, bestScore > 0
}
