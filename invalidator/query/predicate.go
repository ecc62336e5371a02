package query

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
)

var operators = map[opcode.Op]outcomes{
	opcode.EQ: same, opcode.NE: less | greater, opcode.LT: less, opcode.LE: less | same, opcode.GT: greater, opcode.GE: greater | same,
}

// predicate reads a condition of which it matters only whether it has the wanted truth. NULL has neither.
func (p *planner) predicate(e ast.ExprNode, want bool, s *scope) part {
	if !p.count(1) {
		return part{holds: always}
	}
	switch n := bare(e).(type) {
	case *ast.UnaryOperationExpr:
		if n.Op == opcode.Not || n.Op == opcode.Not2 {
			return p.predicate(n.V, !want, s)
		}
	case *ast.IsTruthExpr:
		if n.Not != want {
			return p.predicate(n.Expr, n.True != 0, s)
		}
	case *ast.BinaryOperationExpr:
		if n.Op == opcode.LogicAnd || n.Op == opcode.LogicOr {
			var parts []part
			for _, term := range terms(n, n.Op, nil) {
				parts = append(parts, p.predicate(term, want, s))
			}
			if (n.Op == opcode.LogicAnd) == want {
				return p.allOf(parts...)
			}
			return anyOf(parts...)
		}
	}
	p.noteSources(bare(e), s)
	result := p.simple(bare(e), want, s)
	if slices.ContainsFunc(result.holds, func(a alternative) bool {
		return !slices.ContainsFunc(a, func(f *fact) bool { return f.kind != present })
	}) && !isConstant(e) {
		p.unjudged = append(p.unjudged, e)
	}
	return result
}

func isConstant(e ast.ExprNode) bool {
	if n, ok := bare(e).(*ast.BinaryOperationExpr); ok {
		return isConstant(n.L) && isConstant(n.R)
	}
	return constantOf(e) != nil
}

// terms appends the operands of a chain of one operator.
func terms(e ast.ExprNode, op opcode.Op, list []ast.ExprNode) []ast.ExprNode {
	if n, ok := bare(e).(*ast.BinaryOperationExpr); ok && n.Op == op {
		return terms(n.R, op, terms(n.L, op, list))
	}
	return append(list, e)
}

// simple reads a condition with no AND, OR or NOT at its top.
func (p *planner) simple(e ast.ExprNode, want bool, s *scope) part {
	subqueries := []part{{holds: always}}
	read := func(expressions ...ast.ExprNode) (operands []operand) {
		for _, e := range expressions {
			o := p.operand(e, s)
			need(o.reads...)
			operands, subqueries = append(operands, o), append(subqueries, o.subqueries)
		}
		return operands
	}
	holds := always
	switch n := e.(type) {
	case *ast.ExistsSubqueryExpr:
		r := p.query(n.Sel, s)
		if n.Not == want {
			r.holds = always
		}
		return r.part
	case *ast.CompareSubqueryExpr:
		if n.Op != opcode.EQ && n.Op != opcode.NE || n.All == (n.Op == opcode.EQ) {
			return p.needed(n, s)
		}
		in := p.inSubquery(read(elements(n.L)...), n.R, n.All != want, s)
		holds, subqueries = in.holds, append(subqueries, in)
	case *ast.PatternInExpr:
		left := read(elements(n.Expr)...)
		if n.Sel != nil {
			in := p.inSubquery(left, n.Sel, n.Not != want, s)
			holds, subqueries = in.holds, append(subqueries, in)
			break
		}
		var list [][]operand
		for _, item := range n.List {
			list = append(list, read(elements(item)...))
		}
		holds = p.inList(left, list, n.Not != want)
	case *ast.BinaryOperationExpr:
		accepted, ok := operators[n.Op]
		if !ok && n.Op != opcode.NullEQ {
			return p.needed(n, s)
		} else if !want {
			accepted = anyOutcome &^ accepted
		}
		left, right := elements(n.L), elements(n.R)
		if _, ok := left[0].(*ast.SubqueryExpr); ok {
			left, right = right, left
		}
		if scalar, ok := right[0].(*ast.SubqueryExpr); ok && accepted == same && len(right) == 1 {
			r := p.query(scalar, s)
			need(r.columns()...)
			// Any second row is an error, so the equality does not narrow the subquery.
			holds, subqueries = and(r.holds, p.equalRows(read(left...), operandsOf(r))), append(subqueries, r.part)
			break
		}
		a, b := read(elements(n.L)...), read(elements(n.R)...)
		switch {
		case n.Op == opcode.NullEQ:
			if len(a) == 1 && len(b) == 1 {
				holds = p.nullSafe(a[0], b[0], want)
			}
		case accepted == same:
			holds = p.equalRows(a, b)
		case len(a) == 1 && len(b) == 1:
			holds = p.compare(a[0], accepted, b[0])
		}
	case *ast.BetweenExpr:
		holds = p.between(read(n.Expr, n.Left, n.Right), n.Not != want)
	case *ast.IsNullExpr:
		holds = isNull(read(n.Expr)[0], n.Not != want)
	case *ast.PatternLikeOrIlikeExpr:
		o := read(n.Expr, n.Pattern)[0]
		holds = notNull(o.column)
		if t := likeTest(o.column, n, n.Not != want); t != nil && !o.ofGroup {
			holds = t.formula()
		}
	case *ast.MatchAgainst:
		if !n.Modifier.IsBooleanMode() {
			return p.needed(n, s)
		}
		// Whether a row matches does not depend on the others, as its score does.
		for _, name := range n.ColumnNames {
			read(&ast.ColumnNameExpr{Name: name})
		}
		read(n.Against)
	default:
		accepted := same
		if want {
			accepted = less | greater
		}
		holds = p.compare(read(e)[0], accepted, operand{constant: &constant{kind: numberConstant, text: "0"}})
	}
	return part{holds, anyOf(subqueries...).visit}
}

