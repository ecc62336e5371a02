package canal

import (
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/text"
)

// columnEdit is what one clause of an ALTER TABLE does to one column.
type columnEdit struct {
	// from is empty for a new column, and to for one that is dropped.
	from, to string
	first    bool
	after    string
	// writes is set when the column may get new values whatever its type: a new one that is not all NULL, say.
	writes bool
	// ifNotExists is set for a new column that the server skips if the table had one of that name.
	ifNotExists bool
}

func (e columnEdit) hasPlace() bool { return e.first || e.after != "" }

// onlyAddsNull reports whether the edit is harmless to any table.
func (e columnEdit) onlyAddsNull() bool { return e.from == "" && !e.writes }

// alteration replays the edits of one statement on a table's stored columns, in the order that the servers do.
//
// Only the edited columns' types are read from the live table. Should that be further on, the next edit of such a
// column finds it in AheadColumns, and counts as rewriting it.
type alteration struct {
	old, live *Table
	// next is a copy of old, and gets the new columns.
	next *Table
	// mySQL keeps a generated primary key first.
	mySQL bool
	// changed has the columns that came with values, went, moved or were rewritten. rewritten has those whose
	// name now stands for other values, which a generated column or a foreign key may depend on.
	changed, rewritten []string
	// misread is set when rows before the statement were read with a new column in the wrong place.
	misread bool
}

// replay reports whether the stored columns are enough to tell what the edits did.
func (a *alteration) replay(edits []columnEdit) bool {
	a.next.Columns, a.next.AheadColumns = slices.Clone(a.old.Columns), slices.Clone(a.old.AheadColumns)
	// Drops, new names and new types all refer to the old names, and take effect together.
	edited := map[int]bool{}
	for _, edit := range edits {
		if edit.from == "" {
			continue
		}
		i := a.old.index(edit.from)
		if i < 0 || edited[i] || a.old.Ahead {
			return false
		}
		edited[i] = true
		a.redeclare(i, edit)
	}
	a.next.Columns = slices.DeleteFunc(a.next.Columns, func(c Column) bool { return c.Name == "" })

	// New columns and places follow one by one, and refer to the new names.
	order := a.next.ColumnNames()
	var placed []string
	for _, edit := range edits {
		switch {
		case edit.from == "":
			if !a.add(edit) {
				return false
			}
		case edit.hasPlace():
			i := a.next.index(edit.to)
			if i < 0 {
				return false
			}
			column := a.next.Columns[i]
			a.next.Columns, placed = slices.Delete(a.next.Columns, i, i+1), append(placed, edit.to)
			if !a.insert(column, edit) {
				return false
			}
		}
	}
	newOrder := slices.DeleteFunc(a.next.ColumnNames(), func(name string) bool { return !slices.Contains(order, name) })
	if !slices.Equal(order, newOrder) {
		a.changed = append(a.changed, placed...)
	}
	return true
}

// redeclare leaves a dropped column with no name.
func (a *alteration) redeclare(i int, edit columnEdit) {
	if edit.to == "" {
		a.next.Columns[i], a.changed = Column{}, append(a.changed, edit.from)
		return
	}
	a.next.Columns[i] = a.describe(edit.to)
	if edit.writes || !strings.EqualFold(edit.from, edit.to) || text.ContainsFold(a.old.AheadColumns, edit.from) ||
		!a.old.Columns[i].keptBy(a.live.Column(edit.to)) {
		a.rewrite(edit.from, edit.to)
	}
}

func (a *alteration) rewrite(names ...string) {
	a.changed, a.rewritten = append(a.changed, names...), append(a.rewritten, names...)
}

func (a *alteration) add(edit columnEdit) bool {
	if edit.writes {
		a.changed = append(a.changed, edit.to)
	}
	if a.next.Column(edit.to) != nil {
		a.misread = a.misread || a.old.Ahead && edit.hasPlace()
		return true
	}
	if a.old.Column(edit.to) != nil {
		if edit.ifNotExists {
			return false
		}
		a.rewrite(edit.to)
	}
	return a.insert(a.describe(edit.to), edit)
}

func (a *alteration) insert(column Column, edit columnEdit) bool {
	columns := a.next.Columns
	at := len(columns)
	switch {
	case edit.first && a.mySQL && len(columns) > 0 && columns[0].isGeneratedKey():
		at = 1
	case edit.first:
		at = 0
	case edit.after != "":
		if at = a.next.index(edit.after) + 1; at == 0 {
			return false
		}
	}
	a.next.Columns = slices.Insert(columns, at, column)
	return true
}

// describe returns a column as the live table has it, or with no type if it is gone.
func (a *alteration) describe(name string) Column {
	if !text.ContainsFold(a.next.AheadColumns, name) {
		a.next.AheadColumns = append(a.next.AheadColumns, name)
	}
	if found := a.live.Column(name); found != nil {
		return *found
	}
	return Column{Name: name}
}

func (c *Column) isGeneratedKey() bool {
	return strings.EqualFold(c.Name, "my_row_id") && c.Invisible && c.AutoIncrement && c.Unsigned && c.Type == "bigint"
}
