package query

import (
	"errors"
	"fmt"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/cachecanal/cachecanal/canal"
)

// query reads a SELECT, or several that are joined by UNION, EXCEPT or INTERSECT.
func (p *planner) query(node ast.Node, outer *scope) relation {
	switch n := node.(type) {
	case *ast.SubqueryExpr:
		return p.query(n.Query, outer)
	case *ast.SelectStmt:
		return p.selection(n, outer)
	case *ast.SetOprStmt, *ast.SetOprSelectList:
		return p.union(n, outer, new([]field))
	}
	p.fail(errNotSelect)
	return nothing
}

func (p *planner) define(with *ast.WithClause, outer *scope) {
	if with != nil {
		for _, cte := range with.CTEs {
			p.definitions[cte] = &definition{outer: outer}
		}
	}
}

func passOn(pairs []*column) formula { return (&fact{kind: passedOn, columns: pairs}).formula() }

func (p *planner) selection(n *ast.SelectStmt, outer *scope) relation {
	if !p.admits() {
		return nothing
	}
	p.define(n.With, outer)
	s := &scope{outer: outer, passes: map[*column]*column{}}
	start := p.columns
	rows := part{holds: always}
	if n.From != nil {
		from := p.from(n.From.TableRefs, outer, nil)
		rows, s.from = from.part, from.fields
	}
	s.inputs = span{start, p.columns}
	if n.Where != nil {
		rows = p.allOf(p.predicate(n.Where, true, s), rows)
	}

	s.late, s.rollup = true, n.GroupBy != nil && n.GroupBy.Rollup
	values := p.selectList(n, s)
	result := relation{fields: s.selected}
	if n.Distinct {
		need(result.columns()...)
	}
	var others []part
	if n.GroupBy != nil {
		for _, item := range n.GroupBy.Items {
			o := p.item(item, s)
			s.groups, others = append(s.groups, o.column), append(others, o.subqueries)
		}
	}
	for i := range n.WindowSpecs {
		others = append(others, p.needed(&n.WindowSpecs[i], s))
	}
	others = append(others, p.order(n.OrderBy, s)...)
	having := part{holds: always}
	if n.Having != nil {
		s.having = true
		having = p.predicate(n.Having.Expr, true, s)
	}

	// A row of the result need not come from any row.
	total := s.rollup || s.aggregated && n.GroupBy == nil
	var pairs []*column
	for i, f := range result.fields {
		inner := s.passes[f.column]
		result.fields[i].nullable = f.nullable || total
		if inner != nil && !total && (n.GroupBy == nil || slices.Contains(s.groups, inner)) {
			pairs = append(pairs, f.column, inner)
		}
	}
	passed, row := passOn(pairs), rows.holds
	result.holds = and(passed, row, having.holds)
	if total {
		row, result.holds = ifPresent(s.inputs, row), always
	}
	result.visit = func(effect formula) {
		// Under a LIMIT or a window function, a row has an effect on others.
		if n.Limit == nil && !s.windowed {
			effect = and(effect, passed)
		}
		rows.under(effect, having.holds)
		for i, f := range result.fields {
			if f.needed {
				values[i].under(effect, row)
			}
		}
		anyOf(append(others, having)...).under(effect, row)
	}
	return result
}

// selectList fills in the scope's selected fields, and returns the subqueries of each.
func (p *planner) selectList(n *ast.SelectStmt, s *scope) (subqueries []part) {
	owner := &use{}
	add := func(name string, o operand) {
		c := p.newColumn(owner, Source{})
		c.reads, s.passes[c] = o.reads, o.column
		if o.column != nil {
			c.Source = o.Source
		}
		s.selected = append(s.selected, field{column: c, name: name, nullable: o.column == nil || o.nullable})
		subqueries = append(subqueries, o.subqueries)
	}
	for _, item := range n.Fields.Fields {
		if star := item.WildCard; star != nil {
			fields := p.matching(s.from, star.Schema.O, star.Table.O, "")
			if len(fields) == 0 {
				p.fail(p.unknownColumn(&ast.ColumnName{Schema: star.Schema, Table: star.Table, Name: ast.NewCIStr("*")}, &scope{from: s.from}))
			}
			if !p.count(len(fields)) {
				break
			}
			for _, f := range fields {
				add(f.name, operand{field: field{column: s.speaksOf(f.column), nullable: f.nullable}, reads: []*column{f.column}})
				p.starred[f.owner] = true
			}
			continue
		}
		name := item.Text()
		if column, ok := bare(item.Expr).(*ast.ColumnNameExpr); ok {
			name = column.Name.Name.O
		} else if c := constantOf(item.Expr); c != nil && c.kind == stringConstant {
			name = c.text
		}
		if item.AsName.O != "" {
			name = item.AsName.O
		}
		add(name, p.operand(item.Expr, s))
	}
	return subqueries
}

