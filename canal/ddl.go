package canal

import "slices"

// apply handles a logged statement. tokens is its text.
func (t *tracker) apply(s statement, tokens *parser) error {
	if s.effect != noEffect && s.effect != writesRows && s.effect != unknownEffect {
		t.code = nil
		if t.catalog.Presumed && s.effect != keepsValues && s.effect != createsTable {
			t.doubt(Doubt{AllWatches, CauseStatement, "a trigger or routine changed after a write that was logged as a statement"})
		}
	}
	switch s.effect {
	case unknownEffect:
		t.doubt(Doubt{AllWatches, CauseStatement, s.verb + " was logged as a statement"})
	case writesRows:
		return t.applyWrite(s, tokens)
	case dropsDatabase:
		s.verb = "DROP DATABASE of"
		for _, table := range t.catalog.sorted() {
			if table.Name.Database == (TableName{Database: s.database}).fold(t.catalog.FoldCase).Database {
				s.tables = append(s.tables, table.Name)
			}
		}
		// The catalog may already be past the drop.
		for i, watch := range t.watches {
			if watch.Tables.matchesDatabase(s.database, t.catalog.FoldCase) {
				t.doubt(Doubt{i, CauseDDL, "DROP DATABASE " + s.database})
			}
		}
		return t.applyRewrite(s)
	case changesValues:
		return t.applyRewrite(s)
	case createsTable:
		// IF NOT EXISTS is logged for a table that exists, too. Were one that we know to differ, its rows would show it.
		if t.tracks(s.tables[0]) && t.catalog.Table(s.tables[0]) == nil {
			return t.reload(s.tables[0])
		}
	case keepsValues:
		if t.tracks(s.tables[0]) {
			return t.applyHarmless(s)
		}
	}
	return nil
}

func (t *tracker) applyWrite(s statement, tokens *parser) error {
	target := s.tables[0]
	detail := s.verb + " on " + target.String() + " was logged as a statement"
	confined := target.Database == "mysql" || slices.ContainsFunc(t.conn.source.config.IgnoreStatementsOn,
		func(ignored Pattern) bool { return ignored.Matches(target, t.catalog.FoldCase) })
	if !confined {
		if t.code == nil {
			var err error
			if t.code, err = t.conn.storedCode(t.ctx); err != nil {
				return err
			}
			if err := t.noteLiveRead(); err != nil {
				return err
			}
		}
		if confined = t.code.confines(target, tokens); confined && t.aheadUntil.File != "" && !t.catalog.Presumed {
			t.catalog = t.catalog.edit(func(*Table) {})
			t.catalog.Presumed = true
		}
	}
	if confined {
		t.doubtEach(t.affected(target), CauseStatement, detail)
	} else {
		t.doubt(Doubt{AllWatches, CauseStatement, detail})
	}
	return nil
}

func (t *tracker) applyRewrite(s statement) error {
	tracked := slices.DeleteFunc(s.tables, func(name TableName) bool { return !t.tracks(name) })
	for _, name := range tracked {
		// DDL does not cascade, but rows that were misread before it did.
		watches := watchesOf(t.catalog, t.watches, name)
		if table := t.catalog.Table(name); table == nil || table.Ahead || table.AheadKeys || table.Live != nil || len(table.AheadColumns) > 0 {
			watches = t.affected(name)
		}
		t.doubtEach(watches, CauseDDL, s.verb+" "+name.String())
	}
	if len(tracked) == 0 {
		return nil
	}
	return t.reload(tracked...)
}

// applyHarmless follows DDL that changes no value. The stored columns stay, since the live ones may be further on.
func (t *tracker) applyHarmless(s statement) error {
	name := s.tables[0]
	stored := t.catalog.Table(name)
	if stored == nil {
		return t.reload(name)
	}
	live, err := t.conn.describe(t.ctx, name)
	if err != nil {
		return err
	}
	if live == nil {
		live = &Table{}
	}
	if !stored.keptBy(s, live) {
		return t.applyRewrite(s)
	}
	next := *stored
	next.Columns, next.Signature, next.UniqueKeys = slices.Clone(stored.Columns), 0, live.UniqueKeys
	next.HidesColumns = stored.HidesColumns || s.addsIndex
	// The stored keys that the live server has lost stay until the log reaches their drop.
	next.ForeignKeys = mergeForeignKeys(live.ForeignKeys, slices.DeleteFunc(slices.Clone(stored.ForeignKeys),
		func(key ForeignKey) bool { return hasName(s.droppedConstraints, key.Name) }))
	next.AheadKeys = stored.AheadKeys || s.addsForeignKey
	next.AheadColumns = slices.Concat(stored.AheadColumns, s.redeclared)
	if stored.Live != nil {
		next.Live = live
	}
	for _, column := range s.redeclared {
		*next.Column(column) = *live.Column(column)
	}
	for _, added := range s.added {
		if !next.addColumn(added, live) {
			t.doubtEach(t.affected(name), CauseLayout, name.String()+" gained a column while its rows were being read")
		}
	}
	t.catalog = t.catalog.with(name, &next)
	return t.refresh()
}

// keptBy reports whether DDL of a harmless form is harmless to this table. That takes knowing what it changed
// from. What it changed to is read from the live table, and should that be further on, the next DDL fails this test.
func (t *Table) keptBy(s statement, live *Table) bool {
	if len(s.droppedConstraints) > 0 && (t.Ahead || t.AheadKeys) {
		return false
	}
	return !slices.ContainsFunc(s.redeclared, func(name string) bool {
		column := t.Column(name)
		return column == nil || t.Ahead || hasName(t.AheadColumns, name) || !column.keptBy(live.Column(name))
	})
}

// addColumn reports whether the rows before the new column's DDL were read correctly.
func (t *Table) addColumn(added addedColumn, live *Table) bool {
	at := len(t.Columns)
	switch after := t.index(added.after); {
	case t.index(added.name) >= 0:
		return !t.Ahead || !added.first && added.after == ""
	case added.first:
		at = 0
	case after >= 0:
		at = after + 1
	case added.after != "":
		return false
	}
	column := Column{Name: added.name}
	if found := live.Column(added.name); found != nil {
		column = *found
	}
	t.Columns, t.AheadColumns = slices.Insert(t.Columns, at, column), append(t.AheadColumns, column.Name)
	return true
}
