package canal

import (
	"bytes"
	"compress/zlib"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal/internal/alloctest"
	"github.com/cachecanal/cachecanal/canal/internal/wire"
)

// filesMap is the table map of d.files (body LONGBLOB, id INT), under the id 0.
var filesMap = append(make([]byte, 8), "\x01d\x00\x05files\x00\x02\xfc\x03\x01\x04\x00"...)

// newFilesReader has seen filesMap.
func newFilesReader(t testing.TB, watch Watch) *reader {
	r, name := newTestReader(t), TableName{Database: "d", Table: "files"}
	table := &Table{Name: name, Columns: []Column{{Name: "body", Type: "longblob"}, {Name: "id", Type: "int"}}}
	watch.Tables = Pattern{name}
	r.tracker.tableSet = newTableSet(&Catalog{Tables: map[string]*Table{name.Quoted(): table}}, []Watch{watch})
	r.tracker.bindings[0] = &binding{} // With none, the live table would be looked at.
	require.NoError(t, r.tracker.mapTable(filesMap))
	return r
}

func fileRow(body []byte, id uint32) []byte {
	row := binary.LittleEndian.AppendUint32([]byte{0}, uint32(len(body)))
	return binary.LittleEndian.AppendUint32(append(row, body...), id)
}

func TestDecodingARowAllocatesNothing(t *testing.T) {
	r, batch := newFilesReader(t, Watch{Columns: []string{"id", "body"}}), &Batch{}
	body := slices.Concat(make([]byte, 8), []byte{2, 3}, slices.Repeat(fileRow([]byte("ann"), 7), 100))
	event, err := wire.ParseRows(replication.WRITE_ROWS_EVENTv1, body)
	require.NoError(t, err)
	require.Zero(t, testing.AllocsPerRun(10, func() {
		batch.reset()
		err = r.rows.decode(batch, r.tracker.bindings[0], &event)
	}))
	require.NoError(t, err)
	require.Len(t, batch.Changes, 100)
	require.Equal(t, Row{{[]byte("7"), Known}, {[]byte("ann"), Known}}, batch.Changes[99].After)
}

// updateForms log an update of d.files in each way that a server can.
var updateForms = map[string]func(t *testing.T, log *madeUpLog, rows []byte){
	"plain": func(_ *testing.T, log *madeUpLog, rows []byte) {
		log.add(replication.UPDATE_ROWS_EVENTv1, slices.Concat(updateHeader, rows))
	},
	"compressed event": func(t *testing.T, log *madeUpLog, rows []byte) {
		body := bytes.NewBuffer(binary.BigEndian.AppendUint32(slices.Concat(updateHeader, []byte{0x84}), uint32(len(rows))))
		deflater, _ := zlib.NewWriterLevel(body, zlib.BestSpeed)
		_, _ = deflater.Write(rows)
		require.NoError(t, deflater.Close())
		log.add(replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1, body.Bytes())
	},
	"compressed transaction": func(t *testing.T, log *madeUpLog, rows []byte) {
		encoder, err := zstd.NewWriter(nil, zstd.WithWindowSize(2<<20), zstd.WithSingleSegment(false))
		require.NoError(t, err)
		event := rawEvent(replication.UPDATE_ROWS_EVENTv1, 0, slices.Concat(updateHeader, rows), 0)
		log.add(replication.TRANSACTION_PAYLOAD_EVENT, encoder.EncodeAll(event, slices.Clone(zstdFields)))
	},
}

var updateHeader = append(make([]byte, 8), 2, 3, 3)

func TestALargeValueIsHeldOnlyIfItIsDecoded(t *testing.T) {
	random, zeros := make([]byte, 16<<20), make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	otherEnd, digest := append(slices.Clone(random[:len(random)-1]), ^random[len(random)-1]), sha256.Sum256(zeros)
	unused, compared := Watch{Columns: []string{"id"}}, Watch{Columns: []string{"id"}, OnlyIfChanged: []string{"body"}}
	for form, add := range updateForms {
		t.Run(form, func(t *testing.T) {
			prepare := func(watch Watch, rows []byte) func() *Batch {
				log, r := newLog(firstEvent), newFilesReader(t, watch)
				log.begin()
				add(t, log, rows)
				return func() *Batch {
					batch, err := log.readWith(t, r)
					require.ErrorIs(t, err, io.EOF)
					return batch
				}
			}
			for name, c := range map[string]struct {
				watch         Watch
				before, after []byte
				wantIDs       []string
			}{
				"unused":                 {unused, random, zeros, []string{"1", "2"}},
				"the same":               {compared, zeros, zeros, []string{"2"}},
				"changed at its end":     {compared, random, otherEnd, []string{"1", "2"}},
				"replaced by its digest": {compared, zeros, digest[:], []string{"1", "2"}},
			} {
				read := prepare(c.watch, slices.Concat(fileRow(c.before, 1), fileRow(c.after, 1), fileRow(nil, 2), fileRow([]byte("x"), 2)))
				alloctest.RequireBounded(t, 0, func() {
					batch := read()
					var ids []string
					for _, change := range batch.Changes {
						ids = append(ids, string(change.After[0].Text))
					}
					require.Equal(t, c.wantIDs, ids, name)
					require.Empty(t, batch.Doubts, name)
				})
			}

			rows := slices.Concat(fileRow(nil, 1), fileRow(random[:3<<19], 1))
			batch := prepare(Watch{Columns: []string{"body"}}, rows)()
			require.True(t, bytes.Equal(random[:3<<19], batch.Changes[0].After[0].Text))

			batch = prepare(unused, rows[:len(rows)-5])()
			require.Len(t, batch.Doubts, 1, "a row that is cut short")
			require.Equal(t, CauseLayout, batch.Doubts[0].Cause)
		})
	}
}

func TestAConnectionLostInALargeRowIsNoDoubt(t *testing.T) {
	random := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	for form, add := range updateForms {
		log := newLog(firstEvent)
		log.begin()
		add(t, log, slices.Concat(fileRow(nil, 1), fileRow(random, 1)))
		log.Truncate(log.Len() - 1<<19)
		batch, err := log.readWith(t, newFilesReader(t, Watch{Columns: []string{"id"}}))
		require.ErrorIs(t, err, io.EOF, form)
		require.False(t, isUnreadable(err), form)
		require.True(t, batch.empty(), form)
	}
}
