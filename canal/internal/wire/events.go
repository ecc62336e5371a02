// Package wire decodes the bytes of a binlog dump: packets, events, table maps, rows and values. It knows nothing of
// watches or positions, and needs no server.
package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

// Events reads the events of a dump. As an io.Reader it gives the body of the present one, so that an event need
// not be in memory whole.
type Events struct {
	Header replication.EventHeader
	// Sum is the checksum of the event as far as it has been read.
	Sum uint32
	// Wanted returns the table if such rows will be read, and otherwise nil. It is asked of large events.
	Wanted func(tableID uint64, op Operation) *TableMap

	packets
	// checksums is set while the events end with one.
	checksums bool
	// unread is what remains of the body.
	unread int
	// failure is the connection's error, which a decompressor may pass off as its own.
	failure error
	scratch [1 + replication.EventHeaderSize]byte
	// buffered is the present event, with its checksum, if it lies whole in the read buffer and is still unread.
	buffered []byte
	// body is reused from one event to the next.
	body        []byte
	rows        Rows
	checksummer checksummer
	inflater    *zstd.Decoder
}

const (
	readBufferSize = 256 << 10
	// largeEvent is the size past which an event is kept only as far as it is needed.
	largeEvent = 1 << 20
)

// NewEvents reads the replies to a dump command.
func NewEvents(connection io.Reader) *Events {
	return &Events{packets: packets{in: bufio.NewReaderSize(connection, readBufferSize)}}
}

// Next reads an event's header.
func (w *Events) Next() error {
	if err := w.nextMessage(); err != nil {
		return err
	}
	// Nearly every event is small. Such a one is checked in one piece, and never copied.
	w.buffered = nil
	if len(w.scratch) <= w.left && w.left <= w.in.Size() && !w.continued {
		message, err := w.in.Peek(w.left)
		if err != nil {
			return connectionLost(err)
		}
		if event := message[1:]; message[0] == mysql.OK_HEADER && w.Header.Decode(event) == nil &&
			int(w.Header.EventSize) == len(event) && w.Header.EventType != replication.TRANSACTION_PAYLOAD_EVENT {
			w.buffered, w.left = event, 0
			_, err = w.in.Discard(len(message))
			return err
		}
	}
	n, err := io.ReadFull(&w.packets, w.scratch[:])
	switch {
	case n > 0 && w.scratch[0] == mysql.ERR_HEADER:
		return w.serverError(w.scratch[1:n])
	case n > 0 && w.scratch[0] == mysql.EOF_HEADER:
		return errors.New("the server has stopped sending its binlog")
	case err != nil:
		return err
	case w.Header.Decode(w.scratch[1:]) != nil:
		return ErrMalformed
	}
	w.Sum, w.unread = crc32.ChecksumIEEE(w.scratch[1:]), int(w.Header.EventSize)-replication.EventHeaderSize
	if w.hasChecksum() {
		w.unread -= crc32.Size
	}
	if w.unread < 0 {
		return ErrMalformed
	}
	return nil
}

// Body verifies the event and returns its body, which stays valid until the next one. That of a large event has only
// what is needed, and Header then says that it is not compressed.
func (w *Events) Body() (body []byte, err error) {
	if w.buffered != nil {
		body, err = w.bufferedBody()
	} else if body, err = w.load(&w.Header, w, w.unread); err == nil {
		err = w.Skip()
	}
	if err != nil || w.Header.EventType != replication.FORMAT_DESCRIPTION_EVENT {
		return body, err
	}
	const algorithmFromEnd = 5
	if len(body) < algorithmFromEnd {
		return nil, ErrMalformed
	}
	w.checksums = replication.BinlogChecksum(body[len(body)-algorithmFromEnd]) == replication.BINLOG_CHECKSUM_ALG_CRC32
	w.Sum = 0 // The server rewrites this event when it closes the file.
	return body, nil
}

