package ddl

import (
	"reflect"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/text"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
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

// SuitsAnyTable reports whether a statement that keeps rows is harmless whatever its table was like.
func (s Statement) SuitsAnyTable() bool {
	return !s.reorganizesRanges && !slices.ContainsFunc(s.edits, func(e columnEdit) bool { return e.from != "" || e.writes })
}

// CanReplayOn reports whether enough is known of the table's partitions and foreign keys to follow the statement.
func (s Statement) CanReplayOn(stored *schema.Table) bool {
	return (!s.reorganizesRanges || guardsItsRanges(stored)) && (len(s.droppedConstraints) == 0 || !stored.Ahead && !stored.AheadKeys)
}

// Replay works out what a statement that keeps rows did to the stored table, and reports whether it could.
func (s Statement) Replay(stored, live *schema.Table, mySQL bool) (*Alteration, bool) {
	a := &Alteration{old: stored, live: live, Next: s.withKeys(stored, live), mySQL: mySQL}
	return a, a.replay(s.edits)
}

// withKeys returns a copy of the table with the keys and partitions that it has after the statement.
func (s Statement) withKeys(t, live *schema.Table) *schema.Table {
	next := *t
	next.Signature, next.UniqueKeys = 0, live.UniqueKeys
	next.HidesColumns = t.HidesColumns || s.addsIndex
	// The stored keys that the live server has lost stay until the log reaches their drop.
	next.ForeignKeys = schema.MergeForeignKeys(live.ForeignKeys, slices.DeleteFunc(slices.Clone(t.ForeignKeys),
		func(key schema.ForeignKey) bool { return text.ContainsFold(s.droppedConstraints, key.Name) }))
	next.AheadKeys = t.AheadKeys || s.addsForeignKey
	if s.bounds == schema.BoundsHigh {
		next.Bounds = schema.BoundsHigh
	}
	return &next
}

// Alteration replays the edits of one statement on a table's stored columns, in the order that the servers do.
//
// Only the edited columns' types are read from the live table. Should that be further on, the next edit of such a
// column finds it in AheadColumns, and counts as rewriting it.
type Alteration struct {
	old, live *schema.Table
	// Next is a copy of old, and gets the new columns.
	Next *schema.Table
	// mySQL keeps a generated primary key first.
	mySQL bool
	// Changed has the columns that came with values, went, moved or were rewritten. Rewritten has those whose
	// name now stands for other values, which a generated column or a foreign key may depend on.
	Changed, Rewritten []string
	// Misread is set when rows before the statement were read with a new column in the wrong place.
	Misread bool
}

// replay reports whether the stored columns are enough to tell what the edits did.
func (a *Alteration) replay(edits []columnEdit) bool {
	a.Next.Columns, a.Next.AheadColumns = slices.Clone(a.old.Columns), slices.Clone(a.old.AheadColumns)
	// Drops, new names and new types all refer to the old names, and take effect together.
	edited := map[int]bool{}
	for _, edit := range edits {
		if edit.from == "" {
			continue
		}
		i := a.old.ColumnIndex(edit.from)
		if i < 0 || edited[i] || a.old.Ahead {
			return false
		}
		edited[i] = true
		a.redeclare(i, edit)
	}
	a.Next.Columns = slices.DeleteFunc(a.Next.Columns, func(c schema.Column) bool { return c.Name == "" })

	// New columns and places follow one by one, and refer to the new names.
	order := a.Next.ColumnNames()
	var placed []string
	for _, edit := range edits {
		switch {
		case edit.from == "":
			if !a.add(edit) {
				return false
			}
		case edit.hasPlace():
			i := a.Next.ColumnIndex(edit.to)
			if i < 0 {
				return false
			}
			column := a.Next.Columns[i]
			a.Next.Columns, placed = slices.Delete(a.Next.Columns, i, i+1), append(placed, edit.to)
			if !a.insert(column, edit) {
				return false
			}
		}
	}
	newOrder := slices.DeleteFunc(a.Next.ColumnNames(), func(name string) bool { return !slices.Contains(order, name) })
	if !slices.Equal(order, newOrder) {
		a.Changed = append(a.Changed, placed...)
	}
	return true
}

// redeclare leaves a dropped column with no name.
func (a *Alteration) redeclare(i int, edit columnEdit) {
	if edit.to == "" {
		a.Next.Columns[i], a.Changed = schema.Column{}, append(a.Changed, edit.from)
		return
	}
	a.Next.Columns[i] = a.describe(edit.to)
	if edit.writes || !strings.EqualFold(edit.from, edit.to) || text.ContainsFold(a.old.AheadColumns, edit.from) ||
		!keptBy(&a.old.Columns[i], a.live.Column(edit.to)) {
		a.rewrite(edit.from, edit.to)
	}
}

func (a *Alteration) rewrite(names ...string) {
	a.Changed, a.Rewritten = append(a.Changed, names...), append(a.Rewritten, names...)
}

func (a *Alteration) add(edit columnEdit) bool {
	if edit.writes {
		a.Changed = append(a.Changed, edit.to)
	}
	if a.Next.Column(edit.to) != nil {
		a.Misread = a.Misread || a.old.Ahead && edit.hasPlace()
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

func (a *Alteration) insert(column schema.Column, edit columnEdit) bool {
	columns := a.Next.Columns
	at := len(columns)
	switch {
	case edit.first && a.mySQL && len(columns) > 0 && isGeneratedKey(&columns[0]):
		at = 1
	case edit.first:
		at = 0
	case edit.after != "":
		if at = a.Next.ColumnIndex(edit.after) + 1; at == 0 {
			return false
		}
	}
	a.Next.Columns = slices.Insert(columns, at, column)
	return true
}

// describe returns a column as the live table has it, or with no type if it is gone.
func (a *Alteration) describe(name string) schema.Column {
	if !text.ContainsFold(a.Next.AheadColumns, name) {
		a.Next.AheadColumns = append(a.Next.AheadColumns, name)
	}
	if found := a.live.Column(name); found != nil {
		return *found
	}
	return schema.Column{Name: name}
}

func isGeneratedKey(c *schema.Column) bool {
	return strings.EqualFold(c.Name, "my_row_id") && c.Invisible && c.AutoIncrement && c.Unsigned && c.Type == "bigint"
}

// widenings lists types of which each can hold, unchanged, what fits those before it.
var widenings = [][]string{
	{"tinyint", "smallint", "mediumint", "int", "bigint"},
	{"char", "varchar", "tinytext", "text", "mediumtext", "longtext"},
	{"varbinary", "tinyblob", "blob", "mediumblob", "longblob"},
	{"enum"}, {"set"},
}

// keptBy reports whether every value of the column reads the same once it is declared as next.
func keptBy(c, next *schema.Column) bool {
	if next == nil || c.Generated || c.Zerofill && c.PaddedDigits() == 0 || slices.ContainsFunc(c.Labels, c.LabelIsLossy) {
		return false
	}
	widened := *c
	for _, types := range widenings {
		if from := slices.Index(types, c.Type); from >= 0 && slices.Contains(types[from:], next.Type) && next.Capacity >= c.Capacity {
			widened.Type, widened.Capacity = next.Type, next.Capacity
		}
	}
	if len(next.Labels) > len(c.Labels) {
		widened.Labels = slices.Concat(c.Labels, next.Labels[len(c.Labels):])
	}
	widened.Nullable = c.Nullable || next.Nullable
	return reflect.DeepEqual(&widened, next)
}
