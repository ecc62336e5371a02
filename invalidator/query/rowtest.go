package query

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/mysql"

	"github.com/cachecanal/cachecanal/canal"
)

// test is a condition on one row. It has no NOT, so all that is ever asked is whether it is certainly not true.
type test struct {
	// parts must all be true or, if either is set, one of them.
	parts  []*test
	either bool

	// A test with no parts reads one column or two. Its SQL is the first, the text, and any second.
	columns []*column
	text    string
	fails   func(a, b canal.Value) bool
	// bySpelling is set if it can tell equal values apart, and so says nothing of an equal column.
	bySpelling bool
}

func (t *test) formula() formula {
	f := &fact{kind: tested, test: t, columns: t.appendColumns(nil)}
	for _, c := range f.columns {
		if t.failsForNull(c) {
			f.notNull = append(f.notNull, c)
		}
	}
	return f.formula()
}

func (t *test) appendColumns(columns []*column) []*column {
	for _, part := range t.parts {
		columns = part.appendColumns(columns)
	}
	return appendNew(columns, t.columns...)
}

func (t *test) failsForNull(c *column) bool {
	if t.fails != nil {
		null := canal.Value{State: canal.Null}
		return slices.Contains(t.columns, c) && t.fails(null, null)
	}
	return t.either != slices.ContainsFunc(t.parts, func(part *test) bool { return part.failsForNull(c) != t.either })
}

// valueTest returns a test that NULL fails, as does a value for which fails is true.
func valueTest(c *column, text string, fails func([]byte) bool) *test {
	return &test{columns: []*column{c}, text: text, fails: func(v, _ canal.Value) bool {
		return v.State == canal.Null || v.State == canal.Known && fails(v.Text)
	}}
}

// constantTest returns nil if the comparison cannot be judged.
func constantTest(c *column, accepted outcomes, k *constant) *test {
	if !hasText(c.Column) {
		return nil
	}
	text := " " + accepted.String() + " " + k.String()
	if k.kind == nullConstant {
		return valueTest(c, text, func([]byte) bool { return true })
	} else if compare := against(c.Column, k); compare != nil && tells(c.Column, accepted) {
		return valueTest(c, text, func(value []byte) bool { return compare(value)&accepted == 0 })
	}
	return nil
}

// tells reports whether comparers know enough for an operator: they do not know the order of texts.
func tells(c *canal.Column, accepted outcomes) bool {
	return c.Kind() != canal.KindText && c.Kind() != canal.KindEnum || accepted == same || accepted == less|greater
}

// columnsTest is for columns that are alike. It returns nil if the comparison cannot be judged.
func columnsTest(a *column, accepted outcomes, b *column) *test {
	compare := comparerOf(a.Column)
	if compare == nil || !tells(a.Column, accepted) {
		return nil
	}
	return &test{columns: []*column{a, b}, text: " " + accepted.String() + " ", fails: func(x, y canal.Value) bool {
		return x.State == canal.Null || y.State == canal.Null ||
			x.State == canal.Known && y.State == canal.Known && compare(x.Text, y.Text)&accepted == 0
	}}
}

// listTest joins the tests of one column that make up IN or, if in is false, NOT IN.
func listTest(tests []*test, in bool, list string) *test {
	text := " IN (" + list + ")"
	if !in {
		text = " NOT" + text
	}
	return &test{columns: tests[0].columns, text: text, fails: func(v, _ canal.Value) bool {
		return in != slices.ContainsFunc(tests, func(t *test) bool { return t.fails(v, v) != in })
	}}
}

func nullTest(c *column, null bool) *test {
	if !null {
		return valueTest(c, " IS NOT NULL", func([]byte) bool { return false })
	}
	// IS NULL finds the zero date in a NOT NULL column.
	dated := slices.Contains([]canal.Kind{canal.KindDate, canal.KindDateTime, canal.KindTimestamp}, c.Column.Kind())
	return &test{columns: []*column{c}, text: " IS NULL", fails: func(v, _ canal.Value) bool {
		return v.State == canal.Known && (!dated || !isZeroDate(v.Text))
	}}
}

// likeTest is for LIKE or, if like is false, NOT LIKE. It returns nil if that cannot be judged.
func likeTest(c *column, n *ast.PatternLikeOrIlikeExpr, like bool) *test {
	if c == nil || !hasText(c.Column) || c.Column.Kind() != canal.KindText || !n.IsLike {
		return nil
	}
	collation, pattern, text := collationOf(c.Column), n.Pattern, " LIKE "
	// A view's definition has BINARY as a cast.
	if cast, ok := bare(pattern).(*ast.FuncCastExpr); ok && (cast.FunctionType == ast.CastBinaryOperator ||
		cast.Tp.GetType() == mysql.TypeVarString && cast.Tp.GetCharset() == "binary" && cast.Tp.GetFlen() < 0) {
		collation.ignoresCase, pattern, text = false, cast.Expr, " LIKE BINARY "
	}
	k := constantOf(pattern)
	// Servers differ on an empty ESCAPE, on a wildcard as one, and on one that ends the pattern.
	if !collation.plain || k == nil || k.kind != stringConstant || !printable([]byte(k.text)) ||
		!strings.ContainsRune(`\!/|#=^~`, rune(n.Escape)) || strings.HasSuffix(k.text, string(n.Escape)) {
		return nil
	}
	matcher, err := regexp.Compile(likeSyntax(k.text, n.Escape, collation.ignoresCase))
	if err != nil {
		return nil
	}
	text += k.String()
	if n.Escape != '\\' {
		text += " ESCAPE '" + string(n.Escape) + "'"
	}
	if !like {
		text = " NOT" + text
	}
	t := valueTest(c, text, func(value []byte) bool { return printable(value) && matcher.Match(value) != like })
	t.bySpelling = true
	return t
}

// likeSyntax returns the regular expression for a LIKE pattern.
func likeSyntax(pattern string, escape byte, ignoreCase bool) string {
	var out strings.Builder
	if ignoreCase {
		out.WriteString("(?i)")
	}
	out.WriteByte('^')
	for i := 0; i < len(pattern); i++ {
		switch pattern[i] {
		case '%':
			out.WriteString(".*")
		case '_':
			out.WriteByte('.')
		case escape:
			i++
			fallthrough
		default:
			out.WriteString(regexp.QuoteMeta(pattern[i : i+1]))
		}
	}
	return out.String() + "$"
}
