package canal

import (
	"slices"
	"strings"
)

// Kind groups the column types that are written alike.
type Kind string

// The kinds of column. Those of KindOther have no text that an application can be relied on to use.
const (
	KindInteger   Kind = "integer" // YEAR and BIT too
	KindDecimal   Kind = "decimal"
	KindDate      Kind = "date"
	KindTime      Kind = "time"
	KindDateTime  Kind = "datetime"
	KindTimestamp Kind = "timestamp"
	KindText      Kind = "text"
	KindBinary    Kind = "binary"
	KindEnum      Kind = "enum"
	KindSet       Kind = "set"
	KindUUID      Kind = "uuid"
	KindAddress   Kind = "address" // INET4 and INET6
	KindOther     Kind = "other"   // FLOAT, DOUBLE, JSON, geometry, vectors
)

// Column describes one column.
type Column struct {
	Name string `json:"name"`
	// Type is the bare type name in lower case, such as "varchar". It is empty for a column that was added in the
	// log and is no longer on the server.
	Type     string `json:"type"`
	Unsigned bool   `json:"unsigned,omitempty"`
	Zerofill bool   `json:"zerofill,omitempty"`
	// Generated columns are computed from others, and Virtual ones are not stored.
	Generated bool `json:"generated,omitempty"`
	Virtual   bool `json:"virtual,omitempty"`
	// Length is the size of a BINARY and the precision of a DECIMAL.
	Length int `json:"length,omitempty"`
	// Scale is the number of digits after the point, in a DECIMAL or a time.
	Scale     int    `json:"scale,omitempty"`
	Charset   string `json:"charset,omitempty"`
	Collation string `json:"collation,omitempty"`
	// Labels are the members of an ENUM or a SET.
	Labels []string `json:"labels,omitempty"`
}

// Kind returns the column's kind.
func (c *Column) Kind() Kind {
	if known, ok := columnTypes[c.Type]; ok {
		return known.kind
	}
	return KindOther
}

// IgnoresCase reports whether the column finds one row under several spellings.
func (c *Column) IgnoresCase() bool {
	return c.Kind() == KindText && strings.HasSuffix(c.Collation, "_ci")
}

// LabelIsLossy reports whether the server may have put "?" for a character of this label. It describes tables
// in utf8mb3, which has no emoji.
func (c *Column) LabelIsLossy(label string) bool {
	return strings.Contains(label, "?") &&
		slices.Contains([]string{"utf8mb4", "utf16", "utf16le", "utf32", "gb18030", "binary", ""}, c.Charset)
}

// Action is what a foreign key does to its rows when their parent changes. The empty action does nothing.
type Action string

// The actions that change rows without logging them.
const (
	ActionCascade Action = "CASCADE"
	ActionSetNull Action = "SET NULL"
)

// ForeignKey is a foreign key with at least one action.
type ForeignKey struct {
	Name          string    `json:"name"`
	Columns       []string  `json:"columns"`
	Parent        TableName `json:"parent"`
	ParentColumns []string  `json:"parent_columns"`
	OnDelete      Action    `json:"on_delete,omitempty"`
	OnUpdate      Action    `json:"on_update,omitempty"`
}

// Table describes one table.
type Table struct {
	Name    TableName `json:"name"`
	Columns []Column  `json:"columns"`
	// UniqueKeys has the primary key first, if there is one.
	UniqueKeys  [][]string   `json:"unique_keys,omitempty"`
	ForeignKeys []ForeignKey `json:"foreign_keys,omitempty"`
	// Versioned tables (MariaDB) log a delete as an update of a hidden column.
	Versioned bool `json:"versioned,omitempty"`
	// HidesColumns is set when the log may hold further columns after the listed ones.
	HidesColumns bool `json:"hides_columns,omitempty"`

	// Ahead is set while the description, which was read from the live server, may be newer than the events.
	Ahead bool `json:"ahead,omitempty"`
	// Signature is a checksum of the table-map event that the description was last seen to fit, or zero.
	Signature uint32 `json:"signature,omitempty"`
}

// Column returns the column of this name, in any letter case, or nil.
func (t *Table) Column(name string) *Column {
	if i := t.index(name); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

func (t *Table) index(name string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
}

// Identifies reports whether the columns include a whole unique key, so that their values name one row at most.
func (t *Table) Identifies(columns []string) bool {
	return slices.ContainsFunc(t.UniqueKeys, func(key []string) bool {
		return !slices.ContainsFunc(key, func(name string) bool { return !hasName(columns, name) })
	})
}

func hasName(columns []string, name string) bool {
	return slices.ContainsFunc(columns, func(column string) bool { return strings.EqualFold(column, name) })
}

func shareName(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return hasName(b, name) })
}
