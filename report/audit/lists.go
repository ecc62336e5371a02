package audit

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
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
		case q.single && q.value.text == "null":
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
	return q.compareList(r, records, (q.single || q.kind == "list") && ordersRows.MatchString(q.sql))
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

func (s shaper) named(fields []field) (r record) {
	for _, f := range fields {
		if i := s.names.column(f.name); i >= 0 {
			r = append(r, pair{f, i})
		}
	}
	return r
}

func (s shaper) placed(values ...value) (r record) {
	for i, v := range values[:min(len(values), len(s.columns))] {
		r = append(r, pair{field{s.columns[i].Name, v}, i})
	}
	return r
}

func (s shaper) element(v value) (record, bool) {
	fields, isObject := v.fields()
	if r := s.named(fields); len(r) > 0 {
		return r, true
	}
	if items, ok := v.items(); ok && len(items) == len(s.columns) && len(items) > 1 {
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
	if _, isArray := c.items(); isArray && (len(s.columns) > 1 || s.columns[0].Type != "json") {
		return nil, false
	}
	return s.element(c.value)
}

func (s shaper) many(c content) (records []record, ok bool) {
	var elements []value
	switch {
	case c.single:
		if elements, ok = c.items(); !ok {
			return nil, false
		}
	case c.kind == "hash", c.kind == "zset" && len(s.columns) == 2:
		for two := range slices.Chunk(c.elements, 2) {
			records = append(records, s.placed(value{formBare, two[0]}, value{formBare, two[1]}))
		}
		return records, len(s.columns) == 2
	case len(c.elements) == 0:
		return nil, false
	default:
		for i, text := range c.elements {
			if c.kind != "zset" || i%2 == 0 {
				elements = append(elements, value{formBare, text})
			}
		}
	}
	for _, element := range elements {
		r, ok := s.element(element)
		if records = append(records, r); !ok {
			return nil, false
		}
	}
	return records, len(records) <= maxElements
}

func (q *question) compareRecord(r result, cached record, row canal.Row) answer {
	found := answer{compared: true}
	for _, p := range cached {
		found.add(q.comparer, p.field, &r.columns[p.column], row[p.column])
	}
	return found
}

func (q *question) compareList(r result, records []record, ordered bool) answer {
	differs := func(cached, stored string) answer {
		d := newDifference(WholeValue, cached, stored)
		d.mark = newDifference(q.entry.text, strings.Join(slices.Sorted(slices.Values(q.elements)), "\x00"), "").mark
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
			return r[max(slices.IndexFunc(r, func(p pair) bool { return p.column == by }), 0)].text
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
