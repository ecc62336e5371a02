package canal

import (
	"slices"

	"github.com/cachecanal/cachecanal/internal/text"
)

// apply handles a logged statement. tokens is its text.
func (t *tracker) apply(s statement, tokens *parser) error {
	if s.effect != noEffect && s.effect != writesRows && s.effect != unknownEffect {
		t.code = nil
		if t.catalog.Presumed && s.effect != keepsRows && s.effect != createsTable {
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
	case keepsRows:
		if t.tracks(s.tables[0]) {
			return t.applyEdits(s)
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

// applyEdits follows DDL that keeps every row, and doubts only the watches to which its columns matter. The stored
// columns are edited and not replaced, since the live ones may be further on.
func (t *tracker) applyEdits(s statement) error {
	name := s.tables[0]
	stored := t.catalog.Table(name)
	if stored == nil && !s.reorganizesRanges && !slices.ContainsFunc(s.edits, func(e columnEdit) bool { return !e.onlyAddsNull() }) {
		return t.reload(name)
	}
	if stored == nil || s.reorganizesRanges && !stored.guardsItsRanges() ||
		len(s.droppedConstraints) > 0 && (stored.Ahead || stored.AheadKeys) {
		return t.applyRewrite(s)
	}
	live, err := t.conn.describe(t.ctx, name)
	if err != nil {
		return err
	}
	if live == nil {
		live = &Table{}
	}
	next := stored.withKeysAfter(s, live)
	a := alteration{old: stored, live: live, next: next, mySQL: !t.conn.mariaDB}
	// A versioned table's history and hidden columns change with it.
	if !a.replay(s.edits) || stored.Versioned && len(a.changed) > 0 || shareName(a.rewritten, t.foreignKeyColumns(next)) {
		return t.applyRewrite(s)
	}
	if a.misread {
		t.doubtEach(t.affected(name), CauseLayout, name.String()+" gained a column while its rows were being read")
	}
	for _, i := range watchesOf(t.catalog, t.watches, name) {
		if w := t.watches[i]; len(a.changed) > 0 && w.reads(next, a.changed) || len(a.rewritten) > 0 && w.notices(stored, a.rewritten) {
			t.doubt(Doubt{i, CauseDDL, s.verb + " " + name.String()})
		}
	}
	// What later DDL does not explain is found when the log has been read this far.
	if next.Live = nil; !next.covers(live) {
		next.Live = live
	}
	t.catalog = t.catalog.with(name, next)
	return t.refresh()
}

// withKeysAfter returns a copy of the table with the keys and partitions that it has after the statement.
func (t *Table) withKeysAfter(s statement, live *Table) *Table {
	next := *t
	next.Signature, next.UniqueKeys = 0, live.UniqueKeys
	next.HidesColumns = t.HidesColumns || s.addsIndex
	// The stored keys that the live server has lost stay until the log reaches their drop.
	next.ForeignKeys = mergeForeignKeys(live.ForeignKeys, slices.DeleteFunc(slices.Clone(t.ForeignKeys),
		func(key ForeignKey) bool { return text.ContainsFold(s.droppedConstraints, key.Name) }))
	next.AheadKeys = t.AheadKeys || s.addsForeignKey
	if s.bounds == boundsHigh {
		next.Bounds = boundsHigh
	}
	return &next
}

// foreignKeyColumns returns the table's columns by which changes cascade into it or out of it.
func (t *tracker) foreignKeyColumns(table *Table) (columns []string) {
	for _, key := range table.ForeignKeys {
		columns = append(columns, key.Columns...)
	}
	for _, reference := range t.catalog.references(table.Name) {
		columns = append(columns, reference.key.ParentColumns...)
	}
	return columns
}
