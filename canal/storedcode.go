package canal

import (
	"context"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal/internal/ddl"
)

// storedCode lists what lets a statement change tables that it does not name. Its names are in lower case.
type storedCode struct {
	// visible is false without the grants that show all of it. The server then leaves things out, silently.
	visible bool
	// triggered tables have a trigger.
	triggered map[TableName]bool
	// names are those of views and stored functions, in any database.
	names map[string]bool
}

func (c *conn) storedCode(ctx context.Context) (*storedCode, error) {
	grants, err := c.column(ctx, "SHOW GRANTS")
	if err != nil {
		return nil, err
	}
	hasEverywhere := func(privilege string) bool {
		return slices.ContainsFunc(grants, func(grant string) bool {
			privileges, _, global := strings.Cut(grant, " ON *.* TO ")
			words := strings.Fields(strings.ReplaceAll(privileges, ",", " "))
			return global && (slices.Contains(words, privilege) || slices.Contains(words, "ALL"))
		})
	}
	partlyRevoked := slices.ContainsFunc(grants, func(grant string) bool { return strings.HasPrefix(grant, "REVOKE") })
	code := &storedCode{triggered: map[TableName]bool{}, names: map[string]bool{}}
	if code.visible = hasEverywhere("TRIGGER") && hasEverywhere("SELECT") && !partlyRevoked; !code.visible {
		return code, nil
	}
	triggers, err := c.rows(ctx, "SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS")
	if err != nil {
		return nil, err
	}
	for _, row := range triggers {
		code.triggered[fold(TableName{Database: row[0], Table: row[1]}, true)] = true
	}
	for _, query := range []string{
		"SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_TYPE <> 'PROCEDURE' AND ROUTINE_SCHEMA <> 'sys'",
		"SELECT TABLE_NAME FROM information_schema.VIEWS WHERE TABLE_SCHEMA NOT IN ('sys', 'mysql')",
	} {
		names, err := c.column(ctx, query)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			code.names[strings.ToLower(name)] = true
		}
	}
	return code, nil
}

// confines reports whether a write can be shown to change only its table, and what cascades from that.
func (s *storedCode) confines(write ddl.Statement) bool {
	return s.visible && !s.triggered[fold(write.Tables[0], true)] && !write.MayMention(s.names)
}
