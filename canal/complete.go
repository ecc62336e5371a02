package canal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// What completing one batch may take. Other changes wait for it, so past any of these the rest sweeps.
const (
	maxCompletedRows  = 120_000
	maxCompletedBytes = 48 << 20
	maxCompletingTime = 2 * time.Second
)

var (
	errTooMany = fmt.Errorf("it is more than %d rows or %d MiB at once", maxCompletedRows, maxCompletedBytes>>20)
	errTooSlow = fmt.Errorf("reading the old rows took more than %s", maxCompletingTime)
	errNoText  = errors.New("a value that is needed cannot be read from the log or written as text")
	errNoRow   = errors.New("the snapshot does not have the row")
)

// replaced is the Watch of a change that others have taken the place of.
const replaced = -1

// completer gives whole rows to the changes that a cascade or a partial row image left with Unknown values. It
// takes them from a snapshot and the record. What it cannot complete it leaves as it is.
type completer struct {
	*session
	record record
	// indexes are those of this scope.
	indexes map[access]usableIndex
	// spare is a connection for today's rows, or nil.
	spare     *conn
	spareUsed time.Time
	work
}

// work is the state of one batch.
type work struct {
	ctx   context.Context
	batch *Batch
	// snapshot is the last one taken, and fetched has the rows that were asked of it by their id.
	snapshot *snapshot
	fetched  map[*layout]map[string]image
	// referring has those that were asked by a foreign key, and expected the values that it is likely to be asked by.
	referring map[*link]map[string][]image
	expected  map[linkUse][]Row
	today     map[*layout]*todaysRows
	// added has the changes that were made.
	added       []Change
	rows, bytes int
	deadline    time.Time
}

func (c *completer) complete(ctx context.Context, batch *Batch) {
	c.record.batch++
	c.work = work{ctx: ctx, batch: batch, deadline: time.Now().Add(maxCompletingTime)}
	for i := 0; i < len(batch.notes); {
		n, end := &batch.notes[i], i+1
		switch {
		case n.gapIn != nil:
			c.record.lose(n.gapIn, n.gap)
		case n.gap != nil:
			c.record.loseAll(n.gap)
			c.indexes = nil
		default:
			for end < len(batch.notes) && n.goesWith(&batch.notes[end]) {
				end++
			}
			c.completeRows(i, end)
		}
		i = end
	}
	if len(batch.notes) > 0 {
		batch.Changes = append(slices.DeleteFunc(batch.Changes, func(c Change) bool { return c.Watch == replaced }), c.added...)
	}
	if byCommit := func(a, b Change) int { return a.Transaction - b.Transaction }; len(c.added) > 0 && !slices.IsSortedFunc(batch.Changes, byCommit) {
		slices.SortStableFunc(batch.Changes, byCommit)
	}
	c.work = work{}
	c.record.forget(c.snapshots.pass(batch, c.record.batch, c.record.lastGap))
	if time.Since(c.spareUsed) > renewalPeriod {
		c.close()
	}
}

// goesWith reports whether two deletes can cascade as one, which saves a query for each row.
func (n *note) goesWith(next *note) bool {
	independent := func(n *note) bool {
		return n.cascades && n.after == nil && (!n.table.hasParents() || !isPartial(n.before))
	}
	return n.table == next.table && n.transaction == next.transaction && independent(n) && independent(next)
}

// completeRows handles the notes from first to end: one row, or deletes that go together.
func (c *completer) completeRows(first, end int) {
	notes := c.batch.notes[first:end]
	befores := make([][]image, len(notes))
	var failure error
	for i := range notes {
		var err error
		befores[i], err = c.completeRow(first + i)
		failure = cmp.Or(failure, err)
	}
	if notes[0].cascades {
		c.completeCascade(notes, slices.Concat(befores...), failure)
	}
	for i := range notes {
		c.recordRow(&notes[i], befores[i])
	}
}

