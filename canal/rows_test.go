package canal

import (
	"fmt"
	"maps"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"
)

// bytesPerByte is what one byte of input may cost: deflate packs a thousand rows into it, and each is a change.
const bytesPerByte = 1 << 20

// requireBounded fails if decoding allocates more than the size of its input explains.
func requireBounded(t *testing.T, size int, decode func()) {
	allocated := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	before := allocated()
	decode()
	require.Less(t, allocated()-before, uint64(12<<20+size*bytesPerByte))
}

// bindAll watches every column of a logged table. choice picks among the declared types that fit each.
func bindAll(logged *tableMap, choice int) *binding {
	table, watch := &Table{Name: TableName{"d", "t"}}, Watch{Tables: Pattern{TableName{"d", "t"}}}
	charsets := []string{"utf8mb4", "utf16", "utf16le", "utf32", "gb18030", "ujis", "sjis"}
	for i, f := range logged.fields[:min(len(logged.fields), 16)] {
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(columnTypes)), func(name string) bool {
			return !slices.Contains(columnTypes[name].loggedAs, f.kind)
		})
		names = append(names, "geometry")
		table.Columns = append(table.Columns, Column{
			Name: fmt.Sprint("c", i), Type: names[choice%len(names)], Scale: choice % 8, Charset: charsets[choice%len(charsets)],
			Labels: []string{"a", "?"}, Unsigned: choice%2 == 1,
		})
		watch.Columns = append(watch.Columns, fmt.Sprint("c", i))
	}
	table.UniqueKeys = [][]string{{"c0"}}
	logged.sizeOldFractions(table)
	b := &binding{tableMap: *logged}
	b.watches = []int{0}
	b.plan(&Catalog{}, []Watch{watch}, table)
	return b
}

func newTestDecoder() *rowDecoder {
	page := slices.Repeat([]string{"x"}, 256)
	return &rowDecoder{text: textDecoder{zone: time.UTC, charsets: &charsets{
		convert: func(string, []byte) ([]string, error) { return page, nil },
	}}}
}

// idAndName is the table map of (id INT, name VARCHAR(9)), and annRow its row (7, 'ann').
var idAndName, annRow = []byte{2, typeLong, typeVarchar, 2, 36, 0, 0}, []byte{0, 7, 0, 0, 0, 3, 'a', 'n', 'n'}

func TestDecodingARowAllocatesNothing(t *testing.T) {
	logged, err := parseTableMap(idAndName)
	require.NoError(t, err)
	table, d, batch := bindAll(logged, 0), newTestDecoder(), &Batch{}
	event := slices.Concat([]byte{0, 0, 2, 0, 2, 3}, slices.Repeat(annRow, 100))
	require.Zero(t, testing.AllocsPerRun(10, func() {
		batch.reset()
		err = d.decode(batch, table, rowsFormats[replication.WRITE_ROWS_EVENTv2], event)
	}))
	require.NoError(t, err)
	require.Len(t, batch.Changes, 100)
	require.Equal(t, Row{{[]byte("7"), Known}, {[]byte("ann"), Known}}, batch.Changes[99].After)
}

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
		requireBounded(t, len(columns)+len(event), func() {
			logged, err := parseTableMap(columns)
			if err != nil || !rowsFormats[kind].isRows {
				return
			}
			if err := newTestDecoder().decode(&Batch{}, bindAll(logged, int(choice)), rowsFormats[kind], event); err != nil {
				require.ErrorIs(t, err, errMalformed)
			}
		})
	})
}

func FuzzTableMap(f *testing.F) {
	f.Add(slices.Concat([]byte("\x01d\x00\x01t\x00"), idAndName, []byte("\x04\x08\x02id\x04name")))
	f.Add([]byte("\x01d\x00\x01t\x00\x01\xfe\x02\xf7\x01\x00\x06\x09\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, event []byte) {
		requireBounded(t, 0, func() {
			_, columns, _ := cutTableName(event)
			if logged, err := parseTableMap(columns); err == nil {
				logged.fits(&Table{Columns: []Column{{Name: "id", Type: "int"}}, HidesColumns: true})
				require.NotEmpty(t, logged.fields)
			}
		})
	})
}
