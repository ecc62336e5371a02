package canal

import (
	"bytes"
	"context"
	"hash/crc32"
	"reflect"
	"slices"

	"golang.org/x/time/rate"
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
	rechecks   *rate.Limiter
	// unchecked has the tables whose recheck waits for its turn.
	unchecked map[TableName]bool
}

const (
	// maxBindings bounds the cache of table maps. A table gets a new id each time the server opens it again.
	maxBindings = 20_000
	// A server with more tables than its cache holds does that all the time, and the stream waits for each recheck.
	rechecksPerSecond, recheckBurst = 10, 10
)

func (t *tracker) beginTransaction() {
	if len(t.bindings) > maxBindings {
		clear(t.bindings)
	}
}

// pass is called with each place between transactions. Once the log has been read as far as the live server
// was, a difference between the two that no DDL has explained was made with sql_log_bin=0.
func (t *tracker) pass(at Point) error {
	if len(t.unchecked) > 0 && t.aheadUntil.File == "" {
		if err := t.recheckWaiting(); err != nil {
			return err
		}
	}
	if t.aheadUntil.File == "" || at.Compare(t.aheadUntil) < 0 {
		return nil
	}
	var drifted []TableName
	t.aheadUntil = Point{}
	t.catalog = t.catalog.edit(func(table *Table) {
		if table.Live != nil && !table.covers(table.Live) {
			drifted = append(drifted, table.Name)
		}
		table.Ahead, table.AheadColumns, table.AheadKeys, table.Live = false, nil, false, nil
	})
	if t.catalog.Presumed = false; len(drifted) == 0 {
		return nil
	}
	for _, name := range drifted {
		t.doubtEach(t.affected(name), CauseLayout, name.String()+" was altered, and the log does not say so")
	}
	return t.reload(drifted...)
}

// recheck compares a table with the live one. The server has opened it again, as it does after any ALTER.
func (t *tracker) recheck(name TableName) error {
	stored := t.catalog.Table(name)
	if delete(t.unchecked, name); stored == nil {
		return nil
	}
	if !t.rechecks.Allow() {
		t.unchecked[name] = true
		return nil
	}
	live, err := t.conn.describe(t.ctx, name)
	if err != nil || live == nil || stored.covers(live) {
		return err
	}
	next := *stored
	next.Live = live
	t.catalog = t.catalog.with(name, &next)
	return t.noteLiveRead()
}

// recheckWaiting does the rechecks whose turn has come. They can wait until the stream has caught up.
func (t *tracker) recheckWaiting() error {
	for name := range t.unchecked {
		if t.aheadUntil.File != "" || t.rechecks.Tokens() < 1 {
			break
		}
		if err := t.recheck(name); err != nil {
			return err
		}
	}
	return nil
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
	known := t.bindings[id]
	if known != nil && bytes.Equal(known.event, event) {
		return nil
	}
	name, columns, err := cutTableName(event)
	if err != nil {
		return err
	}
	b := &binding{name: name, event: bytes.Clone(event)}
	if t.tracks(name) {
		if known == nil {
			if err := t.recheck(name); err != nil {
				return err
			}
		}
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
	if table == nil || !logged.fits(table) || table.Signature != 0 && table.Signature != signature || logged.sizesAheadColumn(table) {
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

// sizesAheadColumn reports whether stepping over a column depends on a type that may be newer than the rows, as
// with MariaDB 5.3 times. Then the whole description has to count as ahead.
func (m *tableMap) sizesAheadColumn(table *Table) bool {
	return slices.ContainsFunc(table.AheadColumns, func(name string) bool {
		i := table.index(name)
		return 0 <= i && i < len(m.fields) && slices.Contains([]byte{typeOldTime, typeOldDateTime, typeOldTimestamp}, m.fields[i].kind)
	})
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
			next.AheadKeys = true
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
