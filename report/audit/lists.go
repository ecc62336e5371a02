package audit

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/report/internal/decode"
)

var ordersRows = regexp.MustCompile(`(?i)\bORDER\s+BY\b`)

// record is something cached that stands for one row of a query's result.
type record []pair

// compareResult compares a value, an object or a collection with a query's result.
func (q *question) compareResult(r result) answer {
	if q.miss {
		return missAnswer(len(r.rows) > 0)
	}
	if r.cut {
		return answer{reason: reasonTooLarge}
	}
	s := shaper{newNamer(r.columns, q.Verify), r.columns}
	if one, ok := s.one(q.content); ok {
		switch {
		case len(r.rows) > 1:
			return answer{reason: reasonShape}
		case len(r.rows) == 1:
			return q.compareRecord(r, one, r.rows[0])
		case q.single && q.value.Text == "null":
			return missAnswer(false)
		case q.compareRecord(r, one, s.zeros()).reason != "":
			return answer{reason: reasonShape}
		}
		return goneAnswer()
	}
	records, ok := s.many(q.content)
	if !ok {
		return answer{reason: reasonShape}
	}
	return q.compareList(r, records, (q.single || q.entry.Type == "list") && ordersRows.MatchString(q.sql))
}

// shaper reads cached content as rows with a result's columns.
type shaper struct {
	names   namer
	columns []canal.Column
}

// zeros is a row that shows only whether numbers can be read.
func (s shaper) zeros() canal.Row {
	row := slices.Repeat(canal.Row{{State: canal.Null}}, len(s.columns))
	for i := range s.columns {
		if kind := s.columns[i].Kind(); kind == canal.KindInteger || kind == canal.KindDecimal {
			row[i] = canal.Value{State: canal.Known, Text: []byte("0")}
		}
	}
	return row
}

func (s shaper) named(fields []decode.Field) (r record) {
	for _, f := range fields {
		if i := s.names.column(f.Name); i >= 0 {
			r = append(r, pair{f, i})
		}
	}
	return r
}

func (s shaper) placed(values ...decode.Value) (r record) {
	for i, v := range values[:min(len(values), len(s.columns))] {
		r = append(r, pair{decode.Field{Name: s.columns[i].Name, Value: v}, i})
	}
	return r
}

func (s shaper) element(v decode.Value) (record, bool) {
	fields, isObject := v.Fields()
	if r := s.named(fields); len(r) > 0 {
		return r, true
	}
	if items, ok := v.Items(); ok && len(items) == len(s.columns) && len(items) > 1 {
		return s.placed(items...), true
	}
	return s.placed(v), len(s.columns) == 1 && (!isObject || s.columns[0].Type == "json" || s.columns[0].Kind() == canal.KindText)
}

// one reads content that stands for a single row.
func (s shaper) one(c content) (record, bool) {
	if !c.single {
		fields, _ := c.object()
		r := s.named(fields)
		return r, len(r) > 0
	}
	if _, isArray := c.value.Items(); isArray && (len(s.columns) > 1 || s.columns[0].Type != "json") {
		return nil, false
	}
	return s.element(c.value)
}

func (s shaper) many(c content) (records []record, ok bool) {
	var elements []decode.Value
	switch {
	case c.single:
		if elements, ok = c.value.Items(); !ok {
			return nil, false
		}
	case c.entry.Type == "hash", c.entry.Type == "zset" && len(s.columns) == 2:
		for two := range slices.Chunk(c.entry.Elements, 2) {
			records = append(records, s.placed(decode.Raw(two[0]), decode.Raw(two[1])))
		}
		return records, len(s.columns) == 2
	case len(c.entry.Elements) == 0:
		return nil, false
	default:
		for i, text := range c.entry.Elements {
			if c.entry.Type != "zset" || i%2 == 0 {
				elements = append(elements, decode.Raw(text))
			}
		}
	}
	for _, element := range elements {
		r, ok := s.element(element)
		if !ok {
			return nil, false
		}
		records = append(records, r)
	}
	return records, len(records) <= maxElements
}

func (q *question) compareRecord(r result, cached record, row canal.Row) answer {
	found := answer{compared: true}
	for _, p := range cached {
		found.add(q.comparer, p.Field, &r.columns[p.column], row[p.column])
	}
	return found
}

func (q *question) compareList(r result, records []record, ordered bool) answer {
	differs := func(cached, stored string) answer {
		d := newDifference(wholeValue, cached, stored)
		d.mark = newDifference(q.entry.Text, strings.Join(slices.Sorted(slices.Values(q.entry.Elements)), "\x00"), "").mark
		return answer{compared: true, wrong: []Difference{d}}
	}
	if len(records) != len(r.rows) {
		return differs(fmt.Sprintf("length %d", len(records)), fmt.Sprintf("length %d", len(r.rows)))
	}
	rows := r.rows
	if !ordered && len(rows) > 0 {
		// Sorted alike, nearly every record finds its row first in line.
		by := slices.MinFunc(records[0], func(a, b pair) int { return a.column - b.column }).column
		textOf := func(r record) string {
			return r[max(slices.IndexFunc(r, func(p pair) bool { return p.column == by }), 0)].Text
		}
		slices.SortStableFunc(records, func(a, b record) int { return cmp.Compare(textOf(a), textOf(b)) })
		slices.SortStableFunc(rows, func(a, b canal.Row) int { return slices.Compare(a[by].Text, b[by].Text) })
	}
	for n, cached := range records {
		var first answer
		i := 0
		for ; i < len(rows) && (i == 0 || !ordered); i++ {
			found := q.compareRecord(r, cached, rows[i])
			if i == 0 {
				first = found
			}
			if len(found.wrong) == 0 {
				first = found
				break
			}
		}
		if len(first.wrong) > 0 {
			d := first.wrong[0]
			return differs(fmt.Sprintf("element %d has %s %s", n+1, d.Field, d.Cached), d.Field+" "+d.Database)
		} else if first.reason != "" {
			return answer{reason: first.reason}
		}
		rows[i] = rows[0]
		rows = rows[1:]
	}
	return answer{compared: true}
}
