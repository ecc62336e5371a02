package canal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal/internal/alloctest"
	"github.com/cachecanal/cachecanal/canal/internal/gtid"
	"github.com/cachecanal/cachecanal/canal/internal/wire"
)

// madeUpLog writes a dump, for the logs that a test server cannot be brought to write.
type madeUpLog struct {
	bytes.Buffer
	offset uint64
}

// newLog starts at a place in the file log.1.
func newLog(offset uint64) *madeUpLog {
	log := &madeUpLog{}
	log.send(rawEvent(replication.ROTATE_EVENT, 0, append(binary.LittleEndian.AppendUint64(nil, offset), "log.1"...), 0))
	log.send(rawEvent(replication.FORMAT_DESCRIPTION_EVENT, 0, []byte{byte(replication.BINLOG_CHECKSUM_ALG_CRC32), 0, 0, 0, 0}, 0))
	log.offset = offset
	return log
}

func rawEvent(kind replication.EventType, end uint32, body []byte, trailer int) []byte {
	event := make([]byte, replication.EventHeaderSize)
	event[4] = byte(kind)
	binary.LittleEndian.PutUint32(event[9:], uint32(len(event)+len(body)+trailer))
	binary.LittleEndian.PutUint32(event[13:], end)
	return append(event, body...)
}

func (l *madeUpLog) send(event []byte) {
	for message, more := append([]byte{mysql.OK_HEADER}, event...), true; more; {
		size := min(len(message), mysql.MaxPayloadLen)
		l.Write(binary.LittleEndian.AppendUint32(nil, uint32(size)))
		l.Write(message[:size])
		message, more = message[size:], size == mysql.MaxPayloadLen
	}
}

func (l *madeUpLog) add(kind replication.EventType, body []byte) {
	l.offset += uint64(replication.EventHeaderSize + len(body) + crc32.Size)
	event := rawEvent(kind, uint32(l.offset), body, crc32.Size)
	l.send(binary.LittleEndian.AppendUint32(event, crc32.ChecksumIEEE(event)))
}

func (l *madeUpLog) begin() { l.add(replication.ANONYMOUS_GTID_EVENT, make([]byte, 25)) }

func (l *madeUpLog) commit() { l.add(replication.XID_EVENT, make([]byte, 8)) }

func newTestReader(t testing.TB) *reader {
	gtids, err := gtid.Parse(false, "")
	require.NoError(t, err)
	r := &reader{ctx: t.Context(), conn: &conn{}, queue: newQueue(State{}, gtids)}
	r.tracker = newTracker(r.ctx, r.conn, nil, &Catalog{})
	r.tracker.doubt, r.tracker.altered = r.doubt, r.altered
	r.rows.noter = newNoter(nil, new(atomic.Bool), &snapshots{})
	return r
}

func (l *madeUpLog) read(t *testing.T) (*Batch, error) { return l.readWith(t, newTestReader(t)) }

func (l *madeUpLog) readWith(t *testing.T, r *reader) (*Batch, error) {
	events := wire.NewEvents(l)
	require.NoError(t, events.Next())
	err := r.run(events)
	return r.queue.take(&Batch{}), err
}

func TestNoPositionIsTakenPast4GiB(t *testing.T) {
	for _, rotates := range []bool{false, true} {
		log := newLog(1<<32 - 120)
		log.begin()
		log.commit()
		want := Point{"log.1", log.offset}
		log.begin()
		log.add(replication.INCIDENT_EVENT, nil)
		incident := Point{"log.1", log.offset}
		require.Greater(t, incident.Offset, uint64(1<<32))
		if rotates {
			log.add(replication.ROTATE_EVENT, append(binary.LittleEndian.AppendUint64(nil, firstEvent), "log.2"...))
			log.offset = firstEvent
			log.begin()
			log.commit()
			want = Point{"log.2", log.offset}
		}
		batch, err := log.read(t)
		require.ErrorIs(t, err, io.EOF)
		require.Equal(t, incident, batch.Through.Point)
		require.Equal(t, want, batch.State.Position.Point)
	}
}

func TestUnknownEventIsADoubt(t *testing.T) {
	log := newLog(firstEvent)
	log.add(120, []byte("from a later server"))
	batch, err := log.read(t)
	require.ErrorIs(t, err, io.EOF)
	require.Len(t, batch.Doubts, 1)
	require.Equal(t, CauseIncident, batch.Doubts[0].Cause)
}

