package canal

import (
	"bytes"

	"github.com/cachecanal/cachecanal/canal/internal/wire"
)

// rowDecoder turns rows events into changes. It steps over every column by its length, and builds text only for
// those that a plan names.
type rowDecoder struct {
	text wire.TextDecoder
	rows wire.Rows
	// sawUnknown is set when a value of the present change is Unknown.
	sawUnknown bool
	// sawOmitted is set when that is because the row image leaves it out.
	sawOmitted bool
	noter
}

// decode appends the changes of one event.
func (d *rowDecoder) decode(into *Batch, table *binding, event *wire.RowsEvent) error {
	rows, op := &d.rows, event.Operation()
	defer rows.Close()
	rows.Open(&table.TableMap, event)
	for rows.Next() {
		first := len(into.Changes)
		for i := range table.plans[op] {
			if p := &table.plans[op][i]; (rows.Cascades || !p.cascades) && d.applies(p) {
				if err := d.emit(into, table, p, op); err != nil {
					return err
				}
			}
		}
		if d.scope.partial || d.scope.cascades {
			if err := d.note(into, table, op, first); err != nil {
				return err
			}
		}
	}
	return rows.Err()
}

func (d *rowDecoder) applies(p *plan) bool {
	for _, i := range p.unlessNull {
		if d.rows.Before[i].State == Null {
			return false
		}
	}
	for _, i := range p.ifChanged {
		before, after := d.rows.Before[i], d.rows.After[i]
		if after.State != Unknown &&
			(before.State != after.State || !bytes.Equal(d.rows.Bytes(before), d.rows.Bytes(after))) {
			return true
		}
	}
	return p.ifChanged == nil
}

func (d *rowDecoder) emit(into *Batch, table *binding, p *plan, op wire.Operation) (err error) {
	change := Change{Watch: p.watch, Transaction: len(into.Transactions) - 1, cascaded: p.cascades}
	d.sawUnknown, d.sawOmitted = false, false
	if change.Before, err = d.row(into, table, p.before, op); err != nil {
		return err
	}
	if change.After, err = d.row(into, table, p.after, op); err != nil {
		return err
	}
	if d.sawOmitted {
		d.expectPartial(into)
	}
	if d.sawOmitted || p.cascades && d.sawUnknown {
		change.Inexact = errBehind.Error()
	}
	if p.cascades {
		change.Cascade, err = d.trace(into, table, p, op)
	} else if d.sawUnknown {
		change.Partial, err = d.trace(into, table, p, op)
	}
	into.Changes = append(into.Changes, change)
	return err
}

func (d *rowDecoder) trace(into *Batch, table *binding, p *plan, op wire.Operation) (*Trace, error) {
	if p.after == nil {
		return &Trace{Group: p.group}, nil
	}
	probe, err := d.row(into, table, p.probe, op)
	if len(probe) == 0 || probe[0].State == Unknown {
		return nil, err
	}
	return &Trace{Column: p.probe[0].Column.Name, Value: probe[0], Group: p.group}, nil
}

// noValues is a row that exists, for a watch with no columns.
var noValues = Row{}

func (d *rowDecoder) row(into *Batch, table *binding, picks []pick, op wire.Operation) (Row, error) {
	if picks == nil {
		return nil, nil
	}
	if len(picks) == 0 {
		return noValues, nil
	}
	first := len(into.values)
	for i := range picks {
		p := &picks[i]
		var found wire.Cell
		switch p.from {
		case fromNull:
			found.State = Null
		case fromBefore:
			found = d.rows.Before[p.index]
		case fromAfter:
			// An update may leave out the columns that it did not change.
			found = d.rows.After[p.index]
			if found.State == Unknown && op == wire.Update {
				found = d.rows.Before[p.index]
			}
		}
		value := Value{State: found.State}
		if found.State == Known {
			var err error
			if value, err = into.value(&d.text, &table.Fields[p.index], &p.Declared, d.rows.Bytes(found)); err != nil {
				return nil, err
			}
		} else if found.State == Unknown && p.from != fromNowhere && p.Kind != KindOther {
			d.sawOmitted = true
		}
		into.values, d.sawUnknown = append(into.values, value), d.sawUnknown || value.State == Unknown
	}
	return into.values[first:len(into.values):len(into.values)], nil
}

// value decodes a logged value into the batch's text.
func (b *Batch) value(decoder *wire.TextDecoder, field *wire.Field, as *wire.Declared, logged []byte) (Value, error) {
	start := len(b.text)
	text, ok, err := decoder.Append(b.text, field, as, logged)
	if !ok || err != nil {
		return Value{}, err
	}
	b.text = text
	return Value{State: Known, Text: text[start:len(text):len(text)]}, nil
}
