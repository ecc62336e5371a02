package canal

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"time"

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
	// usesGTIDs is false on MySQL unless gtid_mode is ON.
	usesGTIDs bool

	// expected is the position to reach and check before anything is read. inPlace is closed then.
	expected *Position
	inPlace  chan struct{}
	// byGTID is set from resuming by GTID until a transaction gives a position in the new log.
	byGTID bool
	// at is the end of the last event that had a place, and last is that event.
	at          Point
	last        []byte
	fileCreated uint32
	checksums   bool

	txn        transaction
	prepared   map[string]*prepared
	watchesSum uint32
	inflater   *zstd.Decoder
	// clientCharsets has the character set of each collation id that statements have used.
	clientCharsets map[int]string
	// failure is the error that stopped the reader. The syncer reports only its text.
	failure error
}

type transaction struct {
	Transaction
	open bool
	// explicit transactions end with a commit event. Any other is one statement.
	explicit bool
	id       gtid
	hasID    bool
	// held has the rows of an XA transaction, which stay invisible until a later XA COMMIT.
	held *Batch
}

// HandleEvent implements the syncer's event handler.
func (r *reader) HandleEvent(event *replication.BinlogEvent) error {
	if err := r.handle(event); err != nil {
		r.failure = err
		return err
	}
	return nil
}

func (r *reader) handle(event *replication.BinlogEvent) error {
	header := event.Header
	switch parsed := event.Event.(type) {
	case *replication.RotateEvent:
		return r.rotate(parsed)
	case *replication.FormatDescriptionEvent:
		r.fileCreated, r.checksums = header.Timestamp, parsed.ChecksumAlgorithm == replication.BINLOG_CHECKSUM_ALG_CRC32
		r.txn = transaction{} // One that a crash left unfinished was rolled back.
	}
	if header.EventType == replication.HEARTBEAT_EVENT || header.EventType == replication.HEARTBEAT_LOG_EVENT_V2 {
		return r.heartbeat(header)
	}
	start := r.at
	// The server makes up some events as it sends, and MariaDB 11 gives those inside a transaction no place.
	if header.LogPos != 0 && header.Flags&replication.LOG_EVENT_ARTIFICIAL_F == 0 {
		r.moveTo(header.LogPos)
		r.last, start.Offset = event.RawData, r.at.Offset-uint64(header.EventSize)
	}
	if r.expected != nil {
		return r.checkPlace()
	}
	generic, ok := event.Event.(*replication.GenericEvent)
	if !ok {
		r.passNonTransaction()
		return nil
	}
	return r.dispatch(header, start, generic.Data)
}

// moveTo widens an event's end, which wraps around in a file of more than 4 GiB.
func (r *reader) moveTo(end uint32) { r.at.Offset += uint64(end - uint32(r.at.Offset)) }

func (r *reader) rotate(event *replication.RotateEvent) error {
	if r.expected != nil && r.at.File != "" {
		return fmt.Errorf("%w: %s ends before %d", errOtherLog, r.at.File, r.expected.Offset)
	}
	r.at, r.last = Point{string(event.NextLogName), event.Position}, nil
	return nil
}

func (r *reader) heartbeat(header *replication.EventHeader) error {
	if r.expected != nil {
		return fmt.Errorf("%w: %s ends before %d", errOtherLog, r.at.File, r.expected.Offset)
	}
	// When resuming by GTID, this is how the server tells of the transactions that it skipped.
	if !r.txn.open && header.LogPos > uint32(r.at.Offset) {
		r.moveTo(header.LogPos)
		r.last = nil
		r.passNonTransaction()
	}
	return nil
}

// checkPlace reads up to the expected position and compares the evidence.
func (r *reader) checkPlace() error {
	want := r.expected
	switch {
	case want.FileCreated != 0 && want.FileCreated != r.fileCreated:
		return fmt.Errorf("%w: %s was created at another time", errOtherLog, want.File)
	case r.at.Offset < want.Offset:
		return nil
	case r.at.Offset > want.Offset, want.Checksum != 0 && want.Checksum != r.lastChecksum():
		return fmt.Errorf("%w: another event is at %s", errOtherLog, want.Point)
	}
	r.expected = nil
	r.publish()
	close(r.inPlace)
	return nil
}

