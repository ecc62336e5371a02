package wire

import (
	"encoding/binary"
	"math/bits"

	"github.com/go-mysql-org/go-mysql/replication"
)

// Operation is what a rows event does to its rows.
type Operation uint8

// The operations, and their number.
const (
	Insert Operation = iota
	Update
	Delete
	Operations
)

// rowsFormat is what an event's type says about its body.
type rowsFormat struct {
	isRows                         bool
	operation                      Operation
	extraData, compressed, partial bool
}

var rowsFormats = [256]rowsFormat{
	replication.WRITE_ROWS_EVENTv1:                      {isRows: true, operation: Insert},
	replication.UPDATE_ROWS_EVENTv1:                     {isRows: true, operation: Update},
	replication.DELETE_ROWS_EVENTv1:                     {isRows: true, operation: Delete},
	replication.WRITE_ROWS_EVENTv2:                      {isRows: true, operation: Insert, extraData: true},
	replication.UPDATE_ROWS_EVENTv2:                     {isRows: true, operation: Update, extraData: true},
	replication.DELETE_ROWS_EVENTv2:                     {isRows: true, operation: Delete, extraData: true},
	replication.PARTIAL_UPDATE_ROWS_EVENT:               {isRows: true, operation: Update, extraData: true, partial: true},
	replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1:  {isRows: true, operation: Insert, compressed: true},
	replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1: {isRows: true, operation: Update, compressed: true},
	replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1: {isRows: true, operation: Delete, compressed: true},
}

// RowsEvent is the body of an event that has rows.
type RowsEvent struct {
	// TableID is the one that an earlier table map gave.
	TableID uint64

	format *rowsFormat
	// data starts past the table's id.
	data []byte
}

const tableIDSize = 6

// HasRows reports whether events of this type have rows.
func HasRows(kind replication.EventType) bool { return rowsFormats[kind].isRows }

// ParseRows takes an event that [HasRows].
func ParseRows(kind replication.EventType, body []byte) (RowsEvent, error) {
	if len(body) < tableIDSize {
		return RowsEvent{}, ErrMalformed
	}
	return RowsEvent{littleEndian(body[:tableIDSize]), &rowsFormats[kind], body[tableIDSize:]}, nil
}

// Operation returns what the event does.
func (e *RowsEvent) Operation() Operation { return e.format.operation }

// ValueState says whether a row gives a column's value.
type ValueState uint8

// The states of a value.
const (
	Unknown ValueState = iota
	Null
	Known
)

// Cell is where one value lies in the event. It has no pointer, so that filling one costs no write barrier.
type Cell struct {
	start, end uint32
	State      ValueState
}

// Rows steps through the rows of one event after another. It finds each value by its length, and decodes none.
type Rows struct {
	// Before and After have a cell for each column, where the operation has such an image.
	Before, After []Cell
	// Cascades is set if foreign keys may have changed other rows, which are not logged.
	Cascades bool

	table                   *TableMap
	format                  *rowsFormat
	beforeImage, afterImage image
	data                    []byte
	// at is where the next row starts, or -1 once the event has turned out to be malformed.
	at       int
	started  bool
	shrinker shrinker
}

// Open starts on an event of this table.
func (r *Rows) Open(table *TableMap, event *RowsEvent) {
	if !r.readHeader(table, event) {
		return
	}
	if r.format.compressed {
		var err error
		if r.data, err = r.inflateRows(); err != nil {
			r.at = -1
		}
	}
	count := len(table.Fields)
	if cap(r.Before) < count {
		r.Before, r.After = make([]Cell, count), make([]Cell, count)
	}
	r.Before, r.After = r.Before[:count], r.After[:count]
}

