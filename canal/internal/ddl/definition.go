package ddl

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// ColumnsQuery takes a database and a table, and gives the rows that [ReadTable] needs.
const ColumnsQuery = "SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, EXTRA, CHARACTER_SET_NAME, COLLATION_NAME, " +
	"COALESCE(NUMERIC_PRECISION, CHARACTER_OCTET_LENGTH), COALESCE(NUMERIC_SCALE, DATETIME_PRECISION), IS_NULLABLE " +
	"FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION"

// ReadTable describes a table from the rows of [ColumnsQuery] and the text of SHOW CREATE TABLE.
func ReadTable(name schema.TableName, columns [][]string, definition string) *schema.Table {
	table := &schema.Table{Name: name}
	for _, row := range columns {
		table.Columns = append(table.Columns, parseColumn(row))
	}
	readDefinition(table, definition)
	return table
}

func parseColumn(row []string) schema.Column {
	declared, extra := row[2], strings.ToUpper(row[3])
	column := schema.Column{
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
			if column.Kind() == schema.KindInteger {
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
func readDefinition(t *schema.Table, definition string) {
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
			readUniqueKey(t, item)
		}
	}
	t.Versioned, t.Bounds = p.has("VERSIONING"), readBounds(*p)
	t.HidesColumns = t.HidesColumns || t.Versioned
}

func readUniqueKey(t *schema.Table, item *parser) {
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

func parseForeignKey(p *parser, database string) (key schema.ForeignKey) {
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
			*action = schema.ActionCascade
		} else if p.accept("SET", "NULL") {
			*action = schema.ActionSetNull
		}
	}
	return key
}
