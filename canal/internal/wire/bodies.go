package wire

import (
	"bytes"
	"fmt"
	"io"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/cachecanal/cachecanal/canal/internal/gtid"
)

// Begin is what the first event of a transaction says.
type Begin struct {
	ID    gtid.ID
	HasID bool
	// Committed is to the microsecond on MySQL, and to the second on MariaDB.
	Committed time.Time
	// Explicit transactions end with a commit event. Any other is one statement. MySQL says so only in a later event.
	Explicit   bool
	PreparesXA bool
	// Void is set for the halves of MariaDB's two-phase ALTER that change nothing: its start and its rollback.
	Void bool
}

// Parse fills an empty Begin from any kind of GTID event.
func (b *Begin) Parse(header *replication.EventHeader, body []byte) error {
	b.HasID, b.Committed = true, time.Unix(int64(header.Timestamp), 0)
	c := cursor{data: body}
	switch header.EventType {
	case replication.MARIADB_GTID_EVENT:
		b.readMariaGTID(&c, header.ServerID)
	case replication.GTID_TAGGED_LOG_EVENT:
		var tagged replication.GtidTaggedLogEvent
		if err := decodeWith(&tagged, body); err != nil {
			return ErrMalformed
		}
		b.ID, b.Committed = gtid.ID{Tag: tagged.Tag, Number: uint64(tagged.GNO)}, tagged.ImmediateCommitTime()
		copy(b.ID.Origin[:], tagged.SID)
	default:
		const logicalClock, timeSize = 17, 7
		c.bytes(1)
		copy(b.ID.Origin[:], c.bytes(16))
		b.ID.Number, b.HasID = littleEndian(c.bytes(8)), header.EventType == replication.GTID_EVENT
		if len(c.data) >= logicalClock+timeSize {
			b.Committed = time.UnixMicro(int64(littleEndian(c.data[logicalClock:][:timeSize]) &^ (1 << 55)))
		}
	}
	return c.err()
}

func (b *Begin) readMariaGTID(c *cursor, server uint32) {
	const standalone, hasCommitID, preparesXA, endsXA = 0x01, 0x02, 0x40, 0x80
	const startsAlter, rollsBackAlter = 0x02, 0x08
	b.ID = gtid.ID{Number: littleEndian(c.bytes(8)), Domain: uint32(c.uint(4)), Server: server}
	flags := c.uint(1)
	b.Explicit, b.PreparesXA = flags&standalone == 0, flags&preparesXA != 0
	if flags&hasCommitID != 0 {
		c.bytes(8)
	}
	b.Void = flags&(preparesXA|endsXA) == 0 && len(c.data) > 0 && c.data[0]&(startsAlter|rollsBackAlter) != 0
}

// ParsePreviousGTIDs returns the set that a MySQL file starts with.
func ParsePreviousGTIDs(body []byte) (string, error) {
	var previous replication.PreviousGTIDsEvent
	err := decodeWith(&previous, body)
	return previous.GTIDSets, err
}

// decodeWith runs one of go-mysql's decoders, which panic on a short event and may keep parts of it.
func decodeWith(event replication.Event, body []byte) (err error) {
	defer func() {
		if recover() != nil {
			err = ErrMalformed
		}
	}()
	return event.Decode(bytes.Clone(body))
}

// ParseRotate returns the place at which the log goes on.
func ParseRotate(body []byte) (file string, offset uint64, err error) {
	c := cursor{data: body}
	offset = littleEndian(c.bytes(8))
	return string(c.data), offset, c.err()
}

// CheckpointFile returns the file that one of MariaDB's checkpoint events names.
func CheckpointFile(body []byte) string {
	c := cursor{data: body}
	return string(c.bytes(c.uint(4)))
}

// ParseXAPrepare returns the XID as "gtrid,bqual,format", and whether the event commits as well.
func ParseXAPrepare(body []byte) (xid string, onePhase bool, err error) {
	c := cursor{data: body}
	onePhase, format, gtridSize, bqualSize := c.uint(1) != 0, c.uint(4), c.uint(4), c.uint(4)
	xid = fmt.Sprintf("%x,%x,%d", c.bytes(gtridSize), c.bytes(bqualSize), format)
	return xid, onePhase, c.err()
}

// Query is a logged statement. It may refer to the event's body.
type Query struct {
	// Text is in the client's character set. Database is the session's default.
	Text, Database []byte

	status []byte
}

// Parse reads a query event, compressed or not.
func (q *Query) Parse(kind replication.EventType, body []byte) error {
	c := cursor{data: body}
	c.bytes(8) // the thread and the duration
	databaseSize := c.uint(1)
	c.bytes(2) // the error code
	q.status = c.bytes(c.uint(2))
	q.Database = c.bytes(databaseSize)
	c.bytes(1)
	q.Text = c.data
	if c.short || kind != replication.MARIADB_QUERY_COMPRESSED_EVENT {
		return c.err()
	}
	inflated, err := new(shrinker).inflate(bytes.NewReader(c.data))
	if err != nil {
		return err
	}
	if q.Text, err = io.ReadAll(inflated); err != nil || inflated.N != 0 {
		return ErrMalformed
	}
	return nil
}

// SessionSettings returns the sql_mode and the client's collation. Both servers write them near the start.
func (q *Query) SessionSettings() (mode, collation int) {
	const flags, sqlMode, autoIncrement, charset, catalog = 0, 1, 3, 4, 6
	for c := (cursor{data: q.status}); len(c.data) > 0; {
		switch c.uint(1) {
		case flags, autoIncrement:
			c.bytes(4)
		case sqlMode:
			mode = c.uint(8)
		case catalog:
			c.bytes(c.uint(1))
		case charset:
			return mode, c.uint(2)
		default:
			return mode, 0
		}
	}
	return mode, 0
}
