package canal

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/canal/internal/ddl"
)

// Describe returns the tables that the watches name today, and those whose changes cascade into them.
func (s *Source) Describe(ctx context.Context, watches []Watch) (*Catalog, error) {
	return withConn(ctx, s, func(c *conn) (*Catalog, error) { return c.completeCatalog(ctx, nil, watches) })
}

// TableNames returns the tables and views that the account can see and a pattern names.
func (s *Source) TableNames(ctx context.Context, pattern Pattern) ([]TableName, error) {
	return withConn(ctx, s, func(c *conn) ([]TableName, error) { return c.tableNames(ctx, pattern) })
}

// TimeZone returns the zone in which TIMESTAMP values are written, or nil if it has to be configured and is not.
func (s *Source) TimeZone(ctx context.Context) (*time.Location, error) {
	return withConn(ctx, s, func(c *conn) (*time.Location, error) { return c.zone, nil })
}

func (c *conn) tableNames(ctx context.Context, pattern Pattern) ([]TableName, error) {
	like := fold(pattern.name, c.foldCase)
	rows, err := c.rows(ctx, "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES "+
		"WHERE TABLE_SCHEMA LIKE ? AND TABLE_NAME LIKE ? "+
		"AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')",
		globToLike.Replace(like.Database), globToLike.Replace(like.Table))
	var names []TableName
	for _, row := range rows {
		if name := (TableName{Database: row[0], Table: row[1]}); pattern.Matches(name, c.foldCase) {
			names = append(names, name)
		}
	}
	return names, err
}

// completeCatalog returns the watched tables and all their ancestors: from known where it has them, else from the server.
func (c *conn) completeCatalog(ctx context.Context, known *Catalog, watches []Watch) (*Catalog, error) {
	if known == nil {
		known = &Catalog{}
	}
	var wanted []TableName
	for _, watch := range watches {
		names := []TableName{watch.Tables.name}
		if watch.Tables.isGlob() {
			var err error
			if names, err = c.tableNames(ctx, watch.Tables); err != nil {
				return nil, err
			}
		}
		wanted = append(wanted, names...)
		for _, table := range known.Matching(watch.Tables) {
			wanted = append(wanted, table.Name)
		}
	}
	catalog := &Catalog{FoldCase: c.foldCase, Presumed: known.Presumed, Tables: map[string]*Table{}}
	for i := 0; i < len(wanted); i++ {
		if catalog.Table(wanted[i]) != nil {
			continue
		}
		table := known.Table(wanted[i])
		var err error
		if table == nil {
			table, err = c.describe(ctx, wanted[i])
		} else {
			table, err = c.withWidths(ctx, table)
		}
		if err != nil {
			return nil, err
		}
		if table != nil {
			catalog.Tables[catalog.key(table.Name)] = table
			for _, key := range table.ForeignKeys {
				wanted = append(wanted, key.Parent)
			}
		}
	}
	return catalog, c.completeViews(ctx, catalog, known, watches)
}

// withWidths migrates a table from a checkpoint that kept no ZEROFILL widths. Without them it would differ from the
// live one, and be swept.
func (c *conn) withWidths(ctx context.Context, stored *Table) (*Table, error) {
	lacksWidth := func(column Column) bool { return column.Zerofill && column.Kind() == KindInteger && column.Width == 0 }
	if !slices.ContainsFunc(stored.Columns, lacksWidth) {
		return stored, nil
	}
	live, err := c.describe(ctx, stored.Name)
	if live == nil {
		return stored, err
	}
	table := *stored
	table.Columns = slices.Clone(stored.Columns)
	for i, column := range table.Columns {
		if now := live.Column(column.Name); now != nil && lacksWidth(column) {
			table.Columns[i].Width = now.Width
		}
	}
	return &table, nil
}

const errBrokenView, errViewTablesHidden = 1356, 1345

func isMissing(err error) bool {
	const errBadTableName, errBadDatabaseName, errTableNotInEngine = 1103, 1102, 1932
	return slices.Contains([]uint16{errNoTable, errNoDatabase, errBadTableName, errBadDatabaseName, errTableNotInEngine}, errorNumber(err))
}

// describe reads a table from the live server. It returns nil for one that is missing, hidden from us, or a view.
func (c *conn) describe(ctx context.Context, name TableName) (*Table, error) {
	// SHOW CREATE comes first because it waits for a DDL that is committing; information_schema does not.
	definition, err := c.row(ctx, "SHOW CREATE TABLE "+name.Quoted())
	if isDenied(err) || isMissing(err) || errorNumber(err) == errBrokenView || errorNumber(err) == errViewTablesHidden || len(definition) > 2 {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("describe %s: %w", name, err)
	}
	name = fold(name, c.foldCase)
	rows, err := c.rows(ctx, ddl.ColumnsQuery, name.Database, name.Table)
	if err != nil {
		return nil, fmt.Errorf("describe %s: %w", name, err)
	}
	if len(rows) == 0 {
		return nil, nil
	}
	table := ddl.ReadTable(name, rows, definition[1])
	table.Ahead = true
	return table, nil
}
