package query

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/format"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
)

// Where is the where of a table rule.
type Where struct {
	// Columns are all that it names.
	Columns []string

	sql string
}

// ParseWhere parses a condition on one row.
func ParseWhere(condition string) (*Where, error) {
	sql, names, err := Placeholders(condition)
	if err != nil {
		return nil, fmt.Errorf("where %w", err)
	} else if len(names) > 0 {
		return nil, fmt.Errorf("where has the placeholder {%s}; fix: compare columns with constants, or use a query rule", names[0])
	}
	w := &Where{sql: sql}
	e, err := w.parse()
	if err != nil {
		return nil, fmt.Errorf("where %w", err)
	}
	e.Accept(walker(func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.ColumnName:
			if !text.ContainsFold(w.Columns, n.Name.O) {
				w.Columns = append(w.Columns, n.Name.O)
			}
		case *ast.SubqueryExpr, *ast.AggregateFuncExpr, *ast.WindowFuncExpr:
			err = errors.New("where reads other rows than the changed one; fix: use a query rule")
		}
		return true
	}))
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (w *Where) parse() (ast.ExprNode, error) {
	// No database is needed, but with none a subquery would get the wrong error.
	tree, problems := parse("SELECT 1 FROM DUAL WHERE "+w.sql, "any")
	if len(problems) > 0 {
		return nil, problems[0]
	}
	n, ok := tree.root.(*ast.SelectStmt)
	if !ok || n.GroupBy != nil || n.Having != nil || n.WindowSpecs != nil || tree.ordered || tree.limited {
		return nil, errors.New("is more than a condition; fix: keep only the condition, as in deleted_at IS NULL")
	}
	return n.Where, nil
}

// On returns the condition for a table's rows, which is nil if no row can be told to fail. The notes say which parts
// cannot be judged outside the server, and so let every row pass.
func (w *Where) On(table *canal.Table) (_ *Condition, notes []string, _ error) {
	for _, name := range w.Columns {
		if err := table.MissingColumn(name, "where"); err != nil {
			return nil, nil, err
		}
	}
	e, err := w.parse()
	if err != nil {
		return nil, nil, fmt.Errorf("where %w", err)
	}
	p := newPlanner(&Query{}, &canal.Catalog{FoldCase: true}, nil)
	holds := p.predicate(e, true, &scope{from: p.table(table, table.Name).fields}).holds
	if p.err != nil {
		return nil, nil, fmt.Errorf("where %w", p.err)
	} else if len(holds) == 0 {
		return nil, nil, errors.New("where is never true, so no change would count; fix: correct it, or remove the rule")
	}
	for _, e := range p.unjudged {
		var sql strings.Builder
		const flags = format.RestoreStringSingleQuotes | format.RestoreKeyWordUppercase | format.RestoreStringWithoutCharset |
			format.RestoreSpacesAroundBinaryOperation
		if bare(e).Restore(format.NewRestoreCtx(flags, &sql)) != nil {
			sql.Reset()
		}
		notes = appendNew(notes, fmt.Sprintf("only the server can judge %q in where, so every row of %s is taken to pass that part", sql.String(), table.Name))
	}
	var tests []*test
	for _, f := range holds.common()[0] {
		if f.kind == tested {
			tests = append(tests, f.test)
		}
	}
	return conditionOf(tests, func(c *column) *column { return c }), notes, nil
}
