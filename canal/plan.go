package canal

import (
	"fmt"
	"slices"
	"strings"
)

// binding is what to do with the rows of one table-map event.
type binding struct {
	tableMap
	name TableName
	// event is the table map as it was logged, to recognise it when it comes again.
	event []byte
	plans [operations][]plan
	// watches are all those that a row can affect, directly or through foreign keys.
	watches []int
	// blind is set when the rows cannot be read, so each event puts the watches in doubt.
	blind bool
}

// plan makes one change out of a logged row. Its indexes are of the logged table's columns.
type plan struct {
	watch int
	// before and after are nil for a change with no such row.
	before, after []pick
	// ifChanged, unless nil, skips an update that changes none of these.
	ifChanged []int

	cascades bool
	// unlessNull skips a parent that no row can refer to.
	unlessNull []int
	// witness, unless nil, picks one value that every row changed by a cascading update now has.
	witness []pick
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
	from   origin
	index  int
	column *Column
	kind   Kind
}

// picks says where each known column of a row comes from, by its name in lower case.
type picks map[string]pick

func (known picks) of(table *Table, columns []string) []pick {
	row := make([]pick, len(columns))
	for i, name := range columns {
		if column := table.Column(name); column != nil {
			row[i] = known[strings.ToLower(name)]
			row[i].column, row[i].kind = column, column.Kind()
		}
	}
	return row
}

// planner makes the plans for one table.
type planner struct {
	catalog *Catalog
	watches []Watch
	binding *binding
	seen    map[string]bool
}

func watchesOf(catalog *Catalog, watches []Watch, names ...TableName) (indexes []int) {
	for i, watch := range watches {
		if slices.ContainsFunc(names, func(name TableName) bool { return watch.Tables.Matches(name, catalog.FoldCase) }) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (b *binding) plan(catalog *Catalog, watches []Watch, table *Table) {
	p := planner{catalog, watches, b, map[string]bool{}}
	before, after := picks{}, picks{}
	for i, column := range table.Columns[:min(len(b.fields), len(table.Columns))] {
		before[strings.ToLower(column.Name)] = pick{from: fromBefore, index: i}
		after[strings.ToLower(column.Name)] = pick{from: fromAfter, index: i}
	}
	for _, i := range watchesOf(catalog, watches, table.Name) {
		watch := watches[i]
		oldRow, newRow := before.of(table, watch.Columns), after.of(table, watch.Columns)
		update := plan{watch: i, before: oldRow, after: newRow}
		if len(watch.OnlyIfChanged) > 0 && !table.Versioned {
			update.ifChanged = before.indexes(slices.Concat(watch.OnlyIfChanged, watch.Columns))
		}
		b.plans[opInsert] = append(b.plans[opInsert], plan{watch: i, after: newRow})
		b.plans[opUpdate] = append(b.plans[opUpdate], update)
		b.plans[opDelete] = append(b.plans[opDelete], plan{watch: i, before: oldRow})
	}
	for _, reference := range catalog.references(table.Name) {
		referenced := before.indexes(reference.key.ParentColumns)
		p.cascade(opDelete, plan{cascades: true, unlessNull: referenced}, reference, before, nil)
		p.cascade(opUpdate, plan{cascades: true, unlessNull: referenced, ifChanged: referenced}, reference, before, after)
	}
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
func (p *planner) cascade(logged operation, base plan, via reference, parentBefore, parentAfter picks) {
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
		before[name], after[name] = parentBefore[parent], parentAfter[parent]
		if action == ActionSetNull {
			after[name] = pick{from: fromNull}
		}
	}
	if parentAfter == nil && action == ActionCascade {
		after = nil
	}
	// Foreign keys can form a cycle.
	state := fmt.Sprint(logged, base.unlessNull, via.child.Name, via.key.Name, before, after)
	if p.seen[state] {
		return
	}
	p.seen[state] = true

	for _, i := range watchesOf(p.catalog, p.watches, via.child.Name) {
		watch, next := p.watches[i], base
		next.watch, next.before = i, before.of(via.child, watch.Columns)
		if after != nil {
			if !watch.notices(via.child, via.key.Columns) {
				continue
			}
			next.after = after.of(via.child, watch.Columns)
			for _, witness := range after.of(via.child, via.key.Columns) {
				if witness.from != fromNowhere {
					next.witness = []pick{witness}
				}
			}
		}
		p.binding.plans[logged] = append(p.binding.plans[logged], next)
	}
	for _, further := range p.catalog.references(via.child.Name) {
		if after == nil || shareName(further.key.ParentColumns, via.key.Columns) {
			p.cascade(logged, base, further, before, after)
		}
	}
}

// notices reports whether an update of these columns can matter to the watch.
func (w Watch) notices(table *Table, changed []string) bool {
	return len(w.OnlyIfChanged) == 0 || slices.ContainsFunc(slices.Concat(w.OnlyIfChanged, w.Columns), func(name string) bool {
		column := table.Column(name)
		return column == nil || column.Generated || hasName(changed, name)
	})
}
