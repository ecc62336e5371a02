package query

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/suggest"
)

// use is one mention of a table. With no table, it is the result of a subquery.
type use struct {
	table   *canal.Table
	columns []*column
	// whole is set if the result depends on every column.
	whole bool
}

// column is a column of a use.
type column struct {
	id    int
	owner *use
	// Source is the table's column that it is, or whose values it passes on. It is zero if they are computed.
	Source
	// reads are the columns that a subquery's column is made from.
	reads []*column
	// needed is set if the result depends on it.
	needed bool
}

func need(columns ...*column) {
	for _, c := range columns {
		if !c.needed {
			c.needed = true
			need(c.reads...)
		}
	}
}

// field is a column as one part of a statement sees it.
type field struct {
	*column
	table    canal.TableName
	name     string
	nullable bool
	// merged is set for the second of the two columns of a USING, which only its table's name reaches.
	merged bool
	// ofGroup is set if its value may be that of an equal row, and spelled otherwise.
	ofGroup bool
}

func (f field) invisible() bool { return f.owner.table != nil && f.Column.Invisible }

// scope has the names of one SELECT.
type scope struct {
	outer *scope
	from  []field
	// inputs has the columns of from.
	inputs span
	// selected has the select list as far as it has been read, and passes the column that each of its items just is.
	selected []field
	passes   map[*column]*column
	// late is set once the clauses after WHERE are being read, and having while that one is.
	late, having bool
	groups       []*column
	// aggregated and windowed are set once such a function is found.
	aggregated, windowed, rollup bool
}

// namesPerNode is how many names can be searched for the cost of reading one part of an expression.
const namesPerNode = 100

// resolve returns every column that a name may stand for. The field has a column only if facts may speak of it.
func (p *planner) resolve(name *ast.ColumnName, in *scope) (_ field, reads []*column) {
	var meanings []*column
	var found field
	for s := in; s != nil; s = s.outer {
		aliased := false
		found.ofGroup = found.ofGroup || s.having
		p.count(len(s.selected) / namesPerNode)
		for _, f := range s.selected {
			if name.Table.O == "" && strings.EqualFold(f.name, name.Name.O) {
				aliased, reads, meanings = true, append(reads, f.column), appendNew(meanings, s.speaksOf(s.passes[f.column]))
				found.nullable = true
			}
		}
		matches := p.matching(s.from, name.Schema.O, name.Table.O, name.Name.O)
		if len(matches) > 1 && len(reads) == 0 {
			p.fail(fmt.Errorf("has %s, which is in both %s and %s; fix: name the table, as in %[2]s.%[1]s",
				name.Name.O, matches[0].table.Table, matches[1].table.Table))
		}
		for _, f := range matches {
			reads, meanings = append(reads, f.column), appendNew(meanings, s.speaksOf(f.column))
			// An aggregate of no rows has NULL in every column.
			found.nullable = found.nullable || f.nullable || s.late && s != in
		}
		// HAVING takes a name that is neither selected nor grouped from an outer query.
		if len(matches) > 0 && (!s.having || aliased || slices.Contains(s.groups, matches[0].column)) {
			break
		}
	}
	if len(reads) == 0 {
		p.fail(p.unknownColumn(name, in))
	} else if len(meanings) == 1 {
		found.column = meanings[0]
	}
	return found, reads
}

// speaksOf returns the column, or nil if its value in the clause being read need not be that of a row.
func (s *scope) speaksOf(c *column) *column {
	if s.rollup || s.having && !slices.Contains(s.groups, c) {
		return nil
	}
	return c
}

// matching returns the fields that a name stands for. An empty name is a *.
func (p *planner) matching(fields []field, database, table, name string) (matches []field) {
	same := func(typed, actual string) bool {
		return typed == "" || typed == actual || p.catalog.FoldCase && strings.EqualFold(typed, actual)
	}
	if !p.count(len(fields) / namesPerNode) {
		return nil
	}
	for _, f := range fields {
		named := name == "" && !f.invisible() || strings.EqualFold(f.name, name)
		if named && (table != "" || !f.merged) && same(table, f.table.Table) && (f.table.Database == "" || same(database, f.table.Database)) {
			matches = append(matches, f)
		}
	}
	if name == "" && table != "" { // USING has moved its columns to the front.
		slices.SortStableFunc(matches, func(a, b field) int { return a.id - b.id })
	}
	return matches
}

func (p *planner) unknownColumn(name *ast.ColumnName, in *scope) error {
	if p.err != nil {
		return p.err
	}
	var tables, owners, columns []string
	for s := in; s != nil; s = s.outer {
		for _, f := range s.from {
			tables = appendNew(tables, f.table.Table)
		}
		for _, f := range p.matching(s.from, name.Schema.O, name.Table.O, "") {
			columns, owners = append(columns, f.name), appendNew(owners, f.table.Table)
		}
	}
	if len(owners) == 0 && name.Table.O != "" {
		return fmt.Errorf("has %s, but no table there goes by %s%s; fix: use the table's alias if it has one, or else its name",
			name.OrigColName(), name.Table.O, suggest.Clause(name.Table.O, tables))
	} else if len(owners) == 0 {
		return fmt.Errorf("has the column %s where it reads no table; fix: add FROM, or put a constant in quotes", name.Name.O)
	}
	return fmt.Errorf("has %s, which is no column of %s%s; fix: correct the name",
		name.Name.O, strings.Join(owners, " or "), suggest.Clause(name.Name.O, columns))
}