// completeRow completes a logged row's own changes, and returns what the row may have been before. Values that are
// not needed yet, or cannot be had, stay omitted.
func (c *completer) completeRow(at int) (befores []image, err error) {
	n := &c.batch.notes[at]
	l, changes := n.table, c.batch.Changes[n.first:n.end]
	inexact := func(change Change) bool { return !change.cascaded && change.Inexact != "" }
	switch {
	case n.before == nil:
		// An insert's defaults are as if the row had had them before.
		befores = []image{n.after}
		if has(n.after, omitted) {
			befores[0], err = c.fromToday(at)
		}
	case !has(n.before, omitted):
		befores = []image{n.before}
	case n.cascades || n.movesRow() || slices.ContainsFunc(changes, inexact):
		if befores, err = c.fromSnapshot(at); err == nil {
			break
		}
		if c.record.isAhead(l, c.startOf(n)) {
			c.record.lose(l, err)
		}
		known := n.before
		if n.after != nil {
			known, _ = c.fromToday(at) // The snapshot's failure is the one to tell.
		}
		befores = c.fromRecord(l, known)
	default:
		befores = c.fromRecord(l, n.before)
	}
	for i := range changes {
		if change := &changes[i]; inexact(*change) && !c.replace(change, n, befores) {
			change.Inexact = cmp.Or(err, errNoText).Error()
		}
	}
	return befores, err
}

func (n *note) movesRow() bool {
	if n.before == nil || n.after == nil {
		return false
	}
	was, _ := n.table.id(n.before)
	now, _ := n.table.id(overlaid(n.before, n.after))
	return was != now
}

// replace makes a whole change for each version of a logged row, if they all have the watch's values.
func (c *completer) replace(change *Change, n *note, befores []image) bool {
	watch := &n.table.watches[slices.IndexFunc(n.table.watches, func(w layoutWatch) bool { return w.index == change.Watch })]
	lacksValue := func(row image) bool {
		return slices.ContainsFunc(watch.slots, func(slot int) bool {
			return slot >= 0 && (row[slot].State == omitted || row[slot].State == Unknown)
		})
	}
	if slices.ContainsFunc(befores, lacksValue) {
		return false
	}
	for _, before := range befores {
		whole := Change{Watch: change.Watch, Transaction: change.Transaction, Partial: change.Partial}
		if n.before != nil {
			whole.Before = c.project(n.table, watch, before)
		}
		if n.after != nil {
			whole.After = c.project(n.table, watch, overlaid(before, n.after))
		}
		c.added = append(c.added, whole)
	}
	change.Watch = replaced
	return true
}

// project returns an image as the watch's row.
func (c *completer) project(l *layout, watch *layoutWatch, row image) Row {
	values := valuesAt(row, watch.slots)
	for i, slot := range watch.slots {
		if slot >= 0 && l.columns[slot].Kind == KindTimestamp {
			values[i] = changeZone(values[i], time.UTC, c.conn.zone)
		}
	}
	return values
}

// fromRecord adds what the record has of a row.
func (c *completer) fromRecord(l *layout, known image) []image {
	id, _ := l.id(known)
	versions, all := c.record.versions(l, id, 0)
	if !all || len(versions) == 0 {
		versions = append(versions, known)
	}
	return overlaidEach(versions, known)
}

func overlaidEach(versions []image, known image) []image {
	for i := range versions {
		versions[i] = overlaid(versions[i], known)
	}
	return distinct(versions)
}