func TestEventOfSeveralPacketsIsSkipped(t *testing.T) {
	const framing = 1 + replication.EventHeaderSize + crc32.Size
	for _, size := range []int{mysql.MaxPayloadLen - framing, mysql.MaxPayloadLen - framing + 2} {
		log := newLog(firstEvent)
		log.begin()
		log.add(replication.ROWS_QUERY_EVENT, make([]byte, size))
		log.commit()
		alloctest.RequireBounded(t, 0, func() {
			batch, err := log.read(t)
			require.ErrorIs(t, err, io.EOF)
			require.Equal(t, log.offset, batch.State.Position.Offset)
		})
	}
}

func TestHeartbeatFromAnotherFileMovesNothing(t *testing.T) {
	log := newLog(firstEvent)
	log.begin()
	log.commit()
	want := log.offset
	log.offset = 9000
	log.add(replication.HEARTBEAT_EVENT, []byte("log.0"))
	batch, _ := log.read(t)
	require.Equal(t, want, batch.State.Position.Offset)
}

// zstdFields start a compressed transaction.
var zstdFields = []byte{replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD, 1, replication.ZSTD, replication.OTW_PAYLOAD_HEADER_END_MARK}

func compressedCommit(t testing.TB) []byte {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	require.NoError(t, err)
	return encoder.EncodeAll(rawEvent(replication.XID_EVENT, 0, make([]byte, 8), 0), slices.Clone(zstdFields))
}

func TestDamagedTransactionIsNotPassed(t *testing.T) {
	for kind, body := range map[replication.EventType][]byte{
		replication.XID_EVENT: make([]byte, 8), replication.TRANSACTION_PAYLOAD_EVENT: compressedCommit(t),
	} {
		log := newLog(firstEvent)
		log.begin()
		log.add(kind, body)
		whole := slices.Clone(log.Bytes())
		batch, _ := log.read(t)
		require.Equal(t, log.offset, batch.State.Position.Offset)

		log.Write(whole[:len(whole)-6])
		batch, err := log.read(t)
		require.ErrorIs(t, err, io.EOF)
		require.False(t, isUnreadable(err), "a lost connection is no reason to give up the position")
		require.EqualValues(t, firstEvent, batch.State.Position.Offset)

		whole[len(whole)-1]++
		log.Write(whole)
		batch, err = log.read(t)
		require.ErrorIs(t, err, wire.ErrMalformed)
		require.EqualValues(t, firstEvent, batch.State.Position.Offset)
	}
}

// FuzzEvents covers the framing of every kind of event, with no table watched.
func FuzzEvents(f *testing.F) {
	f.Add(byte(replication.TRANSACTION_PAYLOAD_EVENT), compressedCommit(f))
	f.Add(byte(replication.TRANSACTION_PAYLOAD_EVENT), append([]byte{0}, rawEvent(replication.XID_EVENT, 0, nil, 1<<31)...))
	f.Add(byte(replication.QUERY_EVENT), append(make([]byte, 14), "XA COMMIT X'61',X'',1"...))
	f.Add(byte(replication.TABLE_MAP_EVENT), append(make([]byte, 8), "\x01d\x00\x01t\x00\x01\x03\x00\x00"...))
	for _, kind := range []replication.EventType{
		replication.GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT, replication.MARIADB_GTID_EVENT,
		replication.XA_PREPARE_LOG_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT, replication.WRITE_ROWS_EVENTv2,
	} {
		f.Add(byte(kind), make([]byte, 42))
	}
	// There is no server to ask for a collation's character set.
	everyCollation := map[int]string{}
	for id := range 1 << 16 {
		everyCollation[id] = "utf8mb4"
	}
	f.Fuzz(func(t *testing.T, kind byte, body []byte) {
		log := newLog(firstEvent)
		log.add(replication.EventType(kind), body)
		r, events := newTestReader(t), wire.NewEvents(log)
		r.conn.source, r.tracker.code = &Source{}, &storedCode{}
		r.clientCharsets = everyCollation
		require.NoError(t, events.Next())
		const zstdWindow = 128 << 20
		alloctest.RequireBounded(t, len(body)+zstdWindow/alloctest.BytesPerByte, func() { require.Error(t, r.run(events)) })
	})
}
