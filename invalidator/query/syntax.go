package query

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
	driver "github.com/pingcap/tidb/pkg/parser/test_driver"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
)

var (
	errTooLong   = fmt.Errorf("is longer than %s bytes; fix: shorten it, as by leaving out conditions, which only deletes more", text.Number(maxBytes))
	errTooDeep   = fmt.Errorf("is nested more than %d deep; fix: simplify it, as with IN for a chain of ORs", maxDepth)
	errNotSelect = errors.New("is not a SELECT; fix: give the SELECT that the cached value is made from")

	syntaxErrorPlace = regexp.MustCompile(`(?s)near "(.{0,40}).*"`)
	systemDatabases  = []string{"information_schema", "performance_schema", "mysql", "sys"}
)

// tree is a parsed SELECT, and what can be told of it without the database. Walking its nodes writes to them, so it is
// for one goroutine.
type tree struct {
	root     ast.Node
	database string
	tables   []canal.TableName
	// ctes has the CTE that a name stands for, if any.
	ctes map[*ast.TableName]*ast.CommonTableExpression
	// equated and counts have the offsets of the placeholders that are equated with a column, and of those in a LIMIT.
	equated, counts map[int]bool
	// switches has the offsets of those that are tested by themselves, as an optional filter's is.
	switches         map[int]bool
	limited, ordered bool
	// timed and random have the functions that make its result change by itself.
	timed, random []string
}

// parse returns no tree for what is not a SELECT. Each problem starts with a verb.
func parse(sql, database string) (_ *tree, problems []error) {
	root, err := parseSelect(sql)
	if err != nil {
		return nil, []error{err}
	}
	in := inspector{tree: &tree{
		root: root, database: database,
		ctes: map[*ast.TableName]*ast.CommonTableExpression{}, equated: map[int]bool{}, counts: map[int]bool{},
		switches: map[int]bool{},
	}}
	root.Accept(&in)
	_, order, limit := clauses(root)
	in.ordered, in.limited = order != nil, limit != nil
	return in.tree, in.problems
}

func parseSelect(sql string) (_ ast.Node, err error) {
	if len(sql) > maxBytes {
		return nil, errTooLong
	}
	defer func() {
		// The parser's driver panics at a number of more than 81 digits.
		if recover() != nil {
			err = errors.New("has a constant that cannot be parsed; fix: put very long numbers in quotes")
		}
	}()
	statements, _, err := parser.New().ParseSQL(respelled(sql))
	if err != nil {
		place := ": " + text.Key(err.Error())
		if match := syntaxErrorPlace.FindStringSubmatch(err.Error()); match != nil && match[1] == "" {
			place = " at its end"
		} else if match != nil {
			place = fmt.Sprintf(" near %q", match[1])
		}
		return nil, fmt.Errorf("cannot be parsed%s; fix: correct it or, if the server takes it, write a simpler SELECT that reads the same rows and columns", place)
	}
	if len(statements) > 1 {
		return nil, errors.New("has several statements in one text; fix: make query a list, with one SELECT in each item")
	} else if len(statements) == 1 {
		switch statements[0].(type) {
		case *ast.SelectStmt, *ast.SetOprStmt:
			return statements[0], nil
		}
	}
	return nil, errNotSelect
}

// clauses returns the clauses that every kind of query can have.
func clauses(node ast.Node) (*ast.WithClause, *ast.OrderByClause, *ast.Limit) {
	switch n := node.(type) {
	case *ast.SelectStmt:
		return n.With, n.OrderBy, n.Limit
	case *ast.SetOprStmt:
		return n.With, n.OrderBy, n.Limit
	case *ast.SetOprSelectList:
		return n.With, n.OrderBy, n.Limit
	}
	return nil, nil, nil
}

func (t *tree) tableName(n *ast.TableName) canal.TableName {
	if n.Schema.O == "" {
		return canal.TableName{Database: t.database, Table: n.Name.O}
	}
	return canal.TableName{Database: n.Schema.O, Table: n.Name.O}
}

// inspector fills in a tree.
type inspector struct {
	*tree
	problems []error
	// visible has the CTEs in scope, and entered how many there were at each node that is being visited.
	visible []*ast.CommonTableExpression
	entered []int
}

func (in *inspector) refuse(err error) {
	const most = 10
	if len(in.problems) < most && !slices.ContainsFunc(in.problems, func(had error) bool { return had.Error() == err.Error() }) {
		in.problems = append(in.problems, err)
	}
}

