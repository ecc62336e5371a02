// Package keyrows finds the rows that cache keys stand for. Sweeps and the report both use it.
package keyrows

import (
	"context"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

const (
	// BatchSize is how many keys one query asks about.
	BatchSize = 500
	// With more than fewTables, it pays to learn which table has which rows.
	fewTables = 8
	// sampledRows bounds the rows that are remembered for that, over all the tables.
	sampledRows = 50_000
)

// Key is the ways in which one key fits a template.
type Key = []rules.Match

// Finder looks up one template's keys. It is for one goroutine at a time.
type Finder struct {
	// OnAnswer, if set, is called after each query.
	OnAnswer func()

	source   *canal.Source
	template *rules.Template
	tables   []*canal.Table
	// order lists the tables, with those first that have lately had a row.
	order []int
	// sampled has the table of some rows, by their spelling. It decides only which table is asked first.
	sampled map[string]int
	used    bool
	// unindexed is nil until [Finder.ReadsWholeTables] has filled it.
	unindexed map[*canal.Table]bool
}

// New returns a finder for the template's rows in these tables.
func New(source *canal.Source, template *rules.Template, tables []*canal.Table) *Finder {
	return &Finder{source: source, template: template, tables: tables, order: upTo(len(tables))}
}

func upTo(count int) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func (f *Finder) answered() {
	if f.OnAnswer != nil {
		f.OnAnswer()
	}
}

// EachTable calls ask with one table after another, and with the keys that are not settled yet. Both are indexes.
// A key that is never settled meets every table once. The likeliest tables come first, so that under a glob of
// thousands, those that hold none of the keys are seldom asked.
func (f *Finder) EachTable(ctx context.Context, keys []Key, settled func(key int) bool, ask func(table int, keys []int) error) error {
	open := slices.DeleteFunc(upTo(len(keys)), settled)
	if len(open) == 0 {
		return nil
	}
	likely, err := f.likelyKeys(ctx, keys, open)
	if err != nil {
		return err
	}
	for table, some := range likely {
		if err := ask(table, some); err != nil {
			return err
		}
	}
	open = slices.DeleteFunc(open, settled)
	for place := 0; place < len(f.order) && len(open) > 0; place++ {
		table := f.order[place]
		unasked := slices.DeleteFunc(slices.Clone(open), func(key int) bool {
			_, asked := slices.BinarySearch(likely[table], key)
			return asked
		})
		if len(unasked) == 0 {
			continue
		}
		if err := ask(table, unasked); err != nil {
			return err
		}
		before := len(open)
		open = slices.DeleteFunc(open, settled)
		if len(open) < before {
			copy(f.order[1:], f.order[:place])
			f.order[0] = table
		}
	}
	return nil
}

// likelyKeys returns, by table, the open keys whose row was in its sample.
func (f *Finder) likelyKeys(ctx context.Context, keys []Key, open []int) (map[int][]int, error) {
	// The samples cost as much as one batch does without them, so they wait for a sign that more will come.
	worthwhile := len(f.tables) > fewTables && (f.used || len(keys) >= BatchSize)
	f.used = true
	if f.sampled == nil && worthwhile {
		if err := f.sample(ctx); err != nil {
			return nil, err
		}
	}
	if f.sampled == nil {
		return nil, nil
	}
	likely := map[int][]int{}
	for _, key := range open {
		for _, match := range keys[key] {
			// A table with no index would be read once for these keys, and again for the rest.
			if table, ok := f.sampled[f.template.Spelling(match.TracedValues())]; ok && !f.unindexed[f.tables[table]] {
				likely[table] = append(likely[table], key)
				break
			}
		}
	}
	return likely, nil
}

func (f *Finder) sample(ctx context.Context) error {
	sampled := map[string]int{}
	for i, table := range f.tables {
		rows, err := f.source.Sample(ctx, table, f.template.TracedColumns(), max(sampledRows/len(f.tables), 1))
		if err != nil {
			return err
		}
		f.answered()
		for _, row := range rows {
			sampled[f.template.Spelling(row)] = i
		}
	}
	f.sampled = sampled
	return nil
}

// ReadsWholeTables reports whether a table has no index for the keys. From then on, a call of [Finder.HaveRows] or
// [Finder.States] reads such a table once, so it should be given as many keys as can be held.
func (f *Finder) ReadsWholeTables(ctx context.Context) (bool, error) {
	if f.unindexed != nil {
		return len(f.unindexed) > 0, nil
	}
	unindexed := map[*canal.Table]bool{}
	for _, table := range f.tables {
		columns := f.template.IndexableColumns(table)
		if len(f.template.TracedColumns()) == 0 || table.Identifies(columns) {
			continue
		}
		indexed, err := f.source.HasIndexOn(ctx, table, columns)
		if err != nil {
			return false, err
		}
		if !indexed {
			unindexed[table] = true
		}
	}
	f.unindexed = unindexed
	return len(unindexed) > 0, nil
}
