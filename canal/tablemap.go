package canal

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The column types of a table-map event.
const (
	typeTiny              = 1
	typeShort             = 2
	typeLong              = 3
	typeFloat             = 4
	typeDouble            = 5
	typeNull              = 6
	typeOldTimestamp      = 7
	typeLongLong          = 8
	typeInt24             = 9
	typeDate              = 10
	typeOldTime           = 11
	typeOldDateTime       = 12
	typeYear              = 13
	typeNewDate           = 14
	typeVarchar           = 15
	typeBit               = 16
	typeTimestamp         = 17
	typeDateTime          = 18
	typeTime              = 19
	typeTypedArray        = 20 // the hidden column of a multi-valued index
	typeBlobCompressed    = 140
	typeVarcharCompressed = 141
	typeVector            = 242
	typeJSON              = 245
	typeDecimal           = 246
	typeEnum              = 247
	typeSet               = 248
	typeBlob              = 252
	typeVarString         = 253
	typeString            = 254
	typeGeometry          = 255
)

type columnType struct {
	kind Kind
	// loggedAs lists the types under which the log may hold it.
	loggedAs []byte
}

var (
	varcharTypes = []byte{typeVarchar, typeVarString, typeVarcharCompressed}
	blobTypes    = []byte{typeBlob, typeBlobCompressed}

	columnTypes = map[string]columnType{
		"tinyint":    {KindInteger, []byte{typeTiny}},
		"smallint":   {KindInteger, []byte{typeShort}},
		"mediumint":  {KindInteger, []byte{typeInt24}},
		"int":        {KindInteger, []byte{typeLong}},
		"bigint":     {KindInteger, []byte{typeLongLong}},
		"year":       {KindInteger, []byte{typeYear}},
		"bit":        {KindInteger, []byte{typeBit}},
		"decimal":    {KindDecimal, []byte{typeDecimal}},
		"date":       {KindDate, []byte{typeDate, typeNewDate}},
		"time":       {KindTime, []byte{typeTime, typeOldTime}},
		"datetime":   {KindDateTime, []byte{typeDateTime, typeOldDateTime}},
		"timestamp":  {KindTimestamp, []byte{typeTimestamp, typeOldTimestamp}},
		"char":       {KindText, []byte{typeString}},
		"varchar":    {KindText, varcharTypes},
		"tinytext":   {KindText, blobTypes},
		"text":       {KindText, blobTypes},
		"mediumtext": {KindText, blobTypes},
		"longtext":   {KindText, blobTypes},
		"binary":     {KindBinary, []byte{typeString}},
		"varbinary":  {KindBinary, varcharTypes},
		"tinyblob":   {KindBinary, blobTypes},
		"blob":       {KindBinary, blobTypes},
		"mediumblob": {KindBinary, blobTypes},
		"longblob":   {KindBinary, blobTypes},
		"enum":       {KindEnum, []byte{typeEnum}},
		"set":        {KindSet, []byte{typeSet}},
		"uuid":       {KindUUID, []byte{typeString}},
		"inet4":      {KindAddress, []byte{typeString}},
		"inet6":      {KindAddress, []byte{typeString}},
		"float":      {KindOther, []byte{typeFloat}},
		"double":     {KindOther, []byte{typeDouble}},
		"json":       {KindOther, []byte{typeJSON, typeBlob, typeBlobCompressed}},
	}
)

var errMalformed = errors.New("malformed event")

// cursor reads the fields of an event. Reading past the end gives zeros and sets short.
type cursor struct {
	data  []byte
	short bool
}

func (c *cursor) bytes(n int) []byte {
	if n < 0 || n > len(c.data) {
		c.data, c.short = nil, true
		return nil
	}
	taken := c.data[:n]
	c.data = c.data[n:]
	return taken
}

func (c *cursor) uint(size int) int { return int(littleEndian(c.bytes(size))) }

// packed reads a length-encoded integer.
func (c *cursor) packed() int {
	switch first := c.uint(1); first {
	case 0xfc:
		return c.uint(2)
	case 0xfd:
		return c.uint(3)
	case 0xfe:
		return c.uint(8)
	default:
		return first
	}
}

