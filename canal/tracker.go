package canal

import (
	"bytes"
	"context"
	"hash/crc32"
	"reflect"
	"slices"
)

// tracker keeps the catalog in step with the log.
//
// It never works out a table's columns from arbitrary DDL. It reads them from the live server, which may be
// further on, and marks the description Ahead. If that made it misread some rows, then a DDL that explains the
// difference is still to come in the log, and that DDL raises a doubt which covers them.
type tracker struct {
	ctx     context.Context
	conn    *conn
	watches []Watch
	catalog *Catalog
	doubt   func(Doubt)
	// wentAhead is called each time the live server has been consulted.
	wentAhead func()

	// aheadUntil is where the log ended when the live server was last consulted. It is zero once that is passed.
	aheadUntil Point
	bindings   map[uint64]*binding
	code       *storedCode
}

// maxBindings bounds the cache of table maps. A table gets a new id each time the server opens it again.
const maxBindings = 20_000

// beginTransaction is called with the place of each transaction, before its events.
func (t *tracker) beginTransaction(start Point) {
	if t.aheadUntil.File != "" && start.Compare(t.aheadUntil) >= 0 {
		t.aheadUntil = Point{}
		t.catalog = t.catalog.edit(func(table *Table) { table.Ahead = false })
		t.catalog.Presumed = false
	}
	if len(t.bindings) > maxBindings {
		clear(t.bindings)
	}
}

func (t *tracker) noteLiveRead() error {
	end, err := t.conn.logEnd(t.ctx)
	t.aheadUntil = end.Point
	t.wentAhead()
	return err
}

func (t *tracker) tracks(name TableName) bool {
	return t.catalog.Table(name) != nil || len(watchesOf(t.catalog, t.watches, name)) > 0 ||
		len(t.catalog.references(name)) > 0
}

// affected returns the watches on a table and on those that it cascades into.
func (t *tracker) affected(name TableName) []int {
	return watchesOf(t.catalog, t.watches, append(t.catalog.descendants(name), name)...)
}

func (t *tracker) doubtEach(watches []int, cause Cause, detail string) {
	for _, watch := range watches {
		t.doubt(Doubt{watch, cause, detail})
	}
}

// mapTable handles a table-map event, given from past its id and flags.
func (t *tracker) mapTable(id uint64, event []byte) error {
	if known := t.bindings[id]; known != nil && bytes.Equal(known.event, event) {
		return nil
	}
	name, columns, err := cutTableName(event)
	if err != nil {
		return err
	}
	b := &binding{name: name, event: bytes.Clone(event)}
	if t.tracks(name) {
		if err := t.bind(b, columns); err != nil {
			return err
		}
	}
	t.bindings[id] = b
	return nil
}

func (t *tracker) bind(b *binding, columns []byte) error {
	logged, err := parseTableMap(columns)
	if err != nil {
		b.watches, b.blind = t.affected(b.name), true
		return nil
	}
	table, signature := t.catalog.Table(b.name), crc32.ChecksumIEEE(columns)
	if table == nil || !logged.fits(table) || table.Signature != 0 && table.Signature != signature {
		// The table may have changed with sql_log_bin=0, and its values with it.
		if err := t.reload(b.name); err != nil {
			return err
		}
		old := table
		if table = t.catalog.Table(b.name); old == nil || table == nil || !reflect.DeepEqual(old.Columns, table.Columns) {
			t.doubtEach(t.affected(b.name), CauseLayout, b.name.String()+" is not as it was last seen")
		}
	}
	b.watches = t.affected(b.name)
	if b.blind = table == nil || !logged.fits(table); b.blind {
		return nil
	}
	if table.Signature != signature {
		signed := *table
		signed.Signature = signature
		t.catalog = t.catalog.with(b.name, &signed)
	}
	logged.sizeOldFractions(table)
	b.tableMap = *logged
	b.plan(t.catalog, t.watches, table)
	return nil
}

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
		if t.tracks(s.tables[0]) {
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
		if table := t.catalog.Table(name); table == nil || table.Ahead {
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
	next := *stored
	next.Columns, next.Signature, next.UniqueKeys = slices.Clone(stored.Columns), 0, live.UniqueKeys
	next.HidesColumns = stored.HidesColumns || s.addsIndex
	next.ForeignKeys = mergeForeignKeys(live.ForeignKeys, stored.ForeignKeys)
	for _, added := range s.added {
		if !next.addColumn(added, live) {
			t.doubtEach(t.affected(name), CauseLayout, name.String()+" gained a column while its rows were being read")
		}
	}
	t.catalog = t.catalog.with(name, &next)
	return t.refresh()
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
	t.Columns = slices.Insert(t.Columns, at, column)
	return true
}

// mergeForeignKeys keeps the stored keys that the live server has lost: the log has not reached their drop yet.
func mergeForeignKeys(live, stored []ForeignKey) []ForeignKey {
	for _, key := range stored {
		if !slices.ContainsFunc(live, func(have ForeignKey) bool { return reflect.DeepEqual(have, key) }) {
			live = append(live, key)
		}
	}
	return live
}

// reload replaces these tables' descriptions with the live ones.
func (t *tracker) reload(names ...TableName) error {
	children := map[TableName]bool{}
	for _, name := range names {
		for _, reference := range t.catalog.references(name) {
			children[reference.child.Name] = true
		}
		live, err := t.conn.describe(t.ctx, name)
		if err != nil {
			return err
		}
		t.catalog = t.catalog.with(name, live)
	}
	// A foreign key follows its parent, and its parent's columns, to their new names.
	for name := range children {
		live, err := t.conn.describe(t.ctx, name)
		if err != nil {
			return err
		}
		if stored := t.catalog.Table(name); stored != nil && live != nil {
			next := *stored
			next.ForeignKeys = mergeForeignKeys(live.ForeignKeys, slices.DeleteFunc(slices.Clone(stored.ForeignKeys),
				func(key ForeignKey) bool {
					return slices.ContainsFunc(names, func(name TableName) bool { return t.catalog.key(name) == t.catalog.key(key.Parent) })
				}))
			t.catalog = t.catalog.with(name, &next)
		}
	}
	return t.refresh()
}

// refresh loads the parents that the catalog has gained, and drops the plans that were made without them.
func (t *tracker) refresh() error {
	catalog, err := t.conn.withParents(t.ctx, t.catalog, t.watches, nil)
	if err != nil {
		return err
	}
	t.catalog = catalog
	// A statement maps all its tables before its first rows, so the entries stay. They are just never reused.
	for _, b := range t.bindings {
		b.event = nil
	}
	return t.noteLiveRead()
}
