package discover

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/time/rate"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
)

// Every query for rows has a LIMIT, and any condition in it is on the start of an index.
const (
	maxTables        = 5000
	queriesPerSecond = 500
	maxRows          = 1000
)

// database reads MySQL at a gentle pace.
type database struct {
	source   *canal.Source
	catalog  *canal.Catalog
	families []*family
	pace     *rate.Limiter
	queries  int
	// first has the first rows of the families that have been asked for them.
	first map[*family][]row
}

func openDatabase(ctx context.Context, source *canal.Source, patterns []canal.Pattern) (*database, error) {
	everything, _ := canal.ParsePattern("*.*")
	visible, err := source.TableNames(ctx, everything)
	if err != nil {
		return nil, err
	}
	var watches []canal.Watch
	for _, pattern := range patterns {
		watches = append(watches, canal.Watch{Tables: pattern})
	}
	wanted := func(name canal.TableName) bool {
		return slices.ContainsFunc(patterns, func(p canal.Pattern) bool { return p.Matches(name, true) })
	}
	if n := count(visible, wanted); n > maxTables {
		return nil, fmt.Errorf("there are %s, and %s is the most; fix: name the cached ones with --tables, as in shop.*",
			text.Count(n, "table"), text.Number(maxTables))
	}
	db := &database{source: source, pace: rate.NewLimiter(queriesPerSecond, 1), first: map[*family][]row{}}
	if db.catalog, err = source.Describe(ctx, watches); err != nil {
		return nil, err
	}
	var tables []*canal.Table
	for _, table := range db.catalog.Matching(everything) {
		if wanted(table.Name) {
			tables = append(tables, table)
		}
	}
	if len(tables) == 0 {
		return nil, source.ExplainMissing(ctx, append(patterns, everything)[0])
	}
	db.families = familiesOf(tables, visible, db.catalog.FoldCase)
	return db, nil
}

func count[T any](items []T, test func(T) bool) (n int) {
	for _, item := range items {
		if test(item) {
			n++
		}
	}
	return n
}

func (db *database) wait(ctx context.Context) error {
	db.queries++
	return db.pace.Wait(ctx)
}

// indexes returns the column lists by which a family's rows can be found without a scan, unique ones first.
func (db *database) indexes(ctx context.Context, f *family) ([][]string, error) {
	if f.indexes != nil {
		return f.indexes, nil
	}
	if err := db.wait(ctx); err != nil {
		return nil, err
	}
	all, err := db.source.Indexes(ctx, f.Name)
	if err != nil {
		return nil, err
	}
	unique := slices.DeleteFunc(slices.Clone(all), func(index []string) bool { return !f.Identifies(index) })
	f.indexes = append([][]string{}, slices.Concat(unique, slices.DeleteFunc(all, f.Identifies))...)
	return f.indexes, nil
}

// row has the values that are not NULL, by column.
type row map[string]string

// readable returns the columns that are cheap to read from this many rows.
func readable(f *family, many bool) (names []string) {
	for _, c := range f.Columns {
		large := strings.HasSuffix(c.Type, "blob") || c.Type == "mediumtext" || c.Type == "longtext"
		if !large && (!many || c.Type != "text" && c.Type != "json") {
			names = append(names, c.Name)
		}
	}
	return names
}

func named(columns []string, found []canal.Row) (rows []row) {
	for _, values := range found {
		r := row{}
		for i, v := range values {
			if v.State == canal.Known {
				r[columns[i]] = string(v.Text)
			}
		}
		rows = append(rows, r)
	}
	return rows
}

// find returns the rows in which an index has these values. It stops at maxRows.
func (db *database) find(ctx context.Context, f *family, index []string, tuples []canal.Row) ([]row, error) {
	columns := readable(f, !f.Identifies(index))
	found, err := db.lookUp(ctx, f, canal.Lookup{By: index, Tuples: tuples, Select: columns}, maxRows)
	return named(columns, found), err
}

// lookUp asks one shard after another until it has limit rows.
func (db *database) lookUp(ctx context.Context, f *family, lookup canal.Lookup, limit int) (rows []canal.Row, err error) {
	for _, lookup.Table = range f.shards {
		if err := db.wait(ctx); err != nil {
			return nil, err
		}
		found, err := db.source.FindFirst(ctx, lookup, limit-len(rows))
		rows = append(rows, found...)
		if err != nil || len(rows) == limit {
			return rows, err
		}
	}
	return rows, nil
}

// firstRows returns up to maxRows rows of a family.
func (db *database) firstRows(ctx context.Context, f *family) ([]row, error) {
	rows, done := db.first[f]
	columns := readable(f, true)
	for i := 0; !done && i < len(f.shards) && len(rows) < maxRows; i++ {
		if err := db.wait(ctx); err != nil {
			return nil, err
		}
		found, err := db.source.Sample(ctx, f.shards[i], columns, maxRows-len(rows))
		if err != nil {
			return nil, err
		}
		rows = append(rows, named(columns, found)...)
	}
	db.first[f] = rows
	return rows, nil
}
