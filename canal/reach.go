package canal

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// maxReach is how many foreign keys [Source.Reach] follows.
const maxReach = 3

// Reach finds the nearest table of the same database that has a column of this name, along foreign keys in either
// direction. It returns that table, or nothing, and the FROM clause that joins the two.
func (s *Source) Reach(ctx context.Context, table TableName, column string) (found, from string, _ error) {
	_, keys, err := readTexts(s.db.QueryContext(ctx, "SELECT TABLE_NAME, REFERENCED_TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME, "+
		"REFERENCED_COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = ? AND REFERENCED_TABLE_SCHEMA = ? "+
		"ORDER BY TABLE_NAME, CONSTRAINT_NAME, ORDINAL_POSITION", table.Database, table.Database))
	if err != nil || len(keys) == 0 {
		return "", "", err
	}
	_, holders, err := readTexts(s.db.QueryContext(ctx,
		"SELECT TABLE_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND COLUMN_NAME = ?", table.Database, column))
	joins := map[string]string{table.Table: QuoteName(table.Table)}
	for hops, reached := 0, []string{table.Table}; err == nil && hops < maxReach; hops++ {
		var next []string
		for _, key := range keys {
			near, far := key[0], key[1]
			if !slices.Contains(reached, near) {
				near, far = far, near
			}
			if !slices.Contains(reached, near) || joins[far] != "" {
				continue
			}
			var links []string
			for _, part := range keys {
				if slices.Equal(part[:3], key[:3]) {
					links = append(links, fmt.Sprintf("%s.%s = %s.%s", QuoteName(part[0]), QuoteName(part[3]), QuoteName(part[1]), QuoteName(part[4])))
				}
			}
			joins[far], next = fmt.Sprintf("%s JOIN %s ON %s", joins[near], QuoteName(far), strings.Join(links, " AND ")), append(next, far)
			if slices.ContainsFunc(holders, func(holder []string) bool { return holder[0] == far }) {
				return far, joins[far], nil
			}
		}
		reached = next
	}
	return "", "", err
}
