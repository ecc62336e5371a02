package query

import (
	"errors"

	"github.com/cachecanal/cachecanal/canal"
)

// Condition is a test of one row against constants. It can be shared between goroutines.
type Condition struct {
	// Columns are those that it reads. None is of [canal.KindOther].
	Columns []string
}

// Fails reports whether the server would certainly not find the condition true. The row has a value for each of
// Columns, and any may be Unknown.
func (c *Condition) Fails(row canal.Row) bool { return false }

// String returns the condition as SQL.
func (c *Condition) String() string { return "" }

// Where is the where of a table rule.
type Where struct {
	// Columns are all that it names.
	Columns []string
}

// ParseWhere parses a condition on one row.
func ParseWhere(text string) (*Where, error) { return nil, errors.New("where is not planned yet") }

// On returns the condition for a table's rows, which is nil if no row can be told to fail. The notes say which parts
// cannot be judged outside the server, and so let every row pass.
func (w *Where) On(table *canal.Table) (_ *Condition, notes []string, _ error) { return nil, nil, nil }
