// Package canal turns the binlog of MySQL or MariaDB into committed changes that readers can already see.
//
// Whatever the log says may have changed a watched table comes out as a [Change], where the rows are known, or as
// a [Doubt], where they are not. Nothing is skipped: if the log cannot be followed at all, [Source.Follow] returns
// an error. Delivery is at least once.
package canal

import (
	"time"

	"github.com/cachecanal/cachecanal/canal/internal/wire"
)

// Watch asks for the changes to some tables.
type Watch struct {
	Tables Pattern
	// Columns are decoded, and fill each [Row] in this order. No other column is decoded.
	Columns []string
	// OnlyIfChanged, unless it is empty, leaves out the updates that change none of these, nor of Columns.
	OnlyIfChanged []string
}

// ValueState says whether a [Value] has text.
type ValueState = wire.ValueState

const (
	// Unknown means that the log does not give the value: the row image leaves it out, the column is gone,
	// or a foreign key changed the row.
	Unknown = wire.Unknown
	// Null is SQL's NULL.
	Null = wire.Null
	// Known values have their text.
	Known = wire.Known
)

// Value is one column of a row, as the text that SELECT returns on a utf8mb4 connection.
type Value struct {
	Text  []byte     `json:"text,omitempty"`
	State ValueState `json:"state"`
}

// Row holds a value for each of a watch's Columns.
type Row []Value

// Change is one changed row. Where a snapshot gave its values, it may be a row that did not change after all. Under a
// cascade that no snapshot served, it stands for all the rows that refer to one parent.
type Change struct {
	// Watch is an index into the watches that were given to Follow.
	Watch int `json:"watch"`
	// Before is nil for an insert, and After for a delete.
	Before Row `json:"before"`
	After  Row `json:"after"`
	// Cascade is set when a foreign key made the change, and its rows can be told from the unchanged ones.
	Cascade *Trace `json:"cascade,omitempty"`
	// Partial is set when a logged row has an Unknown value, and can be told from the unchanged ones.
	Partial *Trace `json:"partial,omitempty"`
	// Transaction is an index into the batch's Transactions.
	Transaction int `json:"-"`
	// Inexact says, for people, why no snapshot gave the values that a cascade or a partial row image left Unknown.
	Inexact string `json:"inexact,omitempty"`

	cascaded bool
}

// Trace tells which rows a change may have touched: those that are gone and, if Column is set, those that now
// have Value in it.
type Trace struct {
	Column string `json:"column,omitempty"`
	Value  Value  `json:"value"`
	// Group has the columns of the foreign key. Rows that were equal in all of them were touched alike.
	Group []string `json:"group,omitempty"`
}

// Transaction says where changes came from.
type Transaction struct {
	// Start is the place of its first event.
	Start Point
	// Committed is by the server's clock, to the microsecond on MySQL and to the second on MariaDB.
	Committed time.Time
}

// Cause is why rows are in doubt. The set is small and fixed.
type Cause string

// The causes of a [Doubt].
const (
	CauseFirstStart Cause = "first-start"   // there was no state to resume from
	CauseLogLost    Cause = "log-lost"      // the log was purged, reset or replaced, or is unreadable
	CauseIncident   Cause = "incident"      // the server logged a gap, or an event of an unknown kind
	CauseDDL        Cause = "ddl"           // TRUNCATE, DROP, RENAME, or an ALTER that may change values
	CauseStatement  Cause = "statement"     // a write was logged as a statement
	CauseLayout     Cause = "layout"        // rows do not fit the table's known columns
	CauseXA         Cause = "xa"            // an XA transaction committed whose rows were not kept
	CauseBarrier    Cause = "blind-barrier" // changes may have been handed on before they were visible
)

// InLog reports whether reading the same stretch of log again raises the doubt again.
func (c Cause) InLog() bool { return c != CauseFirstStart && c != CauseLogLost && c != CauseBarrier }

// AllWatches stands for every watch in a [Doubt].
const AllWatches = -1

// Doubt says that any row of a watch's tables may have changed.
type Doubt struct {
	Watch int   `json:"watch"`
	Cause Cause `json:"cause"`
	// Detail is for people. It names tables and positions, and never holds row values or SQL text.
	Detail string `json:"detail"`
}

// Batch is what was read while the batch before it was being handled. It may end inside a large transaction.
// Its slices are reused once the handler returns; State is not.
type Batch struct {
	Changes      []Change
	Doubts       []Doubt
	Transactions []Transaction
	// Altered is set if DDL has named a watched table, so that its indexes may have changed.
	Altered bool

	// State is where to resume once this batch and all before it are dealt with.
	State State
	// Through covers every change in the batch. A replica that has applied it has applied them.
	Through Progress
	// ReadAt is when the first change arrived from the server.
	ReadAt time.Time
	// VisibleAt is a time by which readers of the source could see all of the batch.
	VisibleAt time.Time
	// CompleteAsOf is a time such that every commit that was visible then is covered by State: visible on the primary,
	// if the source is a replica, and on any node, if it is in a cluster. It is read from this machine's clock, and is
	// zero until the stream has first caught up.
	CompleteAsOf time.Time
	// ReadAsOf is the same for the commits that were visible on the source itself. An idle replica knows that it is
	// current only at each heartbeat, so CompleteAsOf can be that much older with nothing wrong.
	ReadAsOf time.Time

	values []Value
	text   []byte
	notes  []note
	// heldBytes is the size of the values that came with XA transactions.
	heldBytes int
	needs     barrierNeeds
	// readTo is at or before the start of every transaction in later batches.
	readTo Point
}

// The memory that one element takes, rounded up.
const (
	changeBytes = 128
	valueBytes  = 32
)

func (b *Batch) size() int {
	return (len(b.Changes)+len(b.Doubts)+len(b.notes))*changeBytes + len(b.values)*valueBytes + len(b.text) + b.heldBytes
}

func (b *Batch) empty() bool { return len(b.Changes)+len(b.Doubts)+len(b.notes) == 0 && !b.Altered }

func (b *Batch) reset() {
	if b.size() > 2*maxBatchBytes {
		*b = Batch{}
	}
	*b = Batch{Changes: b.Changes[:0], Transactions: b.Transactions[:0], values: b.values[:0], text: b.text[:0], notes: b.notes[:0]}
}

func (b *Batch) addDoubt(doubt Doubt) {
	for _, have := range b.Doubts {
		if have.Cause == doubt.Cause && (have.Watch == doubt.Watch || have.Watch == AllWatches) {
			return
		}
	}
	b.Doubts = append(b.Doubts, doubt)
}