// item reads an item of GROUP BY or ORDER BY.
func (p *planner) item(item *ast.ByItem, s *scope) operand {
	position, ok := item.Expr.(*ast.PositionExpr)
	switch {
	case !ok:
		o := p.operand(item.Expr, s)
		need(o.reads...)
		return o
	case position.P != nil: // The placeholder may be any position.
		need(relation{fields: s.selected}.columns()...)
		return operand{}
	case position.N < 1 || position.N > len(s.selected):
		p.fail(fmt.Errorf("sorts or groups by column %d of %d; fix: name the column", position.N, len(s.selected)))
		return operand{}
	}
	c := s.selected[position.N-1].column
	need(c)
	return operand{field: field{column: s.passes[c]}}
}

func (p *planner) order(clause *ast.OrderByClause, s *scope) (subqueries []part) {
	if clause != nil {
		for _, item := range clause.Items {
			subqueries = append(subqueries, p.item(item, s).subqueries)
		}
	}
	return subqueries
}

// union reads a UNION, an EXCEPT or an INTERSECT. In each, a row has an effect only on the rows that equal it. It sets
// first to the fields of the first SELECT before it reads the others.
func (p *planner) union(node ast.Node, outer *scope, first *[]field) relation {
	with, order, limit := clauses(node)
	p.define(with, outer)
	var selects []ast.Node
	switch n := node.(type) {
	case *ast.SetOprStmt:
		selects = []ast.Node{n.SelectList}
	case *ast.SetOprSelectList:
		selects = n.Selects
	}
	var branches []relation
	distinct := false
	for i, n := range selects {
		var branch relation
		if list, ok := n.(*ast.SetOprSelectList); ok && i == 0 {
			branch = p.union(list, outer, first)
		} else {
			branch = p.query(n, outer)
		}
		if i == 0 {
			*first = branch.fields
		} else if len(branch.fields) != len(*first) {
			p.fail(errors.New("combines SELECTs with different numbers of columns; fix: give each the same number"))
		}
		distinct = distinct || i > 0 && operatorBefore(n) != ast.UnionAll
		branches = append(branches, branch)
	}
	if p.err != nil {
		return nothing
	}

	result := relation{fields: p.computed(*first)}
	pairs := make([][]*column, len(branches))
	for i := range result.fields {
		f := &result.fields[i]
		f.Source, f.nullable = (*first)[i].Source, false
		for _, branch := range branches {
			inner := branch.fields[i]
			f.reads, f.nullable = append(f.reads, inner.column), f.nullable || inner.nullable
			if !alike(f.Column, inner.Column) || f.Column.Type == "bit" {
				f.Source = Source{} // The server converts the values.
			} else if f.Column.Kind() == canal.KindDecimal && inner.Column.Capacity > f.Column.Capacity {
				f.Source = inner.Source
			}
		}
		for j, inner := range f.reads {
			if f.Column != nil {
				pairs[j] = append(pairs[j], f.column, inner)
			}
		}
	}
	if distinct {
		need(result.columns()...)
	}
	sorting := anyOf(p.order(order, &scope{outer: outer, selected: result.fields})...)
	var holds []formula
	for i, branch := range branches {
		if operator := operatorBefore(selects[i]); i == 0 || operator == ast.Union || operator == ast.UnionAll {
			holds = append(holds, and(passOn(pairs[i]), branch.holds))
		}
	}
	result.part = part{or(holds...), func(effect formula) {
		sorting.under(effect)
		for i, branch := range branches {
			if limit == nil {
				branch.under(effect, passOn(pairs[i]))
			} else {
				branch.under(effect)
			}
		}
	}}
	return result
}

func operatorBefore(node ast.Node) ast.SetOprType {
	var operator *ast.SetOprType
	switch n := node.(type) {
	case *ast.SelectStmt:
		operator = n.AfterSetOperator
	case *ast.SetOprSelectList:
		operator = n.AfterSetOperator
	}
	if operator == nil {
		return ast.Union
	}
	return *operator
}