func (r *reader) lastChecksum() uint32 {
	const typeOffset = 4
	// The server rewrites a file's first event when it closes the file.
	if r.last == nil || replication.EventType(r.last[typeOffset]) == replication.FORMAT_DESCRIPTION_EVENT {
		return 0
	}
	if r.checksums {
		return binary.LittleEndian.Uint32(r.last[len(r.last)-crc32.Size:])
	}
	return crc32.ChecksumIEEE(r.last)
}

func (r *reader) dispatch(header *replication.EventHeader, start Point, body []byte) error {
	const idSize = 6
	if format := rowsFormats[header.EventType]; format.isRows {
		if len(body) < idSize {
			return errMalformed
		}
		return r.readRows(littleEndian(body[:idSize]), format, body[idSize:])
	}
	switch header.EventType {
	case replication.TABLE_MAP_EVENT:
		if len(body) < idSize+2 {
			return errMalformed
		}
		return r.tracker.mapTable(littleEndian(body[:idSize]), body[idSize+2:])
	case replication.XID_EVENT:
		r.commit()
	case replication.GTID_EVENT, replication.ANONYMOUS_GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT,
		replication.MARIADB_GTID_EVENT:
		return r.begin(header, start, body)
	case replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT, replication.EXECUTE_LOAD_QUERY_EVENT:
		return r.readQuery(header.EventType, body)
	case replication.XA_PREPARE_LOG_EVENT:
		return r.prepareXA(body)
	case replication.TRANSACTION_PAYLOAD_EVENT:
		return r.inflate(body)
	case replication.PREVIOUS_GTIDS_EVENT:
		r.mergePreviousGTIDs(body)
		r.passNonTransaction()
	case replication.INCIDENT_EVENT:
		r.doubt(Doubt{AllWatches, CauseIncident, "the server logged an incident"})
		r.endStatement()
	case replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT, replication.ROWS_QUERY_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT,
		replication.STOP_EVENT, replication.IGNORABLE_EVENT, replication.TRANSACTION_CONTEXT_EVENT,
		replication.VIEW_CHANGE_EVENT, replication.MARIADB_ANNOTATE_ROWS_EVENT, replication.MARIADB_GTID_LIST_EVENT,
		replication.MARIADB_BINLOG_CHECKPOINT_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT:
		r.passNonTransaction()
	default:
		if header.Flags&replication.LOG_EVENT_IGNORABLE_F == 0 {
			r.doubt(Doubt{AllWatches, CauseIncident, fmt.Sprintf("an event of the unknown type %d", header.EventType)})
		}
		r.passNonTransaction()
	}
	return nil
}

func (r *reader) begin(header *replication.EventHeader, start Point, body []byte) error {
	r.tracker.beginTransaction(start)
	r.txn = transaction{open: true, hasID: true, Transaction: Transaction{start, time.Unix(int64(header.Timestamp), 0)}}
	c := cursor{data: body}
	switch header.EventType {
	case replication.MARIADB_GTID_EVENT:
		const standalone, preparesXA = 0x01, 0x40
		r.txn.id = gtid{number: littleEndian(c.bytes(8)), domain: uint32(c.uint(4)), server: header.ServerID}
		flags := c.uint(1)
		if r.txn.explicit = flags&standalone == 0; flags&preparesXA != 0 {
			r.txn.held = &Batch{}
		}
	case replication.GTID_TAGGED_LOG_EVENT:
		var tagged replication.GtidTaggedLogEvent
		if err := tagged.Decode(body); err != nil {
			return errMalformed
		}
		r.txn.id, r.txn.Committed = gtid{tag: tagged.Tag, number: uint64(tagged.GNO)}, tagged.ImmediateCommitTime()
		copy(r.txn.id.origin[:], tagged.SID)
	default:
		const logicalClock, timeSize = 17, 7
		c.bytes(1)
		copy(r.txn.id.origin[:], c.bytes(16))
		r.txn.id.number, r.txn.hasID = littleEndian(c.bytes(8)), header.EventType == replication.GTID_EVENT
		if len(c.data) >= logicalClock+timeSize {
			r.txn.Committed = time.UnixMicro(int64(littleEndian(c.data[logicalClock:][:timeSize]) &^ (1 << 55)))
		}
	}
	if c.short {
		return errMalformed
	}
	return nil
}

