// Package query works out, from the SQL that a cached value is made from, which values of its parameters a changed
// row can affect. It does no I/O.
package query

import (
	"errors"

	"github.com/cachecanal/cachecanal/canal"
)

// Query is the SELECT statements of one rule. It can be shared between goroutines.
type Query struct {
	// Database is that of the unqualified table names.
	Database   string
	Statements []Statement
	// Parameters has each placeholder once, in the order of first use. Names are compared in any letter case.
	Parameters []Parameter
}

// Statement is one SELECT, ready to be run.
type Statement struct {
	// Text has a ? for each placeholder, and Parameters the index of each ?'s parameter.
	Text       string
	Parameters []int
}

// Parameter is a placeholder of a query.
type Parameter struct {
	Name string
	// Free is set if no statement equates it with a column.
	Free bool
	// Count is set if it is a LIMIT or an OFFSET, which the server takes only as a number.
	Count bool
}

// Parse parses a rule's statements. Its error has all that can be told without the database, each with its fix.
func Parse(database string, statements []string) (*Query, error) {
	return nil, errors.New("query rules are not planned yet")
}

// Tables returns the tables and views that the statements name and, as far as the catalog has those views, what they
// read in turn. The catalog may be nil.
func (q *Query) Tables(catalog *canal.Catalog) []canal.TableName { return nil }

// Indexed reports whether rows of the table can be found by these columns without a scan.
type Indexed func(table canal.TableName, columns []string) bool

// Plan plans the query for these tables. A nil indexed takes every look-up to have an index. The error says what the
// tables lack or what cannot be seen into, with the fix. The same input gives the same plan.
func (q *Query) Plan(catalog *canal.Catalog, indexed Indexed) (*Plan, error) {
	return nil, errors.New("query rules are not planned yet")
}
