package query

import (
	"regexp"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
)

// Condition is a test of one row against constants. It can be shared between goroutines.
type Condition struct {
	// Columns are those that it reads. None is of [canal.KindOther].
	Columns []string

	// terms must all be true. They are in the order of their SQL, and no two have the same.
	terms []term
}

// term is a test with the places of its columns in a Condition's row.
type term struct {
	sql    string
	parts  []term
	either bool
	fails  func(a, b canal.Value) bool
	names  []string
	a, b   int
}

// Fails reports whether the server would certainly not find the condition true. The row has a value for each of
// Columns, and any may be Unknown.
func (c *Condition) Fails(row canal.Row) bool { return c != nil && failTogether(c.terms, false, row) }

// failTogether reports whether the OR of the terms fails or, if either is false, their AND.
func failTogether(terms []term, either bool, row canal.Row) bool {
	for i := range terms {
		t := &terms[i]
		var failed bool
		if t.fails != nil {
			failed = t.fails(row[t.a], row[t.b])
		} else {
			failed = failTogether(t.parts, t.either, row)
		}
		if failed != either {
			return failed
		}
	}
	return either
}

// String returns the condition as SQL, for people. It is not for running: the server would read a TIMESTAMP constant
// in the connection's time zone, and keywords are not quoted.
func (c *Condition) String() string {
	if c == nil {
		return ""
	}
	return joinTerms(c.terms, false)
}

func joinTerms(terms []term, either bool) string {
	var texts []string
	for _, t := range terms {
		if t.fails == nil && len(terms) > 1 {
			t.sql = "(" + t.sql + ")"
		}
		texts = append(texts, t.sql)
	}
	if either {
		return strings.Join(texts, " OR ")
	}
	return strings.Join(texts, " AND ")
}

// conditionOf returns what the tests ask of one row, or nil. inRow gives the row's column that equals another, or nil.
func conditionOf(tests []*test, inRow func(*column) *column) *Condition {
	c := &Condition{}
	for _, t := range tests {
		c.terms = append(c.terms, t.terms(inRow)...)
	}
	if len(c.terms) == 0 {
		return nil
	}
	slices.SortFunc(c.terms, func(a, b term) int { return strings.Compare(a.sql, b.sql) })
	c.terms = slices.CompactFunc(c.terms, func(a, b term) bool { return a.sql == b.sql })
	c.place(c.terms)
	return c
}

func (c *Condition) place(terms []term) {
	for i := range terms {
		t := &terms[i]
		c.place(t.parts)
		if t.fails != nil {
			c.Columns = appendNew(c.Columns, t.names...)
			t.a, t.b = slices.Index(c.Columns, t.names[0]), slices.Index(c.Columns, t.names[len(t.names)-1])
		}
	}
}

// terms returns what the test asks of one row, as terms that must all be true.
func (t *test) terms(inRow func(*column) *column) (terms []term) {
	if t.fails != nil {
		leaf := term{fails: t.fails}
		for _, c := range t.columns {
			own := inRow(c)
			if own == nil || t.bySpelling && own != c {
				return nil
			}
			leaf.names = append(leaf.names, own.Column.Name)
		}
		leaf.sql = plainName(leaf.names[0]) + t.text
		if len(leaf.names) > 1 {
			leaf.sql += plainName(leaf.names[1])
		}
		return []term{leaf}
	}
	for _, part := range t.parts {
		each := part.terms(inRow)
		if t.either && len(each) == 0 {
			return nil
		} else if t.either && len(each) > 1 {
			each = []term{{sql: joinTerms(each, false), parts: each}}
		}
		terms = append(terms, each...)
	}
	if t.either {
		return []term{{sql: joinTerms(terms, true), parts: terms, either: true}}
	}
	return terms
}

// follows reports whether every row that passes the other condition passes this one. Either may be nil.
func (c *Condition) follows(other *Condition) bool {
	return c == nil || other != nil && !slices.ContainsFunc(c.terms, func(t term) bool {
		_, found := slices.BinarySearchFunc(other.terms, t.sql, func(t term, sql string) int { return strings.Compare(t.sql, sql) })
		return !found
	})
}

var plainIdentifier = regexp.MustCompile(`^[\pL_][\pL\pN_$]*$`)

func plainName(name string) string {
	if plainIdentifier.MatchString(name) {
		return name
	}
	return canal.QuoteName(name)
}
