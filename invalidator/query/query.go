// Package query works out, from the SQL that a cached value is made from, which values of its parameters a changed
// row can affect. It does no I/O.
//
// For each use of a table it builds a formula that holds whenever a row of that use has an effect on the result
// (relation.go, predicate.go). Each alternative of the formula gives a route (route.go). Leaving a fact out of a
// formula only ever deletes more, and that is what is done with all that is not understood.
package query

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
)

// The limits of one rule, past which it is refused.
const (
	maxBytes      = 64 << 10 // of a statement or a view
	maxStatements = 64
	maxParameters = 32
	maxDepth      = 500     // of a syntax tree
	maxSources    = 256     // uses of tables, views and subqueries, with views and CTEs written out
	maxNodes      = 200_000 // parts of expressions, likewise
)

// The limits past which a plan narrows less.
const (
	maxAlternatives = 16  // of a formula
	maxFacts        = 512 // of an alternative
	maxRoutes       = 512
	maxHops         = 8
	maxWork         = 5_000_000 // steps in joining formulas and searching for routes
)

// Query is the SELECT statements of one rule. It can be shared between goroutines.
type Query struct {
	// Database is that of the unqualified table names.
	Database   string
	Statements []Statement
	// Parameters has each placeholder once, in the order of first use. Names are compared in any letter case.
	Parameters []Parameter

	tables []canal.TableName
	// switches are the parameters that stay free, whatever they are equated with.
	switches []int
}

// Statement is one SELECT, ready to be run.
type Statement struct {
	// Text has a ? for each placeholder, and Parameters the index of each ?'s parameter. It has no comments, and
	// takes no locks.
	Text       string
	Parameters []int
	// Limited and Ordered are set if its result has a LIMIT, and an ORDER BY.
	Limited, Ordered bool

	// offsets has the place of each ? in Text.
	offsets []int
}

// Parameter is a placeholder of a query.
type Parameter struct {
	Name string
	// Free is set if no statement equates it with a column, or if one tests it for NULL or against a constant.
	Free bool
	// Count is set if it is a LIMIT or an OFFSET, which the server takes only as a number.
	Count bool
}

// Parse parses a rule's statements. Its error has all that can be told without the database, each with its fix.
func Parse(database string, statements []string) (*Query, error) {
	if len(statements) == 0 || len(statements) > maxStatements {
		return nil, fmt.Errorf("the query has %s; fix: give it 1 to %d", text.Count(len(statements), "statement"), maxStatements)
	}
	q := &Query{Database: database}
	var problems []error
	for i, sql := range statements {
		for _, err := range q.add(sql) {
			problems = append(problems, inStatement(i, len(statements), err))
		}
	}
	if len(q.Parameters) > maxParameters {
		problems = append(problems, fmt.Errorf("the query has %d placeholders; fix: use at most %d", len(q.Parameters), maxParameters))
	} else if len(problems) == 0 && len(q.tables) == 0 {
		problems = append(problems, errors.New("the query reads no table; fix: give the SELECT that the cached value is made from"))
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return q, nil
}

// inStatement gives the subject to an error that starts with a verb.
func inStatement(i, of int, err error) error {
	if of == 1 {
		return fmt.Errorf("the query %w", err)
	}
	return fmt.Errorf("query %d %w", i+1, err)
}

func (q *Query) add(sql string) []error {
	marked, err := mark(sql)
	if err != nil {
		return []error{err}
	} else if marked.runsComment {
		return []error{errors.New("has a /*! comment, which some servers run; fix: remove it, or write its text outside a comment")}
	}
	// YAML joins lines, unless they follow a |, and then a comment hides the rest of the statement.
	if marked.commented != "" && len(marked.names) == 0 {
		return []error{fmt.Errorf("has %s only in a comment; fix: remove the -- or # comment, or keep the lines apart with query: |", marked.commented)}
	}
	tree, problems := parse(marked.text, q.Database)
	if tree == nil && marked.foreign != "" {
		return []error{foreignPlaceholder(marked.foreign)}
	} else if len(problems) > 0 {
		return problems
	}
	statement := Statement{Text: marked.text, offsets: marked.offsets, Limited: tree.limited, Ordered: tree.ordered}
	for i, name := range marked.names {
		at := slices.IndexFunc(q.Parameters, func(p Parameter) bool { return strings.EqualFold(p.Name, name) })
		if at < 0 {
			at = len(q.Parameters)
			q.Parameters = append(q.Parameters, Parameter{Name: name, Free: true})
		}
		p := &q.Parameters[at]
		if tree.switches[marked.offsets[i]] {
			q.switches = appendNew(q.switches, at)
		}
		p.Free = p.Free && !tree.equated[marked.offsets[i]] || slices.Contains(q.switches, at)
		p.Count = p.Count || tree.counts[marked.offsets[i]]
		statement.Parameters = append(statement.Parameters, at)
	}
	q.Statements = append(q.Statements, statement)
	q.tables = appendNew(q.tables, tree.tables...)
	return nil
}

// Tables returns the tables and views that the statements name and, as far as the catalog has those views, what they
// read in turn. The catalog may be nil.
func (q *Query) Tables(catalog *canal.Catalog) []canal.TableName {
	names := slices.Clone(q.tables)
	for i := 0; catalog != nil && i < min(len(names), maxSources); i++ {
		if definition, ok := catalog.View(names[i]); ok {
			if tree, _ := parse(definition, names[i].Database); tree != nil {
				names = appendNew(names, tree.tables...)
			}
		}
	}
	return names
}

func appendNew[T comparable](list []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