func operandsOf(r relation) (operands []operand) {
	for _, f := range r.fields {
		operands = append(operands, operand{field: f})
	}
	return operands
}

// inSubquery reads IN or, if in is false, NOT IN.
func (p *planner) inSubquery(left []operand, subquery ast.ExprNode, in bool, s *scope) part {
	r := p.query(subquery, s)
	need(r.columns()...)
	right := operandsOf(r)
	match := p.equalRows(left, right)
	if in {
		return p.allOf(part{holds: match}, r.part)
	}
	// A NULL on either side makes NOT IN unknown, whatever the other is.
	effects := []formula{match}
	for _, o := range slices.Concat(left, right) {
		if o.nullable {
			effects = append(effects, isNull(o, true))
		}
	}
	return part{always, func(effect formula) { r.under(effect, or(effects...)) }}
}

func (p *planner) equalRows(a, b []operand) formula {
	holds := always
	if len(a) == len(b) {
		for i := range a {
			holds = and(holds, p.compare(a[i], same, b[i]))
		}
	}
	return holds
}

// inList reads IN or, if in is false, NOT IN.
func (p *planner) inList(left []operand, list [][]operand, in bool) formula {
	if slices.ContainsFunc(list, func(row []operand) bool { return len(row) != len(left) }) || !in && len(left) > 1 {
		return always
	}
	for i, first := range left {
		all := []operand{first}
		for _, row := range list {
			all = append(all, row[i])
		}
		if !ofOneType(all) {
			return notNull(first.column)
		}
	}
	accepted := same
	if !in {
		accepted = less | greater
	}
	var each []formula
	var tests []*test
	var constants []string
	for _, row := range list {
		switch {
		case len(left) == 1 && left[0].column != nil && row[0].constant != nil:
			tests, constants = append(tests, constantTest(left[0].column, accepted, row[0].constant)), append(constants, row[0].constant.String())
		case in:
			each = append(each, p.equalRows(left, row))
		default:
			each = append(each, p.compare(left[0], accepted, row[0]))
		}
	}
	if len(tests) == 1 {
		each = append(each, tests[0].formula())
	} else if len(tests) > 1 {
		each = append(each, listTest(tests, in, strings.Join(constants, ", ")).formula())
	}
	if in {
		return or(each...)
	}
	return and(each...)
}

// ofOneType reports whether the operands of IN or BETWEEN are compared as each pair alone would be. The server may
// convert them all if one is of another type.
func ofOneType(operands []operand) bool {
	at := slices.IndexFunc(operands, func(o operand) bool { return o.column != nil })
	if at < 0 {
		return false
	}
	c := operands[at].column
	var kinds []constantKind
	for _, o := range operands {
		switch {
		case o.constant != nil && constantTest(c, same, o.constant) != nil:
			if o.constant.kind != nullConstant {
				kinds = appendNew(kinds, o.constant.kind)
			}
		case o.parameter == nil && (o.column == nil || !alike(c.Column, o.Column)):
			return false
		}
	}
	return len(kinds) < 2
}

func (p *planner) between(o []operand, within bool) formula {
	if !ofOneType(o) || slices.ContainsFunc(o, func(o operand) bool { return o.parameter != nil }) {
		return notNull(o[0].column)
	} else if within {
		return and(p.compare(o[0], greater|same, o[1]), p.compare(o[0], less|same, o[2]))
	}
	return or(p.compare(o[0], less, o[1]), p.compare(o[0], greater, o[2]))
}

// nullSafe reads <=>.
func (p *planner) nullSafe(a, b operand, want bool) formula {
	if a.column == nil {
		a, b = b, a
	}
	switch {
	case b.constant != nil && b.constant.kind == nullConstant:
		return isNull(a, want)
	case !want && b.constant != nil:
		return or(p.compare(a, less|greater, b), isNull(a, true))
	case !want:
		return always
	case a.nullable && (b.nullable || b.parameter != nil):
		return or(p.compare(a, same, b), and(isNull(a, true), isNull(b, true)))
	}
	return p.compare(a, same, b)
}

func isNull(o operand, null bool) formula {
	if o.column != nil && hasText(o.Column) {
		return nullTest(o.column, null).formula()
	} else if null {
		return always
	}
	return notNull(o.column)
}

// compare returns what holds if the comparison of two operands has one of the accepted outcomes.
func (p *planner) compare(a operand, accepted outcomes, b operand) formula {
	if a.column == nil {
		a, b, accepted = b, a, accepted.reversed()
	}
	var t *test
	switch {
	case a.column == nil:
		if a.constant != nil && b.constant != nil && a.constant.kind == numberConstant && b.constant.kind == numberConstant &&
			compareNumbers([]byte(a.constant.text), []byte(b.constant.text))&accepted == 0 {
			return nil
		}
	case b.constant != nil:
		t = constantTest(a.column, accepted, b.constant)
	case b.parameter != nil && accepted == same:
		p.offerSource(*b.parameter, a.Source)
		columns := []*column{a.column}
		return (&fact{kind: bound, columns: columns, notNull: columns, parameter: *b.parameter}).formula()
	case b.column == nil || !alike(a.Column, b.Column):
	case a.owner == b.owner && (accepted != same || a.owner.table != nil):
		t = columnsTest(a.column, accepted, b.column)
	case accepted == same:
		columns := []*column{a.column, b.column}
		return (&fact{kind: equal, columns: columns, notNull: columns}).formula()
	}
	if t != nil {
		return t.formula()
	}
	return notNull(a.column, b.column)
}