// Enter implements [ast.Visitor].
func (in *inspector) Enter(node ast.Node) (_ ast.Node, skip bool) {
	in.entered = append(in.entered, len(in.visible))
	if len(in.entered) > maxDepth {
		in.refuse(errTooDeep)
		return node, true
	}
	for _, e := range testedAlone(node) {
		if marker, ok := bare(e).(*driver.ParamMarkerExpr); ok {
			in.switches[marker.Offset] = true
		}
	}
	switch n := node.(type) {
	case *ast.SelectStmt:
		switch {
		case n.SelectIntoOpt != nil:
			in.refuse(errors.New("has INTO; fix: remove it"))
		case n.Kind != ast.SelectStmtKindSelect:
			in.refuse(errors.New("has a TABLE or VALUES statement; fix: write it as a SELECT"))
		case n.From != nil && mayBeRegrouped(n.From.TableRefs, slices.ContainsFunc(n.Fields.Fields, isBareStar)):
			in.refuse(errors.New("has a JOIN with no ON beside a join in parentheses, which can be read in two ways; fix: give it ON TRUE"))
		}
	case *ast.WithClause:
		if n.IsRecursive {
			in.visible = append(in.visible, n.CTEs...)
		}
	case *ast.TableName:
		in.table(n)
	case *ast.VariableExpr:
		in.refuse(fmt.Errorf("uses the variable %s, whose changes are not logged; fix: write its value, or a placeholder", text.Key(n.Name)))
	case *ast.FuncCallExpr:
		in.call(n)
		return node, slices.Contains(sequenceFunctions, n.FnName.L)
	case *ast.Limit:
		for _, count := range []ast.ExprNode{n.Count, n.Offset} {
			if marker, ok := count.(*driver.ParamMarkerExpr); ok {
				in.counts[marker.Offset] = true
			}
		}
	}
	for _, pair := range equatedIn(node) {
		in.equated[pair.marker.Offset] = true
	}
	return node, false
}

// Leave implements [ast.Visitor].
func (in *inspector) Leave(node ast.Node) (_ ast.Node, ok bool) {
	last := len(in.entered) - 1
	switch n := node.(type) {
	case *ast.CommonTableExpression:
		in.visible = append(in.visible, n)
	case *ast.WithClause:
	default:
		in.visible = in.visible[:in.entered[last]]
	}
	in.entered = in.entered[:last]
	return node, true
}

func (in *inspector) table(n *ast.TableName) {
	for _, cte := range slices.Backward(in.visible) {
		if n.Schema.O == "" && cte.Name.L == n.Name.L {
			if cte.Name.O != n.Name.O {
				in.refuse(fmt.Errorf("has %s and the CTE %s, which only some servers take for one; fix: spell them alike, or rename the CTE", n.Name.O, cte.Name.O))
			}
			in.ctes[n] = cte
			return
		}
	}
	switch name := in.tableName(n); {
	case name.Database == "":
		in.refuse(fmt.Errorf("does not say which database has %s; fix: add database to the rule, or write DATABASE.%[1]s", name.Table))
	case text.ContainsFold(systemDatabases, name.Database):
		in.refuse(fmt.Errorf("reads %s, whose changes are not logged as rows; fix: leave it out, and give the key a TTL", name))
	default:
		in.tables = appendNew(in.tables, name)
	}
}

func (in *inspector) call(n *ast.FuncCallExpr) {
	switch name := n.FnName.L; {
	case n.Schema.O != "":
		in.refuse(storedFunction(n.Schema.O + "." + n.FnName.O))
	case slices.Contains(timeFunctions, name), name == "unix_timestamp" && len(n.Args) == 0:
		in.timed = appendNew(in.timed, strings.ToUpper(name)+"()")
	case slices.Contains(randomFunctions, name):
		in.random = appendNew(in.random, strings.ToUpper(name)+"()")
	case slices.Contains(sequenceFunctions, name):
		in.refuse(errors.New("uses a sequence, whose changes are not logged as rows; fix: leave it out"))
	case name == "found_rows":
		in.refuse(errors.New("calls FOUND_ROWS(), which depends on another statement; fix: leave it out, or count the rows with SELECT COUNT(*)"))
	case slices.Contains(sessionFunctions, name):
		in.refuse(fmt.Errorf("calls %s(), which depends on more than the tables; fix: write its value, or a placeholder", strings.ToUpper(name)))
	case !slices.Contains(pureFunctions, name):
		in.refuse(storedFunction(n.FnName.O))
	}
}

func isBareStar(f *ast.SelectField) bool { return f.WildCard != nil && f.WildCard.Table.O == "" }

