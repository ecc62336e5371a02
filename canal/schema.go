package canal

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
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
	like := pattern.name.fold(c.foldCase)
	rows, err := c.rows(ctx, "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES "+
		"WHERE TABLE_SCHEMA LIKE ? AND TABLE_NAME LIKE ? "+
		"AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')",
		globToLike.Replace(like.Database), globToLike.Replace(like.Table))
	var names []TableName
	for _, row := range rows {
		if name := (TableName{row[0], row[1]}); pattern.Matches(name, c.foldCase) {
			names = append(names, name)
		}
	}
	return names, err
}

// completeCatalog returns the tables that the watches need: from known where it has them, else from the server.
func (c *conn) completeCatalog(ctx context.Context, known *Catalog, watches []Watch) (*Catalog, error) {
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
	}
	return c.withParents(ctx, known, watches, wanted)
}

// withParents returns a catalog of the wanted tables, the watched ones of known, and all their ancestors.
func (c *conn) withParents(ctx context.Context, known *Catalog, watches []Watch, wanted []TableName) (*Catalog, error) {
	if known == nil {
		known = &Catalog{}
	}
	for _, watch := range watches {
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
	return catalog, nil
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

// describe reads a table from the live server. It returns nil for one that is missing, hidden from us, or a view.
func (c *conn) describe(ctx context.Context, name TableName) (*Table, error) {
	const errBadTableName, errBadDatabaseName, errBrokenView, errTableNotInEngine = 1103, 1102, 1356, 1932
	// SHOW CREATE comes first because it waits for a DDL that is committing; information_schema does not.
	definition, err := c.row(ctx, "SHOW CREATE TABLE "+name.Quoted())
	if isDenied(err) || slices.Contains([]uint16{
		errNoTable, errNoDatabase, errBadTableName, errBadDatabaseName, errBrokenView, errTableNotInEngine,
	}, errorNumber(err)) || len(definition) > 2 {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("describe %s: %w", name, err)
	}
	table := &Table{Name: name.fold(c.foldCase), Ahead: true}
	rows, err := c.rows(ctx, "SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, EXTRA, CHARACTER_SET_NAME, COLLATION_NAME, "+
		"COALESCE(NUMERIC_PRECISION, CHARACTER_OCTET_LENGTH), COALESCE(NUMERIC_SCALE, DATETIME_PRECISION), IS_NULLABLE "+
		"FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION",
		table.Name.Database, table.Name.Table)
	if err != nil {
		return nil, fmt.Errorf("describe %s: %w", name, err)
	}
	if len(rows) == 0 {
		return nil, nil
	}
	for _, row := range rows {
		table.Columns = append(table.Columns, parseColumn(row))
	}
	table.readDefinition(definition[1])
	return table, nil
}

func parseColumn(row []string) Column {
	declared, extra := row[2], strings.ToUpper(row[3])
	column := Column{
		Name: row[0], Type: strings.ToLower(row[1]), Charset: row[4], Collation: row[5],
		Virtual: strings.Contains(extra, "VIRTUAL GENERATED"), Nullable: row[8] == "YES",
		AutoIncrement: strings.Contains(extra, "AUTO_INCREMENT"), Invisible: strings.Contains(extra, "INVISIBLE"),
	}
	column.Generated = column.Virtual || strings.Contains(extra, "STORED GENERATED")
	column.Capacity, _ = strconv.Atoi(row[6])
	if column.Type == "binary" {
		column.Length = column.Capacity
	} else if declared == "year(2)" {
		column.Length = 2
	}
	column.Scale, _ = strconv.Atoi(row[7])
	for p := newParser(declared, 0); !p.done(); {
		switch token := p.next(); {
		case token.kind == tokenString:
			column.Labels = append(column.Labels, token.text)
		case token.is("unsigned"):
			column.Unsigned = true
		case token.is("zerofill"):
			column.Zerofill = true
			if column.Kind() == KindInteger {
				_, _ = fmt.Sscanf(strings.TrimPrefix(declared, column.Type), "(%d)", &column.Width)
			}
		case token.is("x") && p.peek().kind == tokenString:
			// MySQL shows a label that is not text in hexadecimal, but drops digits from it.
			p.next()
			column.Labels = append(column.Labels, "?")
		}
	}
	return column
}

// readDefinition takes the keys from SHOW CREATE TABLE, since information_schema hides foreign keys from our
// grants on MariaDB.
func (t *Table) readDefinition(definition string) {
	p := newParser(definition, 0)
	p.skipTo("(")
	for _, item := range p.group().split() {
		switch {
		case item.peek().kind == tokenQuoted:
			// MariaDB's JSON is LONGTEXT with a check.
			if column := t.Column(item.next().text); column != nil && column.Type == "longtext" && item.has("json_valid") {
				column.Type = "json"
			}
		case item.accept("PERIOD", "FOR", "SYSTEM_TIME", "("):
			item.skipTo(",")
			t.RowEnd = item.next().text
		case item.accept("CONSTRAINT"):
			if key := parseForeignKey(item, t.Name.Database); key.OnDelete != "" || key.OnUpdate != "" {
				t.ForeignKeys = append(t.ForeignKeys, key)
			}
		default:
			t.readIndex(item)
		}
	}
	t.Versioned, t.Bounds = p.has("VERSIONING"), readBounds(*p)
	t.HidesColumns = t.HidesColumns || t.Versioned
}

func (t *Table) readIndex(item *parser) {
	primary, unique := item.accept("PRIMARY"), item.accept("UNIQUE")
	item.skipTo("(")
	columns, plain := item.group().names()
	// An expression, and a unique key that is too long for a B-tree, are kept in hidden columns.
	t.HidesColumns = t.HidesColumns || !plain || item.has("HASH")
	switch {
	case plain && primary:
		t.UniqueKeys = slices.Insert(t.UniqueKeys, 0, columns)
	case plain && unique:
		t.UniqueKeys = append(t.UniqueKeys, columns)
	}
}

func parseForeignKey(p *parser, database string) (key ForeignKey) {
	key.Name = p.next().text
	if !p.accept("FOREIGN", "KEY", "(") {
		return key
	}
	key.Columns, _ = p.group().names()
	p.accept("REFERENCES")
	key.Parent, _ = p.tableName(database)
	p.accept("(")
	key.ParentColumns, _ = p.group().names()
	for p.skipTo("ON") {
		action := &key.OnUpdate
		if p.next().is("DELETE") {
			action = &key.OnDelete
		}
		if p.accept("CASCADE") {
			*action = ActionCascade
		} else if p.accept("SET", "NULL") {
			*action = ActionSetNull
		}
	}
	return key
}
