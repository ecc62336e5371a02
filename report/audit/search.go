package audit

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// maxRowsPerKey is how many rows with a key's values are compared with it.
const maxRowsPerKey = 10

// search finds the rows of many keys in few queries, and tells whose each row is.
type search struct {
	canal.Lookup
	source   *canal.Source
	template *rules.Template
	tuples   []canal.Row
	found    func(tuple int, row canal.Row)
	answered func()
}

func newSearch(source *canal.Source, template *rules.Template, table *canal.Table) *search {
	s := &search{source: source, template: template, Lookup: canal.Lookup{Table: table, By: template.TracedColumns()}}
	for _, p := range template.Placeholders {
		if p.ChangesCase() {
			s.AnyCase = append(s.AnyCase, p.Column)
		}
	}
	return s
}

func (s *search) run(ctx context.Context, found func(tuple int, row canal.Row)) error {
	all := make([]int, len(s.tuples))
	for i := range all {
		all[i] = i
	}
	s.found = found
	return s.find(ctx, all)
}

// find pairs rows with tuples by their text. The server also takes "Ann" for "ann " and 1.5 for 1.50, so a tuple
// has no row only once a query without the others' rows says so.
func (s *search) find(ctx context.Context, indexes []int) error {
	if len(indexes) == 0 {
		return nil
	}
	lookup, limit := s.Lookup, len(indexes)+maxRowsPerKey
	for _, i := range indexes {
		lookup.Tuples = append(lookup.Tuples, s.tuples[i])
	}
	rows, err := s.source.Fetch(ctx, lookup, limit)
	if s.answered(); err != nil || len(rows) == 0 {
		return err
	}
	if len(indexes) == 1 {
		for _, row := range rows {
			s.found(indexes[0], row)
		}
		return nil
	}
	if len(rows) < limit {
		rest := s.pair(indexes, rows)
		if !slices.ContainsFunc(s.By, func(name string) bool { return s.Table.Column(name).Kind() != canal.KindInteger }) {
			return nil
		}
		if len(rest) < len(indexes) {
			return s.find(ctx, rest)
		}
	}
	if err := s.find(ctx, indexes[:len(indexes)/2]); err != nil {
		return err
	}
	return s.find(ctx, indexes[len(indexes)/2:])
}

// pair returns the tuples that no row has the text of.
func (s *search) pair(indexes []int, rows []canal.Row) (rest []int) {
	byValues := make(map[string][]canal.Row, len(rows))
	for _, row := range rows {
		id := s.fingerprint(row)
		byValues[id] = append(byValues[id], row)
	}
	for _, i := range indexes {
		own := byValues[s.fingerprint(s.tuples[i])]
		for _, row := range own {
			s.found(i, row)
		}
		if len(own) == 0 {
			rest = append(rest, i)
		}
	}
	return rest
}

func (s *search) fingerprint(row canal.Row) string {
	id := make([]byte, 0, 64)
	for i, name := range s.By {
		text := row[i].Text
		if s.template.Placeholders[i].ChangesCase() || s.Table.Column(name).IgnoresCase() {
			text = bytes.ToLower(text)
		}
		id = append(binary.AppendUvarint(append(id, byte(row[i].State)), uint64(len(text))), text...)
	}
	return string(id)
}
