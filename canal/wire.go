package canal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// packets reads one message of the client protocol at a time. A long message is split over several packets.
type packets struct {
	in *bufio.Reader
	// left is what remains of the present packet, and continued is set if another belongs to the same message.
	left      int
	continued bool
}

// nextMessage skips what is left of the present message.
func (p *packets) nextMessage() error {
	if p.left > 0 || p.continued {
		if _, err := io.Copy(io.Discard, p); err != nil {
			return err
		}
	}
	return p.nextPacket()
}

func (p *packets) nextPacket() error {
	const headerSize = 4
	header, err := p.in.Peek(headerSize)
	if err != nil {
		return connectionLost(err)
	}
	p.left = int(littleEndian(header[:3]))
	p.continued = p.left == mysql.MaxPayloadLen
	_, err = p.in.Discard(headerSize)
	return err
}

// Read returns io.EOF at the end of the message, and never for the end of the connection.
func (p *packets) Read(into []byte) (int, error) {
	for p.left == 0 {
		if !p.continued {
			return 0, io.EOF
		}
		if err := p.nextPacket(); err != nil {
			return 0, err
		}
	}
	n, err := p.in.Read(into[:min(len(into), p.left)])
	if p.left -= n; err != nil {
		return n, connectionLost(err)
	}
	return n, nil
}

func connectionLost(err error) error { return fmt.Errorf("read the binlog: %w", err) }

// wire reads the events of a dump. As an io.Reader it gives the body of the present one, so that an event need
// not be in memory whole.
type wire struct {
	packets
	header replication.EventHeader
	// checksums is set while the events end with one.
	checksums bool
	// unread is what remains of the body, and sum is the checksum of the event up to there.
	unread int
	sum    uint32
	// failure is the connection's error, which a decompressor may pass off as its own.
	failure error
	scratch [1 + replication.EventHeaderSize]byte
	// buffered is the present event, with its checksum, if it lies whole in the read buffer and is still unread.
	buffered []byte
}

// next reads an event's header.
func (w *wire) next() error {
	if err := w.nextMessage(); err != nil {
		return err
	}
	// Nearly every event is small. Such a one is checked in one piece, and never copied.
	if w.buffered = nil; len(w.scratch) <= w.left && w.left <= w.in.Size() && !w.continued {
		message, err := w.in.Peek(w.left)
		if err != nil {
			return connectionLost(err)
		}
		if event := message[1:]; message[0] == mysql.OK_HEADER && w.header.Decode(event) == nil &&
			int(w.header.EventSize) == len(event) && w.header.EventType != replication.TRANSACTION_PAYLOAD_EVENT {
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
	case w.header.Decode(w.scratch[1:]) != nil:
		return errMalformed
	}
	w.sum, w.unread = crc32.ChecksumIEEE(w.scratch[1:]), int(w.header.EventSize)-replication.EventHeaderSize
	if w.hasChecksum() {
		w.unread -= crc32.Size
	}
	if w.unread < 0 {
		return errMalformed
	}
	return nil
}

// bufferedBody verifies a buffered event, and returns its body, which stays valid until the next event.
func (w *wire) bufferedBody() ([]byte, error) {
	end := len(w.buffered)
	if w.hasChecksum() {
		end -= crc32.Size
	}
	if end < replication.EventHeaderSize {
		return nil, errMalformed
	}
	if w.sum = crc32.ChecksumIEEE(w.buffered[:end]); w.hasChecksum() && binary.LittleEndian.Uint32(w.buffered[end:]) != w.sum {
		return nil, errWrongChecksum
	}
	return w.buffered[replication.EventHeaderSize:end], nil
}

var errWrongChecksum = fmt.Errorf("%w: its checksum is wrong", errMalformed)

func (w *wire) serverError(start []byte) error {
	rest, err := io.ReadAll(&w.packets)
	if err != nil {
		return err
	}
	c := cursor{data: append(start[:len(start):len(start)], rest...)}
	code, state := c.uint(2), c.bytes(6) // The state starts with a #.
	return &mysql.MyError{Code: uint16(code), State: string(state[min(1, len(state)):]), Message: string(c.data)}
}

// hasChecksum is false for a file's first event, which says whether the others have one.
func (w *wire) hasChecksum() bool {
	return w.checksums && w.header.EventType != replication.FORMAT_DESCRIPTION_EVENT
}

func (w *wire) Read(into []byte) (int, error) {
	if w.unread == 0 {
		return 0, io.EOF
	}
	n, err := w.packets.Read(into[:min(len(into), w.unread)])
	w.sum, w.unread = crc32.Update(w.sum, crc32.IEEETable, into[:n]), w.unread-n
	if err == io.EOF { //nolint:errorlint // A wrapped one is the connection's end.
		err = errMalformed
	}
	if err != nil {
		w.failure = err
	}
	return n, err
}

// finish skips what is left of the event, and verifies its checksum.
func (w *wire) finish() error {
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
	if binary.LittleEndian.Uint32(stored) != w.sum {
		return errWrongChecksum
	}
	return nil
}
