package canal

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/cachecanal/cachecanal/canal/internal/wire"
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

	// logsCascades and fullRows are from the server's global settings.
	logsCascades, fullRows bool

	txn        transaction
	prepared   map[string]*prepared
	watchesSum uint32
	// clientCharsets has the character set of each collation id that statements have used.
	clientCharsets map[int]string
}

// run reads events until it fails. The header of the first has been read.
func (r *reader) run(events *wire.Events) error {
	events.Wanted = r.tracker.wanted
	for {
		if err := r.handle(events); err != nil {
			return err
		}
		if err := events.Next(); err != nil {
			return err
		}
	}
}

func (r *reader) handle(event *wire.Events) error {
	header := &event.Header
	r.origins.note(header, r.conn.serverID)
	if header.EventType == replication.TRANSACTION_PAYLOAD_EVENT {
		return r.readPayload(event)
	}
	body, err := event.Body()
	if err != nil {
		return err
	}
	switch header.EventType {
	case replication.ROTATE_EVENT:
		return r.rotate(body)
	case replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2:
		return r.heartbeat(header, body)
	case replication.FORMAT_DESCRIPTION_EVENT:
		r.fileCreated = header.Timestamp
		r.txn = transaction{} // One that a crash left unfinished was rolled back.
	}
	start := r.at
	if hasPlace(header) {
		r.moveTo(header.LogPos)
		r.lastSize, r.lastSum, start.Offset = header.EventSize, event.Sum, r.at.Offset-uint64(header.EventSize)
	}
	if header.EventType == replication.MARIADB_BINLOG_CHECKPOINT_EVENT {
		// The one that names its own file is that file's last.
		if wire.CheckpointFile(body) == r.at.File {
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

// hasPlace is false for the events that the server makes up as it sends, and on MariaDB 11 for those inside a
// transaction.
func hasPlace(header *replication.EventHeader) bool {
	return header.LogPos != 0 && header.Flags&replication.LOG_EVENT_ARTIFICIAL_F == 0
}

// readPayload handles a compressed transaction. Its commit counts only once its checksum has been verified.
func (r *reader) readPayload(event *wire.Events) (err error) {
	r.moveTo(event.Header.LogPos)
	if r.expected == nil {
		r.txn.compressed = true
		err = event.Unpack(func(header *replication.EventHeader, body []byte) error { return r.dispatch(header, r.txn.start, body) })
	} else {
		err = event.Skip()
	}
	if err != nil {
		return err
	}
	r.lastSize, r.lastSum = event.Header.EventSize, event.Sum
	if r.expected != nil {
		return r.checkPlace()
	}
	r.txn.compressed = false
	return r.commit()
}

// moveTo widens an event's end, which wraps around in a file of more than 4 GiB.
func (r *reader) moveTo(end uint32) { r.at.Offset += uint64(end - uint32(r.at.Offset)) }

func (r *reader) rotate(body []byte) error {
	if r.expected != nil && r.at.File != "" {
		return fmt.Errorf("%w: %s ends before %d", errOtherLog, r.at.File, r.expected.Offset)
	}
	file, offset, err := wire.ParseRotate(body)
	r.at, r.lastSize, r.lastSum = Point{file, offset}, 0, 0
	return err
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
	} else if len(r.tracker.unchecked) == 0 && !r.tracker.hasUnshared() {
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
	r.expected = nil
	if want.PastCheckpoints {
		r.passLastCheckpoint()
	}
	defer close(r.inPlace)
	return r.publish()
}

func (r *reader) dispatch(header *replication.EventHeader, start Point, body []byte) error {
	if wire.HasRows(header.EventType) {
		return r.readRows(header.EventType, body)
	}
	switch header.EventType {
	case replication.TABLE_MAP_EVENT:
		return r.tracker.mapTable(body)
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

func (r *reader) readRows(kind replication.EventType, body []byte) error {
	event, err := wire.ParseRows(kind, body)
	if err != nil {
		return err
	}
	id := event.TableID
	table := r.tracker.bindings[id]
	switch {
	case table == nil:
		// The server may close a statement with an event of no rows on a table that does not exist.
		if id != 1<<48-1 && id != 1<<24-1 {
			r.doubt(Doubt{AllWatches, CauseIncident, "rows of a table that the log has not described"})
		}
		return nil
	case !table.blind && !table.decodes(event.Operation()):
		return nil
	}
	err = wire.ErrMalformed
	if !table.blind {
		r.updateScope()
		err = r.add(func(batch *Batch) error {
			r.rows.current = r.queue.current.Load()
			if !table.needsRows(event.Operation(), &r.rows.noter) {
				r.rows.skip(batch, table.layout)
				return nil
			}
			return r.rows.decode(batch, table, &event)
		})
	}
	if errors.Is(err, wire.ErrMalformed) {
		r.tracker.doubtEach(table.watches, CauseLayout, "rows of "+table.name.String()+" do not fit its columns")
		return nil
	}
	return err
}
