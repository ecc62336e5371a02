package canal

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/text"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
	"github.com/cachecanal/cachecanal/canal/internal/wire"
)

// binding is what to do with the rows of one table-map event.
type binding struct {
	wire.TableMap
	name TableName
	// event is the table map as it was logged, to recognise it when it comes again.
	event      []byte
	generation int
	plans      [wire.Operations][]plan
	// watches are all those that a row can affect, directly or through foreign keys.
	watches []int
	// blind is set when the rows cannot be read, so each event puts the watches in doubt.
	blind bool
	// layout is nil if the rows are never noted.
	layout *layout
}

// decodes reports whether such rows are worth reading.
func (b *binding) decodes(op wire.Operation) bool {
	return len(b.plans[op]) > 0 || b.layout != nil && b.layout.linked()
}

// plan makes one change out of a logged row. Its indexes are of the logged table's columns.
type plan struct {
	watch int
	// before and after are nil for a change with no such row.
	before, after []pick
	// ifChanged, unless nil, skips an update that changes none of these.
	ifChanged []int

	// probe, unless nil, picks one value that every changed row now has.
	probe []pick

	cascades bool
	// unlessNull skips a parent that no row can refer to.
	unlessNull []int
	// group has the columns by which the last foreign key found its rows.
	group []string
}

type origin uint8

const (
	fromNowhere origin = iota
	fromNull
	fromBefore
	fromAfter
)

// pick says where a value comes from, and as which column it is written.
type pick struct {
	from  origin
	index int
	wire.Declared
	// loose is set when the value is a parent's, which the row may spell otherwise.
	loose bool
}

// picks says where each known column of a row comes from, by its name in lower case.
type picks map[string]pick

func (known picks) of(table *Table, columns []string) []pick {
	row := make([]pick, len(columns))
	for i, name := range columns {
		if column := table.Column(name); column != nil {
			row[i] = known[strings.ToLower(name)]
			row[i].Column, row[i].Kind = column, column.Kind()
		}
	}
	return row
}

// planner makes the plans for one table.
type planner struct {
	*tableSet
	binding *binding
	seen    map[string]bool
}

func (b *binding) plan(tables *tableSet, table *Table) {
	p := planner{tables, b, map[string]bool{}}
	before, after := picks{}, picks{}
	for i, column := range table.Columns[:min(len(b.Fields), len(table.Columns))] {
		before[strings.ToLower(column.Name)] = pick{from: fromBefore, index: i}
		after[strings.ToLower(column.Name)] = pick{from: fromAfter, index: i}
	}
	for _, i := range p.watchesOf(table.Name) {
		watch := p.watches[i]
		oldRow, newRow := before.of(table, watch.Columns), after.of(table, watch.Columns)
		probe := after.of(table, watch.identity(table))
		update := plan{watch: i, before: oldRow, after: newRow, probe: probe}
		if len(watch.OnlyIfChanged) > 0 && !table.Versioned {
			update.ifChanged = before.indexes(slices.Concat(watch.OnlyIfChanged, watch.Columns))
		}
		b.plans[wire.Insert] = append(b.plans[wire.Insert], plan{watch: i, after: newRow, probe: probe})
		b.plans[wire.Update] = append(b.plans[wire.Update], update)
		b.plans[wire.Delete] = append(b.plans[wire.Delete], plan{watch: i, before: oldRow})
	}
	for _, reference := range p.references(table.Name) {
		referenced := before.indexes(reference.key.ParentColumns)
		p.cascade(wire.Delete, plan{cascades: true, unlessNull: referenced}, reference, before, nil)
		p.cascade(wire.Update, plan{cascades: true, unlessNull: referenced, ifChanged: referenced}, reference, before, after)
		if table.Versioned {
			p.cascade(wire.Update, plan{cascades: true, unlessNull: referenced, ifChanged: b.rowEnd(table)}, reference, before, nil)
		}
	}
	b.noteUses()
}

// noteUses says which values of a large row have to be kept for the plans.
func (b *binding) noteUses() {
	if b.layout != nil {
		for _, column := range b.layout.columns {
			b.Fields[column.index].Use = wire.Decoded
		}
	}
	for _, p := range slices.Concat(b.plans[:]...) {
		for _, i := range p.ifChanged {
			b.Fields[i].Use = max(b.Fields[i].Use, wire.Compared)
		}
		for _, pick := range slices.Concat(p.before, p.after, p.probe) {
			if pick.from == fromBefore || pick.from == fromAfter {
				b.Fields[pick.index].Use = wire.Decoded
			}
		}
	}
}

