package canal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

// errOtherLog means that the log is not the one in which the position was taken.
var errOtherLog = errors.New("the binlog has been reset or replaced")

// reader follows the raw events of one connection. It checks that it is in the right log, keeps its place, and
// frames transactions.
type reader struct {
	ctx     context.Context
	conn    *conn
	queue   *queue
	tracker *tracker
	rows    rowDecoder
	// server is the log's name.
	server string
	// usesGTIDs is false on MySQL unless gtid_mode is ON.
	usesGTIDs bool

	// expected is the position to reach and check before anything is read. inPlace is closed then.
	expected *Position
	inPlace  chan struct{}
	// byGTID is set from resuming by GTID until a transaction gives a position in the new log.
	byGTID bool
	// at is the end of the last event that had a place. lastSize and lastSum are that event's, or zero.
	at                Point
	lastSize, lastSum uint32
	fileCreated       uint32
	// checkpointed is the latest file whose last checkpoint event has been passed.
	checkpointed string
	origins      origins
	// body is reused from one event to the next.
	body []byte

	txn        transaction
	prepared   map[string]*prepared
	watchesSum uint32
	inflater   *zstd.Decoder
	// clientCharsets has the character set of each collation id that statements have used.
	clientCharsets map[int]string
}

// run reads events until it fails. The header of the first has been read.
func (r *reader) run(events *wire) error {
	for {
		if err := r.handle(events); err != nil {
			return err
		}
		if err := events.next(); err != nil {
			return err
		}
	}
}

func (r *reader) handle(event *wire) error {
	header := &event.header
	r.origins.note(header, r.conn.serverID)
	if header.EventType == replication.TRANSACTION_PAYLOAD_EVENT {
		return r.readPayload(event)
	}
	body, err := r.verifiedBody(event)
	if err != nil {
		return err
	}
	switch header.EventType {
	case replication.ROTATE_EVENT:
		return r.rotate(body)
	case replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2:
		return r.heartbeat(header, body)
	case replication.FORMAT_DESCRIPTION_EVENT:
		const algorithmFromEnd = 5
		if len(body) < algorithmFromEnd {
			return errMalformed
		}
		event.checksums = replication.BinlogChecksum(body[len(body)-algorithmFromEnd]) == replication.BINLOG_CHECKSUM_ALG_CRC32
		event.sum = 0 // The server rewrites this event when it closes the file.
		r.fileCreated = header.Timestamp
		r.txn = transaction{} // One that a crash left unfinished was rolled back.
	}
	start := r.at
	if hasPlace(header) {
		r.moveTo(header.LogPos)
		r.lastSize, r.lastSum, start.Offset = header.EventSize, event.sum, r.at.Offset-uint64(header.EventSize)
	}
	if header.EventType == replication.MARIADB_BINLOG_CHECKPOINT_EVENT {
		// The one that names its own file is that file's last.
		if c := (cursor{data: body}); string(c.bytes(c.uint(4))) == r.at.File {
			r.passLastCheckpoint()
		}
	}
	if r.expected != nil {
		return r.checkPlace()
	}
	return r.dispatch(header, start, body)
}

func (r *reader) passLastCheckpoint() {
	r.checkpointed = r.at.File
	r.queue.landmarks.passLastCheckpoint(r.at)
}

func (r *reader) verifiedBody(event *wire) ([]byte, error) {
	if event.buffered != nil {
		return event.bufferedBody()
	}
	body, err := r.load(event.header.EventType, event, event.unread)
	if err != nil {
		return nil, err
	}
	return body, event.finish()
}

// hasPlace is false for the events that the server makes up as it sends, and on MariaDB 11 for those inside a
// transaction.
func hasPlace(header *replication.EventHeader) bool {
	return header.LogPos != 0 && header.Flags&replication.LOG_EVENT_ARTIFICIAL_F == 0
}

// readPayload handles a compressed transaction. Its commit counts only once its checksum has been verified.
func (r *reader) readPayload(event *wire) (err error) {
	r.moveTo(event.header.LogPos)
	if r.expected == nil {
		r.txn.compressed = true
		if err = r.inflate(event, event.unread); err != nil && !errors.Is(err, errMalformed) {
			return err
		}
	}
	if err := cmp.Or(event.finish(), err); err != nil {
		return err
	}
	if r.lastSize, r.lastSum = event.header.EventSize, event.sum; r.expected != nil {
		return r.checkPlace()
	}
	r.txn.compressed = false
	return r.commit()
}

const (
	tableIDSize = 6
	// largeEvent is the size past which an event is kept only as far as it is needed.
	largeEvent = 1 << 20
)

// load reads an event's body, which stays valid until the next call.
func (r *reader) load(kind replication.EventType, from io.Reader, size int) ([]byte, error) {
	r.body = slices.Grow(r.body[:0], min(size, largeEvent))[:min(size, largeEvent)]
	body := r.body
	if _, err := io.ReadFull(from, body); err != nil || size == len(body) {
		return body, err
	}
	format := rowsFormats[kind]
	if kind == replication.ROWS_QUERY_EVENT || format.isRows && !r.tracker.bindings[littleEndian(body[:tableIDSize])].decodes(format.operation) {
		_, err := io.CopyN(io.Discard, from, int64(size-len(body)))
		return body, err
	}
	// The size is believed only as far as the bytes keep coming.
	for len(body) < size {
		have := len(body)
		body = append(make([]byte, 0, min(size, 8*have)), body...)[:min(size, 8*have)]
		if _, err := io.ReadFull(from, body[have:]); err != nil {
			return nil, err
		}
	}
	return body, nil
}