func (w *Events) load(header *replication.EventHeader, from io.Reader, size int) ([]byte, error) {
	w.body = slices.Grow(w.body[:0], min(size, largeEvent))[:min(size, largeEvent)]
	body := w.body
	if _, err := io.ReadFull(from, body); err != nil || size == len(body) {
		return body, err
	}
	if kind := header.EventType; HasRows(kind) || kind == replication.ROWS_QUERY_EVENT {
		rest := &io.LimitedReader{R: from, N: int64(size - len(body))}
		if HasRows(kind) {
			body = w.shrink(header, body, rest)
		}
		_, err := io.CopyN(io.Discard, rest, rest.N)
		return body, cmp.Or(w.failure, err)
	}
	// The size is believed only as far as the bytes keep coming.
	for len(body) < size {
		have := len(body)
		body = grow(body, 1, size)
		body = body[:min(size, cap(body))]
		if _, err := io.ReadFull(from, body[have:]); err != nil {
			return nil, err
		}
	}
	return body, nil
}

// shrink returns a short body for a large rows event. Where the rows are not wanted or do not fit their table, it
// has only the table's id, and so cannot be taken for an event with no changes.
func (w *Events) shrink(header *replication.EventHeader, start []byte, rest io.Reader) []byte {
	event, _ := ParseRows(header.EventType, start) // It is long enough.
	table := w.Wanted(event.TableID, event.Operation())
	if table == nil || !w.rows.readHeader(table, &event) {
		return start[:tableIDSize]
	}
	rows := w.rows.data
	body, err := w.rows.shrinkRows(slices.Clone(start[:len(start)-len(rows)]), io.MultiReader(bytes.NewReader(rows), rest))
	if err != nil {
		return start[:tableIDSize]
	}
	if event.format.compressed {
		header.EventType = replication.WRITE_ROWS_EVENTv1 + replication.EventType(event.Operation())
	}
	return body
}

func (w *Events) bufferedBody() ([]byte, error) {
	end := len(w.buffered)
	if w.hasChecksum() {
		end -= crc32.Size
	}
	if end < replication.EventHeaderSize {
		return nil, ErrMalformed
	}
	w.Sum = w.checksummer.sum(w.buffered[:end])
	if w.hasChecksum() && binary.LittleEndian.Uint32(w.buffered[end:]) != w.Sum {
		return nil, errWrongChecksum
	}
	return w.buffered[replication.EventHeaderSize:end], nil
}

var errWrongChecksum = fmt.Errorf("%w: its checksum is wrong", ErrMalformed)

func (w *Events) serverError(start []byte) error {
	rest, err := io.ReadAll(&w.packets)
	if err != nil {
		return err
	}
	c := cursor{data: append(start[:len(start):len(start)], rest...)}
	code, state := c.uint(2), c.bytes(6) // The state starts with a #.
	return &mysql.MyError{Code: uint16(code), State: string(state[min(1, len(state)):]), Message: string(c.data)}
}

// hasChecksum is false for a file's first event, which says whether the others have one.
func (w *Events) hasChecksum() bool {
	return w.checksums && w.Header.EventType != replication.FORMAT_DESCRIPTION_EVENT
}

func (w *Events) Read(into []byte) (int, error) {
	if w.unread == 0 {
		return 0, io.EOF
	}
	n, err := w.packets.Read(into[:min(len(into), w.unread)])
	w.Sum, w.unread = crc32.Update(w.Sum, crc32.IEEETable, into[:n]), w.unread-n
	if err == io.EOF { //nolint:errorlint // A wrapped one is the connection's end.
		err = ErrMalformed
	}
	if err != nil {
		w.failure = err
	}
	return n, err
}

// Skip passes what is left of the event, and verifies its checksum.
func (w *Events) Skip() error {
	if w.unread > 0 && w.failure == nil {
		_, w.failure = io.Copy(io.Discard, w)
	}
	if w.failure != nil || !w.hasChecksum() {
		return w.failure
	}
	stored := w.scratch[:crc32.Size]
	if _, err := io.ReadFull(&w.packets, stored); err != nil {
		return err
	}
	if binary.LittleEndian.Uint32(stored) != w.Sum {
		return errWrongChecksum
	}
	return nil
}