// identity returns a column by which a changed row can be found again, or none. A later change to that column
// must not go unnoticed.
func (w Watch) identity(table *Table) []string {
	for _, key := range table.UniqueKeys {
		// The last column of a key is the one that fewest rows share.
		last := key[max(len(key)-1, 0):]
		if len(last) == 1 && table.Column(last[0]) != nil &&
			(len(w.OnlyIfChanged) == 0 || shareName(last, w.OnlyIfChanged) || shareName(last, w.Columns)) {
			return last
		}
	}
	return nil
}

// rowEnd returns the place of the column that a delete from a versioned table sets, or nil.
func (b *binding) rowEnd(table *Table) []int {
	if i := table.ColumnIndex(table.RowEnd); table.RowEnd != "" && 0 <= i && i < len(b.Fields) {
		return []int{i}
	}
	for i := len(b.Fields) - 1; i >= len(table.Columns); i-- {
		if b.Fields[i].IsTimestamp() {
			return []int{i}
		}
	}
	return nil
}

// indexes returns the places of the columns, or nil if one of them is not in the row.
func (known picks) indexes(columns []string) (indexes []int) {
	for _, name := range columns {
		found, ok := known[strings.ToLower(name)]
		if !ok {
			return nil
		}
		indexes = append(indexes, found.index)
	}
	return indexes
}

// cascade plans what a foreign key does when its parent is deleted (parentAfter is nil) or updated. Of the child's
// rows, only the foreign key's own columns are known.
func (p *planner) cascade(logged wire.Operation, base plan, via reference, parentBefore, parentAfter picks) {
	action := via.key.OnUpdate
	if parentAfter == nil {
		action = via.key.OnDelete
	}
	if action == "" || len(via.key.Columns) != len(via.key.ParentColumns) {
		return
	}
	before, after := picks{}, picks{}
	for i, name := range via.key.Columns {
		name, parent := strings.ToLower(name), strings.ToLower(via.key.ParentColumns[i])
		old := parentBefore[parent]
		if column := via.child.Column(name); column != nil && column.ComparesLoosely() {
			old.loose = old.from != fromNowhere
		}
		before[name], after[name] = old, parentAfter[parent]
		if action == schema.ActionSetNull {
			after[name] = pick{from: fromNull}
		}
	}
	if parentAfter == nil && action == schema.ActionCascade {
		after = nil
	}
	// Foreign keys can form a cycle.
	state := fmt.Sprint(logged, base.unlessNull, base.ifChanged, via.child.Name, via.key.Name, before, after)
	if p.seen[state] {
		return
	}
	p.seen[state] = true

	for _, i := range p.watchesOf(via.child.Name) {
		watch, next := p.watches[i], base
		next.watch, next.before, next.group = i, before.of(via.child, watch.Columns), via.key.Columns
		if after != nil {
			if !watch.notices(via.child, via.key.Columns) {
				continue
			}
			next.after = after.of(via.child, watch.Columns)
			for _, probe := range after.of(via.child, via.key.Columns) {
				if probe.from != fromNowhere && probe.Column != nil {
					next.probe = []pick{probe}
				}
			}
		}
		p.binding.plans[logged] = append(p.binding.plans[logged], next)
		// The parent's spelling is the likely one. A second change stands for the others.
		if slices.ContainsFunc(next.before, func(p pick) bool { return p.loose }) {
			next.before = slices.Clone(next.before)
			for i := range next.before {
				if next.before[i].loose {
					next.before[i].from = fromNowhere
				}
			}
			p.binding.plans[logged] = append(p.binding.plans[logged], next)
		}
	}
	for _, further := range p.references(via.child.Name) {
		if after == nil || shareName(further.key.ParentColumns, via.key.Columns) {
			p.cascade(logged, base, further, before, after)
		}
	}
}

// reads reports whether the watch's values may hold one of these columns. One that has lost a column may hold any.
func (w Watch) reads(table *Table, columns []string) bool {
	return len(w.OnlyIfChanged) == 0 || slices.ContainsFunc(slices.Concat(w.OnlyIfChanged, w.Columns), func(name string) bool {
		return table.Column(name) == nil || text.ContainsFold(columns, name)
	})
}

// notices reports whether new values in these columns can matter to the watch, by way of a generated column too.
func (w Watch) notices(table *Table, changed []string) bool {
	return w.reads(table, changed) ||
		slices.ContainsFunc(slices.Concat(w.OnlyIfChanged, w.Columns), func(name string) bool { return table.Column(name).Generated })
}

func shareName(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return text.ContainsFold(b, name) })
}
