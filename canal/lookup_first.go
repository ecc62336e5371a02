package canal

import (
	"context"
	"fmt"
	"strings"
)

// FindFirst is [Source.Find] for values that any number of rows may share. It returns at most limit rows.
func (s *Source) FindFirst(ctx context.Context, lookup Lookup, limit int) ([]Row, error) {
	zone, err := s.zoneFor(ctx, lookup.Table)
	if err != nil {
		return nil, err
	}
	terms := []string{"FALSE"}
	for _, tuple := range lookup.Tuples {
		if term, ok := lookup.condition(tuple, zone); ok {
			terms = append(terms, term)
		}
	}
	clause := fmt.Sprintf("WHERE %s LIMIT %d", strings.Join(terms, " OR "), limit)
	return s.selectRows(ctx, lookup.Table, lookup.Select, lookup.Distinct, clause, zone)
}
