package canal

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/go-mysql-org/go-mysql/replication"
)

type operation uint8

const (
	opInsert operation = iota
	opUpdate
	opDelete
	operations
)

// rowsFormat is what an event's type says about its body.
type rowsFormat struct {
	isRows                         bool
	operation                      operation
	extraData, compressed, partial bool
}

var rowsFormats = [256]rowsFormat{
	replication.WRITE_ROWS_EVENTv1:                      {isRows: true, operation: opInsert},
	replication.UPDATE_ROWS_EVENTv1:                     {isRows: true, operation: opUpdate},
	replication.DELETE_ROWS_EVENTv1:                     {isRows: true, operation: opDelete},
	replication.WRITE_ROWS_EVENTv2:                      {isRows: true, operation: opInsert, extraData: true},
	replication.UPDATE_ROWS_EVENTv2:                     {isRows: true, operation: opUpdate, extraData: true},
	replication.DELETE_ROWS_EVENTv2:                     {isRows: true, operation: opDelete, extraData: true},
	replication.PARTIAL_UPDATE_ROWS_EVENT:               {isRows: true, operation: opUpdate, extraData: true, partial: true},
	replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1:  {isRows: true, operation: opInsert, compressed: true},
	replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1: {isRows: true, operation: opUpdate, compressed: true},
	replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1: {isRows: true, operation: opDelete, compressed: true},
}

// cell is where one value lies in the event. It has no pointer, so that filling one costs no write barrier.
type cell struct {
	start, end uint32
	state      ValueState
}

// rowDecoder turns rows events into changes. It steps over every column by its length, and builds text only for
// those that a plan names.
type rowDecoder struct {
	text          textDecoder
	rows          []byte
	before, after []cell
	// sawUnknown is set when a value of the present change is Unknown.
	sawUnknown bool
}