// mayBeRegrouped reports whether the parser may have changed the meaning of a join. In a JOIN (b LEFT JOIN c ...) JOIN d,
// it moves a into the parentheses. That changes what USING and NATURAL see, and can change the order of a *.
func mayBeRegrouped(node ast.ResultSetNode, star bool) bool {
	join, ok := node.(*ast.Join)
	if !ok {
		return false
	}
	inner, _ := join.Left.(*ast.Join)
	inParentheses, harmed := inner != nil && inner.ExplicitParens && join.Right != nil, false
	for ; inParentheses && inner != nil; inner, _ = inner.Left.(*ast.Join) {
		byName := inner.NaturalJoin || len(inner.Using) > 0
		if harmed && inner.Right != nil && !byName && inner.On == nil && !inner.ExplicitParens {
			return true
		}
		harmed = harmed || byName || star && inner.Tp == ast.LeftJoin
	}
	return mayBeRegrouped(join.Left, star) || mayBeRegrouped(join.Right, star)
}

func storedFunction(name string) error {
	return fmt.Errorf("calls %s(), which is no known built-in function, and a stored function can read any table; "+
		"fix: put its arguments in its place, and add the SELECTs of its body to the query", name)
}

// equated is a placeholder, and the column or subquery that it is equated with.
type equated struct {
	marker *driver.ParamMarkerExpr
	other  ast.ExprNode
}

// equatedIn returns what a node itself equates with placeholders.
func equatedIn(node ast.Node) (pairs []equated) {
	var left ast.ExprNode
	var right []ast.ExprNode
	switch n := node.(type) {
	case *ast.BinaryOperationExpr:
		if n.Op == opcode.EQ || n.Op == opcode.NullEQ {
			left, right = n.L, []ast.ExprNode{n.R}
		}
	case *ast.CompareSubqueryExpr:
		if n.Op == opcode.EQ {
			left, right = n.L, []ast.ExprNode{n.R}
		}
	case *ast.PatternInExpr:
		left, right = n.Expr, n.List
		if n.Sel != nil {
			right = []ast.ExprNode{n.Sel}
		}
	}
	add := func(a, b ast.ExprNode) {
		switch b.(type) {
		case *ast.ColumnNameExpr, *ast.SubqueryExpr:
			if marker, ok := a.(*driver.ParamMarkerExpr); ok {
				pairs = append(pairs, equated{marker, b})
			}
		}
	}
	values := elements(left)
	for _, item := range right {
		others := elements(item)
		if len(right) == 1 && len(others) == 1 { // A subquery stands for each of its columns.
			others = slices.Repeat(others, len(values))
		}
		for i := range min(len(values), len(others)) {
			add(values[i], others[i])
			add(others[i], values[i])
		}
	}
	return pairs
}

// testedAlone returns the operands that a node tests for NULL or against a constant. A placeholder among them has a
// meaning for a value that no column holds, as in {state} = 'all' OR state = {state}.
func testedAlone(node ast.Node) []ast.ExprNode {
	var operands []ast.ExprNode
	switch n := node.(type) {
	case *ast.IsNullExpr:
		return []ast.ExprNode{n.Expr}
	case *ast.FuncCallExpr:
		if slices.Contains([]string{ast.Coalesce, ast.Ifnull, ast.IsNull, ast.Nullif}, n.FnName.L) {
			return n.Args
		}
	case *ast.CaseExpr:
		return []ast.ExprNode{n.Value}
	case *ast.BinaryOperationExpr:
		if n.Op == opcode.EQ || n.Op == opcode.NE || n.Op == opcode.NullEQ {
			operands = []ast.ExprNode{n.L, n.R}
		}
	case *ast.PatternInExpr:
		if slices.ContainsFunc(n.List, isConstant) {
			return []ast.ExprNode{n.Expr}
		}
	}
	if slices.ContainsFunc(operands, isConstant) {
		return operands
	}
	return nil
}

// elements returns the values of a row, or else the one expression, with no parentheses around them.
func elements(e ast.ExprNode) (values []ast.ExprNode) {
	row, ok := bare(e).(*ast.RowExpr)
	if !ok {
		return []ast.ExprNode{bare(e)}
	}
	for _, value := range row.Values {
		values = append(values, bare(value))
	}
	return values
}

func bare(e ast.ExprNode) ast.ExprNode {
	for {
		parentheses, ok := e.(*ast.ParenthesesExpr)
		if !ok {
			return e
		}
		e = parentheses.Expr
	}
}

// walker visits nodes, and the children of those for which it returns true.
type walker func(ast.Node) bool

// Enter implements [ast.Visitor].
func (w walker) Enter(node ast.Node) (_ ast.Node, skip bool) { return node, !w(node) }

// Leave implements [ast.Visitor].
func (w walker) Leave(node ast.Node) (_ ast.Node, ok bool) { return node, true }
