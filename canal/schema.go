package canal

import "github.com/cachecanal/cachecanal/canal/internal/schema"

type (
	// TableName is a table and its database.
	TableName = schema.TableName
	// Table describes one table: its columns, unique keys and foreign keys.
	Table = schema.Table
	// Column describes one column.
	Column = schema.Column
	// ForeignKey is a foreign key with at least one action.
	ForeignKey = schema.ForeignKey
	// Kind groups the column types that are written alike.
	Kind = schema.Kind
)

// The kinds of column. Those of KindOther have no text that an application can be relied on to use.
const (
	KindInteger   = schema.KindInteger
	KindDecimal   = schema.KindDecimal
	KindDate      = schema.KindDate
	KindTime      = schema.KindTime
	KindDateTime  = schema.KindDateTime
	KindTimestamp = schema.KindTimestamp
	KindText      = schema.KindText
	KindBinary    = schema.KindBinary
	KindEnum      = schema.KindEnum
	KindSet       = schema.KindSet
	KindUUID      = schema.KindUUID
	KindAddress   = schema.KindAddress
	KindOther     = schema.KindOther
)

// QuoteName returns an identifier as it is written in SQL.
func QuoteName(name string) string { return schema.QuoteName(name) }
