package canal

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/suggest"
	"github.com/cachecanal/cachecanal/internal/text"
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
	// Width is the display width of a ZEROFILL integer.
	Width int `json:"width,omitempty"`
	// Generated columns are computed from others, and Virtual ones are not stored.
	Generated bool `json:"generated,omitempty"`
	Virtual   bool `json:"virtual,omitempty"`
	// Length is the size of a BINARY, and 2 for MariaDB's YEAR(2).
	Length int `json:"length,omitempty"`
	// Capacity is the most digits of a number, and the most bytes of anything else.
	Capacity      int  `json:"capacity,omitempty"`
	Nullable      bool `json:"nullable,omitempty"`
	AutoIncrement bool `json:"auto_increment,omitempty"`
	Invisible     bool `json:"invisible,omitempty"`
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

// PaddedDigits returns how many digits before the point the server pads the column's numbers to, or zero.
func (c *Column) PaddedDigits() int {
	switch {
	case c.Type == "year":
		return cmp.Or(c.Length, 4)
	case c.Zerofill && c.Kind() == KindDecimal:
		return c.Capacity - c.Scale
	}
	return c.Width
}

// MaxCharacters returns at least as many characters as a text column can hold.
func (c *Column) MaxCharacters() int {
	if bytes := map[string]int{"utf8mb4": 4, "utf8mb3": 3, "utf8": 3}[c.Charset]; bytes > 0 && strings.HasSuffix(c.Type, "char") {
		return c.Capacity / bytes
	}
	return c.Capacity
}

// IgnoresCase reports whether the column finds one row under several spellings.
func (c *Column) IgnoresCase() bool {
	return c.Kind() == KindText && strings.HasSuffix(c.Collation, "_ci")
}

// ComparesLoosely reports whether two values of the column can be equal and be spelled differently, so that a
// parent's value does not give that of the rows that refer to it.
func (c *Column) ComparesLoosely() bool {
	return c.Collation != "" && c.Collation != "binary" && !strings.HasSuffix(c.Collation, "_bin")
}

// widenings lists types of which each can hold, unchanged, what fits those before it.
var widenings = [][]string{
	{"tinyint", "smallint", "mediumint", "int", "bigint"},
	{"char", "varchar", "tinytext", "text", "mediumtext", "longtext"},
	{"varbinary", "tinyblob", "blob", "mediumblob", "longblob"},
	{"enum"}, {"set"},
}

// keptBy reports whether every value of the column reads the same once it is declared as next.
func (c *Column) keptBy(next *Column) bool {
	if next == nil || c.Generated || c.Zerofill && c.PaddedDigits() == 0 || slices.ContainsFunc(c.Labels, c.LabelIsLossy) {
		return false
	}
	widened := *c
	for _, types := range widenings {
		if from := slices.Index(types, c.Type); from >= 0 && slices.Contains(types[from:], next.Type) && next.Capacity >= c.Capacity {
			widened.Type, widened.Capacity = next.Type, next.Capacity
		}
	}
	if len(next.Labels) > len(c.Labels) {
		widened.Labels = slices.Concat(c.Labels, next.Labels[len(c.Labels):])
	}
	widened.Nullable = c.Nullable || next.Nullable
	return reflect.DeepEqual(&widened, next)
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
	// RowEnd names that column, where the table declares it.
	RowEnd string `json:"row_end,omitempty"`
	// HidesColumns is set when the log may hold further columns after the listed ones.
	HidesColumns bool   `json:"hides_columns,omitempty"`
	Bounds       Bounds `json:"bounds,omitempty"`

	// Ahead is set while the description, which was read from the live server, may be newer than the events.
	Ahead bool `json:"ahead,omitempty"`
	// AheadColumns and AheadKeys say the same of only these columns, and of only the foreign keys.
	AheadColumns []string `json:"ahead_columns,omitempty"`
	AheadKeys    bool     `json:"ahead_keys,omitempty"`
	// Live is the live server's description, while it differs and DDL that explains why may still be to come.
	Live *Table `json:"live,omitempty"`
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

// MissingColumn returns an error if the table has no column of this name. usedIn is the part of a rule that has the name.
func (t *Table) MissingColumn(name, usedIn string) error {
	if t.Column(name) != nil {
		return nil
	}
	names := t.ColumnNames()
	return fmt.Errorf("%s has no column %s%s; fix: remove %s from the rule, or have it name one of these: %.500s",
		t.Name, name, suggest.Clause(name, names), usedIn, strings.Join(names, ", "))
}

// ColumnNames returns the names of the columns, in order.
func (t *Table) ColumnNames() []string {
	names := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		names[i] = column.Name
	}
	return names
}

func (t *Table) index(name string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
}

// covers reports whether the description has the live one's columns, and all its foreign keys.
func (t *Table) covers(live *Table) bool {
	return reflect.DeepEqual(t.Columns, live.Columns) && len(mergeForeignKeys(t.ForeignKeys, live.ForeignKeys)) == len(t.ForeignKeys)
}

// mergeForeignKeys returns the keys that are in either list.
func mergeForeignKeys(keys, others []ForeignKey) []ForeignKey {
	for _, key := range others {
		if !slices.ContainsFunc(keys, func(have ForeignKey) bool { return reflect.DeepEqual(have, key) }) {
			keys = append(slices.Clip(keys), key)
		}
	}
	return keys
}

// Identifies reports whether the columns include a whole unique key, so that their values name one row at most.
func (t *Table) Identifies(columns []string) bool {
	return slices.ContainsFunc(t.UniqueKeys, func(key []string) bool {
		return !slices.ContainsFunc(key, func(name string) bool { return !text.ContainsFold(columns, name) })
	})
}

func shareName(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return text.ContainsFold(b, name) })
}
