package keyrows

import (
	"context"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// Rows gives found these columns of the rows that one table has for the keys whose indexes are in which. A table or
// column that is gone is an error, and TIMESTAMP values are in UTC.
func (f *Finder) Rows(ctx context.Context, table int, columns []string, keys []Key, which []int, found func(key int, row canal.Row)) error {
	traced := len(f.template.TracedColumns())
	s := f.newSearch(table, keys, which, func(r reading, row canal.Row) { found(r.key, row[traced:]) })
	s.lookup.Select = columns
	return s.byComparison(ctx, f.source.Fetch, s.readings)
}

// HaveRows reports for each key whether the server finds a row by its values. A table that is gone has none, nor
// has a query that cannot be planned.
func (f *Finder) HaveRows(ctx context.Context, keys []Key) ([]bool, error) {
	if f.planned {
		return f.haveParameters(ctx, keys)
	}
	have := make([]bool, len(keys))
	err := f.EachTable(ctx, keys, func(key int) bool { return have[key] }, func(table int, which []int) error {
		s := f.newSearch(table, keys, which, func(r reading, _ canal.Row) { have[r.key] = true })
		s.lookup.Select, s.lookup.Distinct = s.lookup.By, true
		return s.inBatches(ctx, func(batch []reading) error { return s.byComparison(ctx, f.source.FindFirst, batch) })
	})
	return have, err
}

// State is what a selective sweep learns of a key.
type State uint8

// The states.
const (
	NoRow State = iota
	// SomeRows means that the key can be read in several ways, and only some have a row.
	SomeRows
	AllRows
	// SuspectRow is a row with a value that the sweep suspects.
	SuspectRow
)

// States looks the keys up for a selective sweep. A row counts only if it is spelled as the key is: the key may
// otherwise be the copy of another that is gone.
func (f *Finder) States(ctx context.Context, keys []Key, sweep *rules.Sweep) ([]State, error) {
	states, hasRow := make([]State, len(keys)), make([][]bool, len(keys))
	for i, key := range keys {
		hasRow[i] = make([]bool, len(key))
	}
	settled := func(key int) bool {
		return states[key] == SuspectRow || states[key] == AllRows && len(sweep.Suspects) == 0
	}
	err := f.EachTable(ctx, keys, settled, func(table int, which []int) error {
		suspected := sweep.SuspectedColumns(f.tables[table])
		s := f.newSearch(table, keys, which, func(r reading, row canal.Row) {
			hasRow[r.key][r.match] = true
			state := AllRows
			if sweep.SuspectsRow(suspected, row[len(r.values):]) {
				state = SuspectRow
			} else if slices.Contains(hasRow[r.key], false) {
				state = SomeRows
			}
			states[r.key] = max(states[r.key], state)
		})
		s.fingerprint = f.template.Spelling
		s.lookup.Select, s.lookup.Distinct = slices.Concat(s.lookup.By, suspected), true
		return s.inBatches(ctx, func(batch []reading) error { return s.byText(ctx, batch) })
	})
	return states, err
}

// inBatches gives find the readings a batch at a time. A table with no index is read once for all of them instead.
func (s *search) inBatches(ctx context.Context, find func([]reading) error) error {
	if s.unindexed[s.lookup.Table] {
		return s.byText(ctx, s.readings)
	}
	for batch := range slices.Chunk(s.readings, BatchSize) {
		if err := find(batch); err != nil {
			return err
		}
	}
	return nil
}
