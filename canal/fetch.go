package canal

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/internal/text"
)

// Fetch is [Source.Find] for those who conclude from a missing row that it was deleted: a table or column that is
// gone is an error. Each of at most limit rows has the columns of By, as in a key, and then those of Select, with
// TIMESTAMP values in UTC.
func (s *Source) Fetch(ctx context.Context, lookup Lookup, limit int) ([]Row, error) {
	zone, err := s.zoneFor(ctx, lookup.Table)
	if err != nil {
		return nil, err
	}
	columns := slices.Concat(lookup.By, lookup.Select)
	clause := fmt.Sprintf("WHERE %s LIMIT %d", lookup.where(zone), limit)
	var rows []Row
	err = s.streamRows(ctx, lookup.Table, columns, false, clause, time.UTC, func(some []Row) error {
		rows = append(rows, some...)
		return nil
	})
	for i, name := range lookup.By {
		if column := lookup.Table.Column(name); column != nil && column.Kind() == KindTimestamp {
			for _, row := range rows {
				row[i] = changeZone(row[i], time.UTC, zone)
			}
		}
	}
	return rows, err
}

// where uses IN where it can, which the server searches by halves, and not one term after the other.
func (l Lookup) where(zone *time.Location) string {
	if len(l.By) == 0 {
		return "TRUE"
	}
	terms, listed, name := []string{"FALSE"}, []string(nil), l.By[0]
	if column := l.Table.Column(name); column != nil {
		name = column.Name
	}
	equals := QuoteName(name) + "="
	for _, tuple := range l.Tuples {
		term, ok := l.condition(tuple, zone)
		if literal, plain := strings.CutPrefix(term, equals); ok && plain && len(l.By) == 1 {
			listed = append(listed, literal)
		} else if ok {
			terms = append(terms, term)
		}
	}
	if len(listed) > 0 {
		terms[0] = QuoteName(name) + " IN (" + strings.Join(listed, ",") + ")"
	}
	return strings.Join(terms, " OR ")
}

// FindsQuickly reports whether a look-up by these columns can use an index, or the table is too small to need one.
func (s *Source) FindsQuickly(ctx context.Context, table *Table, columns []string) (bool, error) {
	const smallTable = 10_000
	result, err := s.db.QueryContext(ctx, "SELECT COLUMN_NAME FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = ? "+
		"AND TABLE_NAME = ? AND SEQ_IN_INDEX = 1 AND INDEX_TYPE = 'BTREE'", table.Name.Database, table.Name.Table)
	if err != nil {
		return false, err
	}
	leading, err := readRows(result)
	if err != nil || slices.ContainsFunc(leading, func(row Row) bool { return text.ContainsFold(columns, string(row[0].Text)) }) {
		return err == nil, err
	}
	var small bool
	err = s.db.QueryRowContext(ctx, fmt.Sprintf("SELECT NOT EXISTS (SELECT 1 FROM (SELECT 1 FROM %s LIMIT %d, 1) AS beyond)",
		table.Name.Quoted(), smallTable)).Scan(&small)
	return small, err
}
