// Package keyrows finds the rows that cache keys stand for. Sweeps and the report both use it.
package keyrows

import (
	"context"
	"maps"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

const (
	// BatchSize is how many keys one query asks about.
	BatchSize = 500
	// With more than fewTables, it pays to learn which table has which rows.
	fewTables = 8
	// A batch of manyKeys is a sign that it will.
	manyKeys = 50
	// sampledRows bounds the rows that are remembered for that, over all the tables.
	sampledRows = 50_000
	// Each table gives at least leastSampledRows, which is enough to show a modulus.
	leastSampledRows = 16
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
	order     []int
	directory *directory
	// indexes has the place of each table. It is nil until the directory has a sample of each.
	indexes map[canal.TableName]int
	used    bool
	// unindexed is nil until [Finder.ReadsWholeTables] has filled it.
	unindexed map[*canal.Table]bool
	// condition, unless empty, is SQL that a row must pass to count.
	condition string
	// A query rule has parameters in place of tables, if it is planned.
	parameters []parameter
	planned    bool
}

// New returns a finder for the template's rows. A query rule's answers only [Finder.HaveRows].
func New(source *canal.Source, template *rules.Template, catalog *canal.Catalog) *Finder {
	if template.Rule.Parsed == nil {
		return newFinder(source, template, template.Rule.TablesIn(catalog))
	}
	f := newFinder(source, template, nil)
	f.addParameters(catalog)
	return f
}

func newFinder(source *canal.Source, template *rules.Template, tables []*canal.Table) *Finder {
	return &Finder{source: source, template: template, tables: tables, order: upTo(len(tables)), directory: &directory{samples: map[canal.TableName]*sample{}}}
}

// Inherit saves a new finder from sampling the tables that an earlier one for the same template has.
func (f *Finder) Inherit(earlier *Finder) { f.directory = earlier.directory }

// Fork returns a finder for another goroutine. The two share what they learn of the tables.
func (f *Finder) Fork() *Finder {
	fork := *f
	fork.order = slices.Clone(f.order)
	fork.parameters = nil
	for _, p := range f.parameters {
		fork.parameters = append(fork.parameters, parameter{p.Fork(), p.place})
	}
	return &fork
}

// Where returns a finder of only the rows that pass a condition in SQL.
func (f *Finder) Where(condition string) *Finder {
	fork := f.Fork()
	fork.condition = condition
	return fork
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
	// The samples cost as much as one batch does without them, so they wait for a sign that more will come.
	worthwhile := len(f.tables) > fewTables && (f.used || len(keys) >= manyKeys)
	f.used = true
	var asked map[int][]int
	if worthwhile {
		var err error
		if asked, err = f.askLikely(ctx, keys, settled, ask); err != nil {
			return err
		}
	}
	open = slices.DeleteFunc(open, settled)
	for place := 0; place < len(f.order) && len(open) > 0; place++ {
		table := f.order[place]
		unasked := slices.DeleteFunc(slices.Clone(open), func(key int) bool { return slices.Contains(asked[table], key) })
		if len(unasked) == 0 {
			continue
		}
		if err := ask(table, unasked); err != nil {
			return err
		}
		before := len(open)
		open = slices.DeleteFunc(open, settled)
		if len(open) == before {
			continue
		}
		copy(f.order[1:], f.order[:place])
		f.order[0] = table
		// A table that was empty, or nearly, has grown since its sample.
		if s := f.directory.sampleOf(f.tables[table].Name); s != nil && s.whole {
			if err := f.sample(ctx, f.tables[table]); err != nil {
				return err
			}
		}
	}
	return nil
}

// LikelyTables is [Finder.EachTable] for only the few tables that are likely to have each key's row. A key that it
// leaves unsettled may have a row in any other.
func (f *Finder) LikelyTables(ctx context.Context, keys []Key, settled func(key int) bool, ask func(table int, keys []int) error) error {
	_, err := f.askLikely(ctx, keys, settled, ask)
	return err
}

// askLikely returns the keys that each table was asked about.
func (f *Finder) askLikely(ctx context.Context, keys []Key, settled func(int) bool, ask func(int, []int) error) (map[int][]int, error) {
	open := slices.DeleteFunc(upTo(len(keys)), settled)
	if len(open) == 0 {
		return nil, nil
	}
	if err := f.sampleAll(ctx); err != nil {
		return nil, err
	}
	guesses, asked := make([][]int, len(keys)), map[int][]int{}
	for _, key := range open {
		guesses[key] = f.guess(keys[key])
	}
	for round := range maxGuesses {
		byTable := map[int][]int{}
		for _, key := range open {
			if round < len(guesses[key]) && !settled(key) {
				byTable[guesses[key][round]] = append(byTable[guesses[key][round]], key)
			}
		}
		for table, some := range byTable {
			if err := ask(table, some); err != nil {
				return nil, err
			}
			asked[table] = append(asked[table], some...)
		}
	}
	return asked, nil
}

func (f *Finder) guess(key Key) (tables []int) {
	for _, match := range key {
		values := match.TracedValues()
		for _, name := range f.directory.guess(values, f.template.Spelling(values)) {
			// A table with no index would be read once for these keys, and again for the rest.
			if table, ok := f.indexes[name]; ok && !f.unindexed[f.tables[table]] && !slices.Contains(tables, table) {
				tables = append(tables, table)
			}
		}
	}
	return tables
}

// sampleAll samples the tables that have not been. After an error it goes on where it stopped.
func (f *Finder) sampleAll(ctx context.Context) error {
	if f.indexes != nil {
		return nil
	}
	indexes := map[canal.TableName]int{}
	for i, table := range f.tables {
		indexes[table.Name] = i
		if f.directory.sampleOf(table.Name) != nil {
			continue
		}
		if err := f.sample(ctx, table); err != nil {
			return err
		}
	}
	f.directory.keep(indexes)
	f.indexes = indexes
	return nil
}

func (f *Finder) sample(ctx context.Context, table *canal.Table) error {
	limit := max(sampledRows/len(f.tables), leastSampledRows)
	rows, err := f.source.Sample(ctx, table, f.template.TracedColumns(), limit)
	if err != nil {
		return err
	}
	f.directory.add(newSample(table.Name, rows, len(rows) < limit, f.template.Spelling))
	f.answered()
	return nil
}

// ReadsWholeTables reports whether a table has no index for the keys. From then on, a call of [Finder.HaveRows] or
// [Finder.States] reads such a table once, so it should be given as many keys as can be held.
func (f *Finder) ReadsWholeTables(ctx context.Context) (bool, error) {
	if f.unindexed != nil {
		return len(f.unindexed) > 0, nil
	}
	unindexed := map[*canal.Table]bool{}
	for _, p := range f.parameters {
		if _, err := p.ReadsWholeTables(ctx); err != nil {
			return false, err
		}
		maps.Copy(unindexed, p.unindexed)
	}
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
