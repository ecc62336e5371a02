package canal

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// maxRecordBytes bounds the record. It is about 100,000 rows of a few short columns.
const maxRecordBytes = 32 << 20

var (
	errRecordFull = fmt.Errorf("more than %d MiB of rows had changed since the last snapshot", maxRecordBytes>>20)
	errNewer      = errors.New("a cascade just before had no snapshot, and the next one is from after this change")
)

// record has the rows that have changed since the oldest snapshot. With a snapshot, it gives each row as it was at
// the place in the log that is being handled.
//
// A logged row replaces what the record had. A cascade only ever adds a version, so the order in which the server
// followed the foreign keys does not matter: the true row is always among the versions.
type record struct {
	tables map[*layout]*tableRecord
	bytes  int
	// serial is the last entry's.
	serial int
	// batch is the number of the batch that is being handled.
	batch int
	// gap concerns all tables. lastGap is the number of the last batch with a gap in any.
	gap     gap
	lastGap int
}

// gap is a batch with changes that the record lacks. Only a snapshot that sees that batch can make up for them.
type gap struct {
	batch int
	why   error
}

type tableRecord struct {
	byID map[string]*entry
	// entries is in order of batch, and includes those that have been replaced.
	entries []*entry
	gap     gap
	// ahead, unless nil, is a snapshot in which a cascade was followed that it may have seen already. The rows whose
	// entries have a serial up to unsure may therefore also be as it, or a newer one, has them.
	ahead  *snapshot
	unsure int
}

// entry is what one row may be. It has no versions if the row is gone. An omitted value is as any snapshot has it.
type entry struct {
	id                   string
	versions             []image
	batch, serial, bytes int
}

func (r *record) of(table *layout) *tableRecord {
	if r.tables[table] == nil {
		if r.tables == nil {
			r.tables = map[*layout]*tableRecord{}
		}
		r.tables[table] = &tableRecord{byID: map[string]*entry{}}
	}
	return r.tables[table]
}

func (r *record) loseAll(why error) {
	r.tables, r.bytes, r.gap, r.lastGap = nil, 0, gap{r.batch, why}, r.batch
}

func (r *record) lose(table *layout, why error) {
	t := r.of(table)
	r.drop(t, len(t.entries))
	t.gap, r.lastGap = gap{r.batch, why}, r.batch
}

// gapAfter returns why the record cannot bring a snapshot's rows of the table up to date, or nil.
func (r *record) gapAfter(s *snapshot, table *layout) error {
	for _, g := range []gap{r.of(table).gap, r.gap} {
		if s.sees < g.batch {
			return g.why
		}
	}
	if ahead := r.of(table).ahead; ahead != nil && s.opened.Before(ahead.opened) {
		return errNewer
	}
	return nil
}

// followAhead is called before a cascade into the table is followed in a snapshot that may have seen it.
func (r *record) followAhead(table *layout, s *snapshot) {
	r.of(table).ahead, r.of(table).unsure = s, r.serial
}

// isAhead reports whether the table's entries may be from after the transaction.
func (r *record) isAhead(table *layout, transaction Point) bool {
	ahead := r.of(table).ahead
	return ahead != nil && !ahead.isBlindTo(transaction)
}

// put copies the versions.
func (r *record) put(table *layout, id string, versions []image) {
	t := r.of(table)
	if max(t.gap.batch, r.gap.batch) == r.batch {
		return // Any snapshot that can be used sees this batch.
	}
	const entryBytes = 160
	r.serial++
	e := &entry{id: id, batch: r.batch, serial: r.serial, bytes: entryBytes + len(id)}
	for _, version := range distinct(versions) {
		version = slices.Clone(version)
		for i := range version {
			version[i].Text = bytes.Clone(version[i].Text)
		}
		e.versions, e.bytes = append(e.versions, version), e.bytes+sizeOf(version)
	}
	if old := t.byID[id]; old != nil {
		old.versions = nil
	}
	t.byID[id], t.entries, r.bytes = e, append(t.entries, e), r.bytes+e.bytes
	if r.bytes > maxRecordBytes {
		r.lose(table, errRecordFull)
	}
}

func sizeOf(row Row) int {
	size := valueBytes * (len(row) + 1)
	for _, value := range row {
		size += len(value.Text)
	}
	return size
}

// versions returns what a row may be, given that the batches up to seen are to be read from a snapshot. Unless
// those are all, it may also be as the snapshot has it.
func (r *record) versions(table *layout, id string, seen int) (_ []image, all bool) {
	t := r.of(table)
	if e := t.byID[id]; e != nil && e.batch > seen {
		return slices.Clone(e.versions), e.serial > t.unsure
	}
	return nil, false
}

// after returns the entries of the batches after this one.
func (t *tableRecord) after(batch int) []*entry {
	first, _ := slices.BinarySearchFunc(t.entries, batch+1, func(e *entry, batch int) int { return e.batch - batch })
	return t.entries[first:]
}

// forget drops the batches that every snapshot sees.
func (r *record) forget(seen int) {
	for table, t := range r.tables {
		r.drop(t, len(t.entries)-len(t.after(seen)))
		if len(t.entries) == 0 && t.gap.batch <= seen && (t.ahead == nil || t.ahead.sees < seen) {
			delete(r.tables, table)
		}
	}
}

func (r *record) drop(t *tableRecord, count int) {
	for _, e := range t.entries[:count] {
		if r.bytes -= e.bytes; t.byID[e.id] == e {
			delete(t.byID, e.id)
		}
	}
	clear(t.entries[:count])
	t.entries = t.entries[count:]
}