// moveTo widens an event's end, which wraps around in a file of more than 4 GiB.
func (r *reader) moveTo(end uint32) { r.at.Offset += uint64(end - uint32(r.at.Offset)) }

func (r *reader) rotate(body []byte) error {
	if r.expected != nil && r.at.File != "" {
		return fmt.Errorf("%w: %s ends before %d", errOtherLog, r.at.File, r.expected.Offset)
	}
	c := cursor{data: body}
	offset := littleEndian(c.bytes(8))
	if c.short {
		return errMalformed
	}
	r.at, r.lastSize, r.lastSum = Point{string(c.data), offset}, 0, 0
	return nil
}

// heartbeat handles an event whose body is the name of the file that the server is in.
func (r *reader) heartbeat(header *replication.EventHeader, file []byte) error {
	if r.expected != nil {
		return fmt.Errorf("%w: %s ends before %d", errOtherLog, r.at.File, r.expected.Offset)
	}
	// When resuming by GTID, this is how the server tells of the transactions that it skipped.
	if r.txn.open || string(file) != r.at.File {
		return nil
	}
	if uint64(header.LogPos) > r.at.Offset {
		r.at.Offset, r.lastSize, r.lastSum = uint64(header.LogPos), 0, 0
	} else if len(r.tracker.unchecked) == 0 {
		return nil
	}
	return r.publish()
}

// checkPlace reads up to the expected position and compares the evidence.
func (r *reader) checkPlace() error {
	want := r.expected
	switch {
	case want.FileCreated != 0 && want.FileCreated != r.fileCreated:
		return fmt.Errorf("%w: %s was created at another time", errOtherLog, want.File)
	case r.at.Offset < want.Offset:
		return nil
	case r.at.Offset > want.Offset, want.Checksum != 0 && want.Checksum != r.lastSum:
		return fmt.Errorf("%w: another event is at %s", errOtherLog, want.Point)
	}
	if r.expected = nil; want.PastCheckpoints {
		r.passLastCheckpoint()
	}
	defer close(r.inPlace)
	return r.publish()
}

func (r *reader) dispatch(header *replication.EventHeader, start Point, body []byte) error {
	if format := rowsFormats[header.EventType]; format.isRows {
		if len(body) < tableIDSize {
			return errMalformed
		}
		return r.readRows(littleEndian(body[:tableIDSize]), format, body[tableIDSize:])
	}
	switch header.EventType {
	case replication.TABLE_MAP_EVENT:
		if len(body) < tableIDSize+2 {
			return errMalformed
		}
		return r.tracker.mapTable(littleEndian(body[:tableIDSize]), body[tableIDSize+2:])
	case replication.XID_EVENT:
		return r.commit()
	case replication.GTID_EVENT, replication.ANONYMOUS_GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT,
		replication.MARIADB_GTID_EVENT:
		return r.begin(header, start, body)
	case replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT, replication.EXECUTE_LOAD_QUERY_EVENT:
		return r.readQuery(header.EventType, body)
	case replication.XA_PREPARE_LOG_EVENT:
		return r.prepareXA(body)
	case replication.PREVIOUS_GTIDS_EVENT:
		r.mergePreviousGTIDs(body)
	case replication.INCIDENT_EVENT:
		r.doubt(Doubt{AllWatches, CauseIncident, "the server logged an incident"})
		return r.endStatement()
	case replication.FORMAT_DESCRIPTION_EVENT, replication.INTVAR_EVENT, replication.RAND_EVENT,
		replication.USER_VAR_EVENT, replication.ROWS_QUERY_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT,
		replication.STOP_EVENT, replication.IGNORABLE_EVENT, replication.TRANSACTION_CONTEXT_EVENT,
		replication.VIEW_CHANGE_EVENT, replication.MARIADB_ANNOTATE_ROWS_EVENT, replication.MARIADB_GTID_LIST_EVENT,
		replication.MARIADB_BINLOG_CHECKPOINT_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT:
	default:
		if header.Flags&replication.LOG_EVENT_IGNORABLE_F == 0 {
			r.doubt(Doubt{AllWatches, CauseIncident, fmt.Sprintf("an event of the unknown type %d", header.EventType)})
		}
	}
	if r.txn.open {
		return nil
	}
	return r.publish()
}

func (r *reader) readRows(id uint64, format rowsFormat, event []byte) error {
	table := r.tracker.bindings[id]
	switch {
	case table == nil:
		// The server may close a statement with an event of no rows on a table that does not exist.
		if id != 1<<48-1 && id != 1<<24-1 {
			r.doubt(Doubt{AllWatches, CauseIncident, "rows of a table that the log has not described"})
		}
		return nil
	case !table.blind && !table.decodes(format.operation):
		return nil
	}
	err := errMalformed
	if !table.blind {
		err = r.add(func(batch *Batch) error { return r.rows.decode(batch, table, format, event) })
	}
	if errors.Is(err, errMalformed) {
		r.tracker.doubtEach(table.watches, CauseLayout, "rows of "+table.name.String()+" do not fit its columns")
		return nil
	}
	return err
}
