// Package schema describes tables and their columns. Package canal gives its types to other packages.
package schema

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/suggest"
	"github.com/cachecanal/cachecanal/internal/text"
)

// TableName is a table and its database.
type TableName struct {
	Database string `json:"database"`
	Table    string `json:"table"`
}

func (n TableName) String() string { return n.Database + "." + n.Table }

// Quoted returns the name as it is written in SQL.
func (n TableName) Quoted() string { return QuoteName(n.Database) + "." + QuoteName(n.Table) }

// QuoteName returns an identifier as it is written in SQL.
func QuoteName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// Bounds says how high the bounds of a table's RANGE partitions go. It is empty where that is not known.
//
// REORGANIZE PARTITION deletes the rows that fit no new partition, and logs none. The server refuses to shrink a
// range, but it compares the bounds as signed numbers, with MAXVALUE as 2^63-1. From there up its check fails.
type Bounds string

// The heights of bounds.
const (
	BoundsLow  Bounds = "low" // below 2^63-1, MAXVALUE, or no such partitions
	BoundsHigh Bounds = "high"
)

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
	if i := t.ColumnIndex(name); i >= 0 {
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

// ColumnIndex returns the place of the column of this name, or -1.
func (t *Table) ColumnIndex(name string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
}

// MergeForeignKeys returns the keys that are in either list.
func MergeForeignKeys(keys, others []ForeignKey) []ForeignKey {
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
