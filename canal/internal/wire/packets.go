package wire

import (
	"bufio"
	"fmt"
	"io"

	"github.com/go-mysql-org/go-mysql/mysql"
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
	p.left -= n
	if err != nil {
		return n, connectionLost(err)
	}
	return n, nil
}

func connectionLost(err error) error { return fmt.Errorf("read the binlog: %w", err) }
