package query

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	driver "github.com/pingcap/tidb/pkg/parser/test_driver"
)

// operand is an expression that gives a value. It is a column, a parameter, a constant, or else none of these.
type operand struct {
	field
	parameter *int
	constant  *constant
	// reads are the columns that its value depends on.
	reads []*column
	// subqueries are those in it.
	subqueries part
}

func (p *planner) operand(e ast.ExprNode, s *scope) (o operand) {
	o.subqueries.holds, o.nullable = always, true
	if !p.count(1) {
		return o
	}
	switch n := bare(e).(type) {
	case *ast.ColumnNameExpr:
		o.field, o.reads = p.resolve(n.Name, s)
	case *driver.ParamMarkerExpr:
		if at, ok := slices.BinarySearch(p.current.offsets, n.Offset); ok {
			o.parameter, o.nullable = &p.current.Parameters[at], false
		}
	default:
		o.constant = constantOf(n)
		if o.constant != nil {
			o.nullable = o.constant.kind == nullConstant
		} else {
			o.reads, o.subqueries = p.contents(n, s)
		}
	}
	return o
}

// needed reads what is not understood further, and on which the result depends.
func (p *planner) needed(node ast.Node, s *scope) part {
	reads, subqueries := p.contents(node, s)
	need(reads...)
	return subqueries
}

// contents returns the columns that an expression reads, and its subqueries, of which nothing is taken to hold.
func (p *planner) contents(root ast.Node, s *scope) (reads []*column, _ part) {
	subqueries := []part{{holds: always}}
	var walk walker
	walk = func(node ast.Node) bool {
		if !p.count(1) {
			return false
		}
		p.noteSources(node, s)
		switch n := node.(type) {
		case *ast.ColumnName:
			_, columns := p.resolve(n, s)
			reads = append(reads, columns...)
		case *ast.ExistsSubqueryExpr:
			subqueries = append(subqueries, p.query(n.Sel, s).part)
			return false
		case *ast.SubqueryExpr:
			r := p.query(n, s)
			reads, subqueries = append(reads, r.columns()...), append(subqueries, r.part)
			return false
		case *ast.WindowFuncExpr:
			s.windowed = true
		case *ast.PositionExpr: // As in GROUP_CONCAT(a ORDER BY 1), or in a window.
			p.count(len(s.selected))
			reads = append(reads, relation{fields: s.selected}.columns()...)
		case *ast.MatchAgainst:
			subqueries = append(subqueries, p.relevance(n, s))
		case *ast.AggregateFuncExpr:
			hadReads, hadSubqueries := len(reads), len(subqueries)
			for _, argument := range n.Args {
				argument.Accept(walk)
			}
			if n.Order != nil {
				n.Order.Accept(walk)
			}
			s.aggregate(reads[hadReads:], len(subqueries) > hadSubqueries)
			return false
		}
		return true
	}
	root.Accept(walk)
	return reads, anyOf(subqueries...)
}

// aggregate marks the SELECTs that an aggregate of these columns may belong to: one of only outer columns is the
// outer query's.
func (s *scope) aggregate(reads []*column, hasSubquery bool) {
	for ; s != nil; s = s.outer {
		s.aggregated = true
		if len(reads) == 0 && !hasSubquery || slices.ContainsFunc(reads, s.inputs.has) {
			return
		}
	}
}

// relevance is for a full-text score, which depends on the words of every row of the table.
func (p *planner) relevance(n *ast.MatchAgainst, s *scope) part {
	var r relation
	for _, name := range n.ColumnNames {
		_, columns := p.resolve(name, s)
		for _, c := range columns {
			if c.Table == nil || r.fields == nil && !p.admits() {
				continue
			} else if r.fields == nil {
				r = p.table(c.Table, c.Table.Name)
			}
			need(relation{fields: p.matching(r.fields, "", "", c.Column.Name)}.columns()...)
		}
	}
	return r.part
}

// noteSources remembers the columns that a node equates with parameters.
func (p *planner) noteSources(node ast.Node, s *scope) {
	for _, pair := range equatedIn(node) {
		if _, isColumn := pair.other.(*ast.ColumnNameExpr); isColumn {
			if parameter := p.operand(pair.marker, s).parameter; parameter != nil {
				for _, c := range p.operand(pair.other, s).reads {
					p.offerSource(*parameter, c.Source)
				}
			}
		}
	}
}
