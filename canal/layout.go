package canal

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
	"github.com/cachecanal/cachecanal/canal/internal/wire"
)

// omitted is the state of a value that a row image leaves out. Only images have it, and no [Change] does.
const omitted = Known + 1

// image is a row with a value for each column of its table's layout. TIMESTAMP values are in UTC.
type image = Row

// layout says which columns of a table are needed to complete changes: those that are watched, identify a row, or are
// in a foreign key. A slot is an index into them. A layout is never modified once the reader has it whole.
type layout struct {
	table   *Table
	columns []layoutColumn
	// identity has the slots of a unique key with no NULL, as a partial image has it. It is nil if there is none.
	identity []int
	watches  []layoutWatch
	// links are the foreign keys that refer to the table.
	links      []link
	generation int
}

type layoutColumn struct {
	wire.Declared
	// index is its place in the table.
	index int
}

type layoutWatch struct {
	Watch
	index int
	// slots has -1 for a column that is gone or has no text.
	slots []int
}

// link is a foreign key, with the slots of its columns on either side.
type link struct {
	ForeignKey
	child                   *layout
	parentSlots, childSlots []int
}

func (l *link) action(deleted bool) schema.Action {
	if deleted {
		return l.OnDelete
	}
	return l.OnUpdate
}

// layoutOf also makes the layouts of the tables that this one cascades into.
func (t *tracker) layoutOf(table *Table) *layout {
	if known := t.layouts[t.fold(table.Name)]; known != nil {
		return known
	}
	if t.layouts == nil {
		t.layouts = map[TableName]*layout{}
	}
	l := &layout{table: table, generation: t.generation}
	t.layouts[t.fold(table.Name)] = l
	if identity := l.slots(identityOf(table)); !slices.Contains(identity, -1) {
		l.identity = identity
	}
	for _, i := range t.watchesOf(table.Name) {
		l.watches = append(l.watches, layoutWatch{t.watches[i], i, l.slots(t.watches[i].Columns)})
	}
	for _, key := range table.ForeignKeys {
		l.slots(key.Columns)
	}
	for _, via := range t.references(table.Name) {
		if len(via.key.Columns) == len(via.key.ParentColumns) {
			child := t.layoutOf(via.child)
			l.links = append(l.links, link{via.key, child, l.slots(via.key.ParentColumns), child.slots(via.key.Columns)})
		}
	}
	return l
}

func identityOf(table *Table) []string {
	for _, key := range table.UniqueKeys {
		if !slices.ContainsFunc(key, func(name string) bool { return table.Column(name) == nil || table.Column(name).Nullable }) {
			return key
		}
	}
	return nil
}

// slots adds the columns that the layout lacks.
func (l *layout) slots(names []string) (slots []int) {
	for _, name := range names {
		index := l.table.ColumnIndex(name)
		slot := slices.IndexFunc(l.columns, func(c layoutColumn) bool { return c.index == index })
		if slot < 0 && index >= 0 && l.table.Columns[index].Kind() != KindOther {
			column := &l.table.Columns[index]
			slot, l.columns = len(l.columns), append(l.columns, layoutColumn{wire.Declared{Column: column, Kind: column.Kind()}, index})
		}
		slots = append(slots, slot)
	}
	return slots
}

func (l *layout) names(slots []int) []string {
	names := make([]string, len(slots))
	for i, slot := range slots {
		names[i] = l.columns[slot].Column.Name
	}
	return names
}

func (l *layout) linked() bool { return len(l.links) > 0 || l.hasParents() }

func (l *layout) hasParents() bool { return len(l.table.ForeignKeys) > 0 }

// descendants returns the tables that a cascade from this one can reach.
func (l *layout) descendants() []*layout {
	tables := []*layout{l}
	for i := 0; i < len(tables); i++ {
		for _, via := range tables[i].links {
			if !slices.Contains(tables[1:], via.child) {
				tables = append(tables, via.child)
			}
		}
	}
	return tables[1:]
}

// updatedBy returns the tables in which deleting or updating a row of this one may update rows.
func (l *layout) updatedBy(deleted bool) (updated []*layout) {
	type visit struct {
		*layout
		deleted bool
	}
	visits := []visit{{l, deleted}}
	for i := 0; i < len(visits); i++ {
		for _, via := range visits[i].links {
			action := via.action(visits[i].deleted)
			next := visit{via.child, visits[i].deleted && action == schema.ActionCascade}
			if action != "" && !next.deleted && !slices.Contains(updated, via.child) {
				updated = append(updated, via.child)
			}
			if action != "" && !slices.Contains(visits, next) {
				visits = append(visits, next)
			}
		}
	}
	return updated
}

// id tells a row from the table's others. With no identity it is the whole image.
func (l *layout) id(row image) (id string, ok bool) {
	if l.identity == nil {
		return textOf(row), true
	}
	key := valuesAt(row, l.identity)
	return textOf(key), !has(key, Unknown) && !has(key, omitted)
}

// valuesAt gives Unknown for the slot -1.
func valuesAt(row image, slots []int) Row {
	values := make(Row, len(slots))
	for i, slot := range slots {
		if slot >= 0 {
			values[i] = row[slot]
		}
	}
	return values
}

func has(row Row, state ValueState) bool {
	return slices.ContainsFunc(row, func(v Value) bool { return v.State == state })
}

func isPartial(row image) bool { return has(row, omitted) }

// textOf is the same for two rows only if they are.
func textOf(row Row) string {
	var text strings.Builder
	var head [1 + binary.MaxVarintLen64]byte
	for _, value := range row {
		text.Write(binary.AppendUvarint(append(head[:0], byte(value.State)), uint64(len(value.Text))))
		text.Write(value.Text)
	}
	return text.String()
}

// overlaid returns base with the values that top does not omit.
func overlaid(base, top image) image {
	row := slices.Clone(top)
	for i := range row {
		if row[i].State == omitted {
			row[i] = base[i]
		}
	}
	return row
}

// blank returns an image that has one state throughout.
func (l *layout) blank(state ValueState) image {
	return slices.Repeat(image{{State: state}}, len(l.columns))
}

func distinct(rows []image) []image {
	if len(rows) < 2 {
		return rows
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(rows, func(row image) bool {
		text := textOf(row)
		repeated := seen[text]
		seen[text] = true
		return repeated
	})
}