// mergePreviousGTIDs fills in the transactions that were committing when the first position was taken.
func (r *reader) mergePreviousGTIDs(body []byte) {
	var previous replication.PreviousGTIDsEvent
	if !r.usesGTIDs || previous.Decode(body) != nil {
		return
	}
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	if gtids, ok := r.queue.gtids.(*mysqlGTIDs); ok {
		_ = gtids.set.Update(previous.GTIDSets) // Without them, a failover reads more of the log again.
	}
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
	case !table.blind && len(table.plans[format.operation]) == 0:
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

func (r *reader) doubt(doubt Doubt) {
	doubt.Detail += " at " + r.at.String()
	// Only cancellation fails this, and then the batch is never delivered.
	_ = r.add(func(batch *Batch) error {
		batch.addDoubt(doubt)
		return nil
	})
}

// add lets fill put part of the open transaction into a batch.
func (r *reader) add(fill func(*Batch) error) error {
	if r.txn.held != nil {
		defer r.boundHeld()
		return fill(r.txn.held)
	}
	q := r.queue
	q.mu.Lock()
	batch := q.pending
	listed := len(batch.Transactions)
	if listed == 0 || batch.Transactions[listed-1].Start != r.txn.Start {
		batch.Transactions = append(batch.Transactions, r.txn.Transaction)
	}
	before := batch.size()
	err := fill(batch)
	size := batch.size()
	if size == before {
		batch.Transactions = batch.Transactions[:listed]
	}
	if !batch.empty() {
		batch.Through.Point, batch.Through.Server = r.at, r.conn.identity
		batch.needs.gtid = batch.needs.gtid || r.txn.hasID
		if r.txn.hasID {
			q.unfinishedID, q.unfinished = r.txn.id, true
		}
	}
	q.mu.Unlock()
	if err == nil && size >= maxBatchBytes {
		return q.awaitRoom(r.ctx)
	}
	return err
}

// endStatement ends the transaction if it consists of one statement.
func (r *reader) endStatement() {
	if !r.txn.explicit {
		r.commit()
	}
}

func (r *reader) commit() {
	r.byGTID = false
	r.publish()
	r.txn = transaction{}
}

func (r *reader) passNonTransaction() {
	if !r.txn.open {
		r.publish()
	}
}

// publish makes the present place, which is between transactions, the one to resume from.
func (r *reader) publish() {
	q := r.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if r.txn.hasID {
		q.gtids.add(r.txn.id)
	} else if gtids, ok := q.gtids.(*mysqlGTIDs); ok && r.txn.open {
		gtids.clear() // They no longer say how far the log has been read.
	}
	q.read, q.unfinished = r.at, false
	// A dump cannot start past 4 GiB. The file ends right after the transactions that took it there.
	if r.at.Offset <= math.MaxUint32 && !r.byGTID {
		q.state = State{Catalog: r.tracker.catalog, Prepared: r.prepared, Position: Position{
			Progress: Progress{Point: r.at, Server: r.conn.identity}, FileCreated: r.fileCreated,
			Anchor: uint32(r.at.Offset) - uint32(len(r.last)), Checksum: r.lastChecksum(),
		}}
	}
	if !q.pending.empty() {
		signal(q.ready)
	}
}