// fromSnapshot returns what a row with a partial image may have been.
func (c *completer) fromSnapshot(at int) ([]image, error) {
	n := &c.batch.notes[at]
	l := n.table
	id, ok := l.id(n.before)
	if !ok || l.identity == nil {
		return nil, errNoText
	}
	if err := c.takeSnapshot(n); err != nil {
		return nil, err
	}
	if err := c.record.gapAfter(c.snapshot, l); err != nil {
		return nil, err
	}
	versions, all := c.record.versions(l, id, c.snapshot.sees)
	if !all {
		versions = append(versions, n.before)
	}
	if _, asked := c.fetched[l][id]; !asked && slices.ContainsFunc(versions, isPartial) {
		// A statement's rows come one after the other.
		var coming []image
		for _, next := range c.batch.notes[at:min(at+tuplesPerQuery, len(c.batch.notes))] {
			if next.table == l && has(next.before, omitted) {
				coming = append(coming, next.before)
			}
		}
		if err := c.fetch(l, coming); err != nil {
			return nil, err
		}
	}
	versions = c.filled(l, id, versions)
	if len(versions) == 0 {
		return nil, errNoRow
	}
	return overlaidEach(versions, n.before), nil
}

func (c *completer) startOf(n *note) Point { return c.batch.Transactions[n.transaction].Start }

func (c *completer) takeSnapshot(n *note) error {
	s, err := c.snapshots.take(c.startOf(n))
	if errors.Is(err, errBehind) && c.record.gap.batch == c.record.batch {
		return c.record.gap.why
	} else if err == nil {
		c.switchTo(s, n)
	}
	return err
}

// switchTo makes a snapshot the one that is read, from this note on.
func (c *completer) switchTo(s *snapshot, n *note) {
	if s == c.snapshot {
		return
	}
	c.snapshot, c.fetched = s, map[*layout]map[string]image{}
	c.referring, c.expected = map[*link]map[string][]image{}, map[linkUse][]Row{}
	for _, later := range c.batch.notes {
		if later.cascades && later.transaction >= n.transaction {
			c.expect(later.table, later.before, later.after)
		}
	}
}

// fetch asks the snapshot for the rows with these images' identities.
func (c *completer) fetch(l *layout, rows []image) error {
	if c.fetched[l] == nil {
		c.fetched[l] = map[string]image{}
	}
	var tuples []Row
	asked := map[string]image{}
	for _, row := range rows {
		id, ok := l.id(row)
		_, fetched := c.fetched[l][id]
		if _, repeated := asked[id]; ok && !fetched && !repeated {
			asked[id], tuples = nil, append(tuples, valuesAt(row, l.identity))
		}
	}
	found, err := c.readOld(l, l.identity, tuples)
	if err != nil {
		return err
	}
	maps.Copy(c.fetched[l], asked)
	for _, row := range found {
		id, _ := l.id(row)
		c.fetched[l][id] = row
	}
	return nil
}

// filled returns a row's versions with the omitted values from the snapshot. If the snapshot has no such row, a version
// that needs it was never true.
func (c *completer) filled(l *layout, id string, versions []image) (whole []image) {
	for _, version := range versions {
		if !has(version, omitted) {
			whole = append(whole, version)
		} else if old := c.fetched[l][id]; old != nil {
			whole = append(whole, overlaid(old, version))
		}
	}
	return whole
}

// recordRow brings the record past a logged row.
func (c *completer) recordRow(n *note, befores []image) {
	l := n.table
	if l.table.Versioned {
		return // It is never read.
	}
	was, ok := l.id(befores[0])
	if !ok {
		c.record.lose(l, errNoText)
		return
	}
	isNew := n.before == nil || n.movesRow() || l.identity == nil
	// With no identity, a row cannot be told from its twin, and stays.
	if n.before != nil && l.identity != nil && (n.after == nil || isNew) {
		c.record.put(l, was, nil)
	}
	if n.after == nil {
		return
	}
	afters := make([]image, len(befores))
	for i, before := range befores {
		// No snapshot that is older has a new row's values.
		if afters[i] = overlaid(before, n.after); isNew {
			afters[i] = overlaid(l.blank(Unknown), afters[i])
		}
	}
	if id, ok := l.id(afters[0]); ok {
		c.record.put(l, id, afters)
	} else {
		c.record.lose(l, errNoText)
	}
}