// readHeader leaves the rows in data, and reports whether they can be those of the table.
func (r *Rows) readHeader(table *TableMap, event *RowsEvent) bool {
	c := cursor{data: event.data}
	// Where the SQL layer runs the foreign keys (MySQL 9.6), their rows are logged like any others.
	r.Cascades = c.uint(2)&(replication.NO_FOREIGN_KEY_CHECKS_F|replication.USE_SQL_FOREIGN_KEY_F) == 0
	if event.format.extraData {
		c.bytes(c.uint(2) - 2)
	}
	count := c.packed()
	r.beforeImage = newImage(c.bytes((count+7)/8), count)
	r.afterImage = r.beforeImage
	if event.format.operation == Update {
		r.afterImage = newImage(c.bytes(len(r.beforeImage.present)), count)
	}
	r.table, r.format, r.data, r.at, r.started = table, event.format, c.data, 0, false
	if c.short || count != len(table.Fields) {
		r.at = -1
	}
	return r.at == 0
}

// Next fills Before and After with the next row, and reports whether there was one.
func (r *Rows) Next() bool {
	// An insert of nothing but defaults has an image of no bytes under binlog_row_image=MINIMAL.
	if r.at < 0 || r.started && r.at == len(r.data) {
		return false
	}
	at := r.at
	if r.format.operation != Insert {
		at = r.walk(r.Before, r.table.Fields, r.beforeImage, at)
	}
	if r.format.partial && at >= 0 {
		at = r.skipValueOptions(r.table.jsonColumns, at)
	}
	if r.format.operation != Delete && at >= 0 {
		at = r.walk(r.After, r.table.Fields, r.afterImage, at)
	}
	if at == r.at && at < len(r.data) {
		at = -1
	}
	r.at, r.started = at, true
	return at >= 0
}

// Err returns [ErrMalformed] if the rows did not fit the table.
func (r *Rows) Err() error {
	if r.at < 0 {
		return ErrMalformed
	}
	return nil
}

// Close lets go of the event, which may be large.
func (r *Rows) Close() { r.data, r.beforeImage, r.afterImage = nil, image{}, image{} }

// Bytes returns a cell's value as it is logged.
func (r *Rows) Bytes(c Cell) []byte { return r.data[c.start:c.end] }

// image says which columns an event's rows have.
type image struct {
	present []byte
	// logged counts them.
	logged int
}

func newImage(present []byte, columns int) image {
	logged := 0
	for i, b := range present {
		if spare := 8*(i+1) - columns; spare > 0 {
			b &= 0xff >> spare
		}
		logged += bits.OnesCount8(b)
	}
	return image{present, logged}
}

// walk finds the cells of the image that starts at at, and returns its end, or -1 if it overruns the event.
func (r *Rows) walk(cells []Cell, fields []Field, image image, at int) int {
	rows, whole := r.data, image.logged == len(fields)
	nulls := rows[at:]
	at += (image.logged + 7) / 8
	if at > len(rows) {
		return -1
	}
	cells = cells[:len(fields)]
	n := uint(0)
	for i := range fields {
		if !whole && image.present[i>>3]&(1<<(i&7)) == 0 {
			cells[i] = Cell{State: Unknown}
			continue
		}
		isNull := nulls[n>>3]&(1<<(n&7)) != 0
		n++
		if isNull {
			cells[i] = Cell{State: Null}
			continue
		}
		size := fields[i].size
		if prefix := fields[i].prefix; prefix != 0 {
			switch {
			case at+prefix > len(rows):
				return -1
			case prefix == 1:
				size = int(rows[at])
			case prefix == 2:
				size = int(binary.LittleEndian.Uint16(rows[at:]))
			default:
				size = int(littleEndian(rows[at : at+prefix]))
			}
			at += prefix
		}
		cells[i] = Cell{uint32(at), uint32(at + size), Known}
		at += size
	}
	if at > len(rows) {
		return -1
	}
	return at
}

// partialJSON is the value option that says a list follows.
const partialJSON = 1

// skipValueOptions steps over the list of JSON columns that are logged as differences.
func (r *Rows) skipValueOptions(jsonColumns, at int) int {
	c := cursor{data: r.data[at:]}
	if c.packed()&partialJSON != 0 {
		c.bytes((jsonColumns + 7) / 8)
	}
	if c.short {
		return -1
	}
	return len(r.data) - len(c.data)
}
