package canal

import (
	"bytes"
	"math"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/cachecanal/cachecanal/internal/pause"
)

type transaction struct {
	Transaction
	open bool
	// explicit transactions end with a commit event. Any other is one statement.
	explicit bool
	id       gtid
	hasID    bool
	// held has the rows of an XA transaction, which stay invisible until a later XA COMMIT.
	held *Batch
	// compressed is set while its events are being read from a payload, whose end is its commit.
	compressed bool
	// void is set for the halves of MariaDB's two-phase ALTER that change nothing: its start and its rollback.
	void bool
}

func (r *reader) begin(header *replication.EventHeader, start Point, body []byte) error {
	r.tracker.beginTransaction()
	r.txn = transaction{open: true, hasID: true, Transaction: Transaction{start, time.Unix(int64(header.Timestamp), 0)}}
	c := cursor{data: body}
	switch header.EventType {
	case replication.MARIADB_GTID_EVENT:
		r.txn.readMariaGTID(&c, header.ServerID)
	case replication.GTID_TAGGED_LOG_EVENT:
		var tagged replication.GtidTaggedLogEvent
		if err := decodeWith(&tagged, body); err != nil {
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

func (t *transaction) readMariaGTID(c *cursor, server uint32) {
	const standalone, hasCommitID, preparesXA, endsXA = 0x01, 0x02, 0x40, 0x80
	const startsAlter, rollsBackAlter = 0x02, 0x08
	t.id = gtid{number: littleEndian(c.bytes(8)), domain: uint32(c.uint(4)), server: server}
	flags := c.uint(1)
	if t.explicit = flags&standalone == 0; flags&preparesXA != 0 {
		t.held = &Batch{}
	}
	if flags&hasCommitID != 0 {
		c.bytes(8)
	}
	t.void = flags&(preparesXA|endsXA) == 0 && len(c.data) > 0 && c.data[0]&(startsAlter|rollsBackAlter) != 0
}

// decodeWith runs one of go-mysql's decoders, which panic on a short event and may keep parts of it.
func decodeWith(event replication.Event, body []byte) (err error) {
	defer func() {
		if recover() != nil {
			err = errMalformed
		}
	}()
	return event.Decode(bytes.Clone(body))
}

// mergePreviousGTIDs fills in the transactions that were committing when the first position was taken.
func (r *reader) mergePreviousGTIDs(body []byte) {
	var previous replication.PreviousGTIDsEvent
	if !r.usesGTIDs || decodeWith(&previous, body) != nil {
		return
	}
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	if gtids, ok := r.queue.gtids.(*mysqlGTIDs); ok {
		_ = gtids.set.Update(previous.GTIDSets) // Without them, a failover reads more of the log again.
	}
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
		if batch.ReadAt.IsZero() {
			batch.ReadAt = time.Now()
		}
		batch.Through.Point, batch.Through.Server = r.at, r.server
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
func (r *reader) endStatement() error {
	if r.txn.explicit {
		return nil
	}
	return r.commit()
}

func (r *reader) commit() error {
	if r.txn.compressed {
		return nil
	}
	r.byGTID = false
	err := r.publish()
	r.txn = transaction{}
	return err
}

// publish makes the present place, which is between transactions, the one to resume from.
func (r *reader) publish() error {
	if err := r.tracker.pass(r.at); err != nil {
		return err
	}
	q := r.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if r.txn.hasID {
		q.gtids.add(r.txn.id)
		q.landmarks.addEnd(r.at)
	} else if gtids, ok := q.gtids.(*mysqlGTIDs); ok && r.txn.open {
		gtids.clear() // They no longer say how far the log has been read.
	}
	q.read, q.unfinished, q.origins = r.at, false, r.origins
	// A dump cannot start past 4 GiB. The file ends right after the transactions that took it there.
	if r.at.Offset <= math.MaxUint32 && !r.byGTID {
		q.state = State{Catalog: r.tracker.catalog, Prepared: r.prepared, Position: Position{
			Progress: Progress{Point: r.at, Server: r.server}, FileCreated: r.fileCreated,
			Anchor: uint32(r.at.Offset) - r.lastSize, Checksum: r.lastSum,
			PastCheckpoints: r.checkpointed == r.at.File, LocalGTIDs: r.conn.hasLocalGTIDs(), Replicated: r.origins.newest,
		}}
	}
	if !q.pending.empty() {
		pause.Wake(q.ready)
	}
	return nil
}