func littleEndian(data []byte) (n uint64) {
	for i, b := range data {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func bigEndian(data []byte) (n uint64) {
	for _, b := range data {
		n = n<<8 | uint64(b)
	}
	return n
}

// field says how one column's values lie in a row image.
type field struct {
	kind byte
	// A value takes size bytes or, if prefix is not zero, as many as its first prefix bytes say.
	size, prefix int
	// precision is a DECIMAL's digits, and the bytes of a CHAR or BINARY.
	precision, scale int
	// labels are an ENUM's or a SET's, in its character set. They are there only with binlog_row_metadata=FULL.
	labels [][]byte
}

// tableMap is a table as the log describes it.
type tableMap struct {
	fields []field
	// names are there only with binlog_row_metadata=FULL.
	names       []string
	jsonColumns int
}

// cutTableName splits a table-map event, from past its id and flags, into the name and the columns.
func cutTableName(event []byte) (TableName, []byte, error) {
	c := cursor{data: event}
	name := func() string {
		text := string(c.bytes(c.uint(1)))
		c.bytes(1)
		return text
	}
	table := TableName{name(), name()}
	if c.short {
		return table, nil, errMalformed
	}
	return table, c.data, nil
}

func parseTableMap(columns []byte) (*tableMap, error) {
	c := cursor{data: columns}
	kinds := c.bytes(c.packed())
	metadata := cursor{data: c.bytes(c.packed())}
	c.bytes((len(kinds) + 7) / 8) // which columns may be NULL
	m := &tableMap{fields: make([]field, len(kinds))}
	for i, kind := range kinds {
		var err error
		if m.fields[i], err = parseField(kind, &metadata); err != nil {
			return nil, err
		}
		if kind == typeJSON {
			m.jsonColumns++
		}
	}
	const columnNames, setLabels, enumLabels = 4, 5, 6
	for len(c.data) > 0 {
		switch kind, value := c.uint(1), (cursor{data: c.bytes(c.packed())}); kind {
		case columnNames:
			for len(value.data) > 0 {
				m.names = append(m.names, string(value.bytes(value.packed())))
			}
		case setLabels:
			m.readLabels(typeSet, value.data)
		case enumLabels:
			m.readLabels(typeEnum, value.data)
		}
	}
	if c.short || metadata.short || len(metadata.data) > 0 || len(kinds) == 0 {
		return nil, errMalformed
	}
	return m, nil
}

func (m *tableMap) readLabels(kind byte, lists []byte) {
	c := cursor{data: bytes.Clone(lists)}
	for i := range m.fields {
		if f := &m.fields[i]; f.kind == kind {
			for n := c.packed(); n > 0 && len(c.data) > 0; n-- {
				f.labels = append(f.labels, c.bytes(c.packed()))
			}
		}
	}
}

var fixedSizes = map[byte]int{
	typeNull: 0, typeTiny: 1, typeYear: 1, typeShort: 2, typeInt24: 3, typeDate: 3, typeNewDate: 3, typeOldTime: 3,
	typeLong: 4, typeOldTimestamp: 4, typeLongLong: 8, typeOldDateTime: 8,
	typeTime: 3, typeTimestamp: 4, typeDateTime: 5, // before the fraction
}

func parseField(kind byte, metadata *cursor) (field, error) {
	size, fixed := fixedSizes[kind]
	f := field{kind: kind, size: size}
	valid := true
	switch kind {
	case typeFloat, typeDouble:
		f.size = metadata.uint(1)
	case typeTime, typeTimestamp, typeDateTime:
		f.scale = metadata.uint(1)
		f.size += (f.scale + 1) / 2
		valid = f.scale <= 6
	case typeBlob, typeBlobCompressed, typeJSON, typeGeometry, typeVector:
		f.prefix = metadata.uint(1)
		valid = 1 <= f.prefix && f.prefix <= 4
	case typeVarchar, typeVarString, typeVarcharCompressed:
		f.prefix = prefixFor(metadata.uint(2))
	case typeBit:
		f.size = (metadata.uint(1) + 8*metadata.uint(1) + 7) / 8
		valid = f.size <= 8
	case typeDecimal:
		f.precision, f.scale = metadata.uint(1), metadata.uint(1)
		if valid = 0 < f.precision && f.scale <= f.precision; valid {
			f.size = decimalBytes(f.precision-f.scale) + decimalBytes(f.scale)
		}
	case typeString, typeEnum, typeSet:
		// The first byte is the true type, with two high bits of the length folded into it.
		first, length := metadata.uint(1), metadata.uint(1)
		if f.kind = byte(first | 0x30); f.kind == typeEnum || f.kind == typeSet {
			f.size, valid = length, length <= 8
		} else {
			f.precision = length | (first&0x30^0x30)<<4
			f.prefix, valid = prefixFor(f.precision), f.kind == typeString
		}
	case typeTypedArray:
		elementMetadata := map[int]int{typeVarchar: 3, typeDecimal: 2, typeTime: 1, typeDateTime: 1, typeTimestamp: 1}
		metadata.bytes(elementMetadata[metadata.uint(1)])
		f.prefix = 4
	default:
		valid = fixed
	}
	if !valid {
		return f, fmt.Errorf("%w: a column of type %d", errMalformed, kind)
	}
	return f, nil
}

func prefixFor(maxLength int) int {
	if maxLength > 255 {
		return 2
	}
	return 1
}

// fits reports whether the event can be describing this table.
func (m *tableMap) fits(table *Table) bool {
	// A description that is ahead of the log may have columns that are yet to be added. Should those not be at
	// the end, the DDL that adds them raises a doubt.
	if len(m.fields) > len(table.Columns) && !table.HidesColumns || len(m.fields) < len(table.Columns) && !table.Ahead {
		return false
	}
	for i, column := range table.Columns[:min(len(m.fields), len(table.Columns))] {
		if known, ok := columnTypes[column.Type]; ok && !slices.Contains(known.loggedAs, m.fields[i].kind) {
			return false
		}
		if i < len(m.names) && !strings.EqualFold(m.names[i], column.Name) {
			return false
		}
	}
	return true
}

// sizeOldFractions corrects the size of MariaDB 5.3 times, whose fraction the log does not mention.
func (m *tableMap) sizeOldFractions(table *Table) {
	sizes := map[byte][7]int{
		typeOldTime:      {3, 4, 4, 5, 5, 5, 6},
		typeOldDateTime:  {8, 6, 6, 7, 7, 7, 8},
		typeOldTimestamp: {4, 5, 5, 6, 6, 7, 7},
	}
	for i := range min(len(m.fields), len(table.Columns)) {
		f, scale := &m.fields[i], table.Columns[i].Scale
		if bySize, old := sizes[f.kind]; old && 0 <= scale && scale <= 6 {
			f.size, f.scale = bySize[scale], scale
		}
	}
}
