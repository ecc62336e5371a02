package wire

import (
	"bytes"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal/internal/alloctest"
	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// describe makes up a table for a logged one. choice picks among the declared types that fit each column.
func describe(logged *TableMap, choice int) *schema.Table {
	table, charsets := &schema.Table{}, []string{"utf8mb4", "utf16", "utf16le", "utf32", "gb18030", "ujis", "sjis"}
	for _, f := range logged.Fields[:min(len(logged.Fields), 16)] {
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(loggedAs)), func(name string) bool {
			return !slices.Contains(loggedAs[name], f.kind)
		})
		names = append(names, "geometry")
		table.Columns = append(table.Columns, schema.Column{
			Type: names[choice%len(names)], Scale: choice % 8, Charset: charsets[choice%len(charsets)],
			Labels: []string{"a", "?"}, Unsigned: choice%2 == 1,
		})
	}
	logged.SizeOldFractions(table)
	return table
}

// readAll returns the text of each value of each image, with NULL, and ? for one that is not known.
func readAll(logged *TableMap, table *schema.Table, event RowsEvent) (texts []string, _ error) {
	page := slices.Repeat([]string{"x"}, 256)
	d := TextDecoder{Zone: time.UTC, Charsets: &Charsets{Convert: func(string, []byte) ([]string, error) { return page, nil }}}
	var rows Rows
	rows.Open(logged, &event)
	for rows.Next() {
		for _, cells := range [][][]Cell{Insert: {rows.After}, Update: {rows.Before, rows.After}, Delete: {rows.Before}}[event.Operation()] {
			for i := range table.Columns {
				text := [...]string{Unknown: "?", Null: "NULL", Known: "?"}[cells[i].State]
				if column := &table.Columns[i]; cells[i].State == Known {
					if value, ok, _ := d.Append(nil, &logged.Fields[i], &Declared{column, column.Kind()}, rows.Bytes(cells[i])); ok {
						text = string(value)
					}
				}
				texts = append(texts, text)
			}
		}
	}
	return texts, rows.Err()
}

// idAndName is the table map of (id INT, name VARCHAR(9)), and annRow its row (7, 'ann').
var idAndName, annRow = []byte{2, typeLong, typeVarchar, 2, 36, 0, 0}, []byte{0, 7, 0, 0, 0, 3, 'a', 'n', 'n'}

// FuzzRows also checks that an event which is read as a stream has the same values as one that is read whole.
func FuzzRows(f *testing.F) {
	f.Add(idAndName, slices.Concat([]byte{0, 0, 2, 0, 2, 3}, annRow), byte(replication.WRITE_ROWS_EVENTv2), byte(0))
	f.Add(idAndName, slices.Concat([]byte{0, 0, 2, 0, 2, 3, 3}, annRow, []byte{1}, annRow), byte(replication.PARTIAL_UPDATE_ROWS_EVENT), byte(0))
	f.Add(idAndName, []byte{0, 0, 2, 3, 0x84, 0xff, 0xff, 0xff, 0xff, 0x78, 0x9c}, byte(replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1), byte(0))
	for _, column := range [][]byte{
		{typeDecimal, 20, 4}, {typeTime, 3}, {typeDateTime, 6}, {typeTimestamp, 1}, {typeOldTime}, {typeOldDateTime}, {typeOldTimestamp},
		{typeDate}, {typeYear}, {typeBit, 3, 1}, {typeString, typeEnum, 1}, {typeString, typeSet, 8}, {typeString, typeString, 16},
		{typeBlob, 2}, {typeVarcharCompressed, 9, 0}, {typeJSON, 4}, {typeTypedArray, typeVarchar, 9, 0, 0},
	} {
		columns := slices.Concat([]byte{1, column[0], byte(len(column) - 1)}, column[1:], []byte{0, 6, 3, 1, 1, 'z'})
		for size := range 11 {
			f.Add(columns, append([]byte{0, 0, 1, 1, 0}, make([]byte, size)...), byte(replication.DELETE_ROWS_EVENTv1), byte(size))
		}
	}
	f.Fuzz(func(t *testing.T, columns, event []byte, kind, choice byte) {
		alloctest.RequireBounded(t, len(columns)+len(event), func() {
			logged, err := ParseColumns(columns)
			if err != nil || !rowsFormats[kind].isRows {
				return
			}
			for i := range logged.Fields {
				logged.Fields[i].Use = Decoded
			}
			table, whole := describe(logged, int(choice)), RowsEvent{format: &rowsFormats[kind], data: event}
			want, err := readAll(logged, table, whole)
			if err != nil {
				require.ErrorIs(t, err, ErrMalformed)
				return
			}
			events := Events{Wanted: func(uint64, Operation) *TableMap { return logged }}
			header := replication.EventHeader{EventType: replication.EventType(kind)}
			body := events.shrink(&header, append(make([]byte, tableIDSize), event...), bytes.NewReader(nil))
			streamed, err := ParseRows(header.EventType, body)
			require.NoError(t, err)
			got, err := readAll(logged, table, streamed)
			require.NoError(t, err)
			require.Equal(t, want, got)
		})
	})
}

func FuzzTableMap(f *testing.F) {
	f.Add(slices.Concat([]byte("\x01d\x00\x01t\x00"), idAndName, []byte("\x04\x08\x02id\x04name")))
	f.Add([]byte("\x01d\x00\x01t\x00\x01\xfe\x02\xf7\x01\x00\x06\x09\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, event []byte) {
		alloctest.RequireBounded(t, 0, func() {
			_, columns, _ := CutTableName(event)
			if logged, err := ParseColumns(columns); err == nil {
				logged.Fits(&schema.Table{Columns: []schema.Column{{Name: "id", Type: "int"}}, HidesColumns: true})
				require.NotEmpty(t, logged.Fields)
			}
		})
	})
}