// decode appends the changes of one event, given from past its table id.
func (d *rowDecoder) decode(into *Batch, table *binding, format rowsFormat, event []byte) error {
	c := cursor{data: event}
	// Where the SQL layer runs the foreign keys (MySQL 9.6), their rows are logged like any others.
	cascades := c.uint(2)&(replication.NO_FOREIGN_KEY_CHECKS_F|replication.USE_SQL_FOREIGN_KEY_F) == 0
	if format.extraData {
		c.bytes(c.uint(2) - 2)
	}
	count := c.packed()
	present := newImage(c.bytes((count+7)/8), count)
	presentAfter := present
	if format.operation == opUpdate {
		presentAfter = newImage(c.bytes(len(present.present)), count)
	}
	if c.short || count != len(table.fields) {
		return errMalformed
	}
	if d.rows = c.data; format.compressed {
		var err error
		if d.rows, err = inflateMariaDB(d.rows); err != nil {
			return err
		}
	}
	if cap(d.before) < count {
		d.before, d.after = make([]cell, count), make([]cell, count)
	}
	d.before, d.after = d.before[:count], d.after[:count]
	defer func() { d.rows = nil }()

	// An insert of nothing but defaults has an image of no bytes under binlog_row_image=MINIMAL.
	for at, first := 0, true; first || at < len(d.rows); first = false {
		start := at
		if format.operation != opInsert {
			at = d.walk(d.before, table.fields, present, at)
		}
		if format.partial && at >= 0 {
			at = d.skipValueOptions(table.jsonColumns, at)
		}
		if format.operation != opDelete && at >= 0 {
			at = d.walk(d.after, table.fields, presentAfter, at)
		}
		if at < 0 || at == start && at < len(d.rows) {
			return errMalformed
		}
		for i := range table.plans[format.operation] {
			if p := &table.plans[format.operation][i]; (cascades || !p.cascades) && d.applies(p) {
				if err := d.emit(into, table, p, format.operation); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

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
func (d *rowDecoder) walk(cells []cell, fields []field, image image, at int) int {
	rows, whole := d.rows, image.logged == len(fields)
	nulls := rows[at:]
	if at += (image.logged + 7) / 8; at > len(rows) {
		return -1
	}
	cells = cells[:len(fields)]
	n := uint(0)
	for i := range fields {
		if !whole && image.present[i>>3]&(1<<(i&7)) == 0 {
			cells[i] = cell{state: Unknown}
			continue
		}
		isNull := nulls[n>>3]&(1<<(n&7)) != 0
		if n++; isNull {
			cells[i] = cell{state: Null}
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
		cells[i] = cell{uint32(at), uint32(at + size), Known}
		at += size
	}
	if at > len(rows) {
		return -1
	}
	return at
}

// skipValueOptions steps over the list of JSON columns that are logged as differences.
func (d *rowDecoder) skipValueOptions(jsonColumns, at int) int {
	const partialJSON = 1
	c := cursor{data: d.rows[at:]}
	if c.packed()&partialJSON != 0 {
		c.bytes((jsonColumns + 7) / 8)
	}
	if c.short {
		return -1
	}
	return len(d.rows) - len(c.data)
}

func (d *rowDecoder) applies(p *plan) bool {
	for _, i := range p.unlessNull {
		if d.before[i].state == Null {
			return false
		}
	}
	for _, i := range p.ifChanged {
		before, after := d.before[i], d.after[i]
		if after.state != Unknown &&
			(before.state != after.state || !bytes.Equal(d.rows[before.start:before.end], d.rows[after.start:after.end])) {
			return true
		}
	}
	return p.ifChanged == nil
}

func (d *rowDecoder) emit(into *Batch, table *binding, p *plan, op operation) (err error) {
	change := Change{Watch: p.watch, Transaction: len(into.Transactions) - 1}
	d.sawUnknown = false
	if change.Before, err = d.row(into, table, p.before, op); err != nil {
		return err
	}
	if change.After, err = d.row(into, table, p.after, op); err != nil {
		return err
	}
	if p.cascades {
		change.Cascade, err = d.trace(into, table, p, op)
	} else if d.sawUnknown {
		change.Partial, err = d.trace(into, table, p, op)
	}
	into.Changes = append(into.Changes, change)
	return err
}

func (d *rowDecoder) trace(into *Batch, table *binding, p *plan, op operation) (*Trace, error) {
	if p.after == nil {
		return &Trace{Group: p.group}, nil
	}
	witness, err := d.row(into, table, p.witness, op)
	if len(witness) == 0 || witness[0].State == Unknown {
		return nil, err
	}
	return &Trace{Column: p.witness[0].column.Name, Value: witness[0], Group: p.group}, nil
}

// noValues is a row that exists, for a watch with no columns.
var noValues = Row{}

func (d *rowDecoder) row(into *Batch, table *binding, picks []pick, op operation) (Row, error) {
	if picks == nil {
		return nil, nil
	}
	if len(picks) == 0 {
		return noValues, nil
	}
	first := len(into.values)
	for i := range picks {
		p := &picks[i]
		var found cell
		switch p.from {
		case fromNull:
			found.state = Null
		case fromBefore:
			found = d.before[p.index]
		case fromAfter:
			// An update may leave out the columns that it did not change.
			if found = d.after[p.index]; found.state == Unknown && op == opUpdate {
				found = d.before[p.index]
			}
		}
		value := Value{State: found.state}
		if found.state == Known {
			start := len(into.text)
			text, ok, err := d.text.append(into.text, &table.fields[p.index], p, d.rows[found.start:found.end])
			if err != nil {
				return nil, err
			}
			if value.State = Unknown; ok {
				into.text, value = text, Value{State: Known, Text: text[start:len(text):len(text)]}
			}
		}
		into.values, d.sawUnknown = append(into.values, value), d.sawUnknown || value.State == Unknown
	}
	return into.values[first:len(into.values):len(into.values)], nil
}
