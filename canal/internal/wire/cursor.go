package wire

import "errors"

// ErrMalformed is wrapped by the error for an event that cannot be decoded.
var ErrMalformed = errors.New("malformed event")

// cursor reads the fields of an event. Reading past the end gives zeros and sets short.
type cursor struct {
	data  []byte
	short bool
}

func (c *cursor) bytes(n int) []byte {
	if n < 0 || n > len(c.data) {
		c.data, c.short = nil, true
		return nil
	}
	taken := c.data[:n]
	c.data = c.data[n:]
	return taken
}

func (c *cursor) err() error {
	if c.short {
		return ErrMalformed
	}
	return nil
}

func (c *cursor) uint(size int) int { return int(littleEndian(c.bytes(size))) }

// packed reads a length-encoded integer.
func (c *cursor) packed() int {
	switch first := c.uint(1); first {
	case 0xfc:
		return c.uint(2)
	case 0xfd:
		return c.uint(3)
	case 0xfe:
		return c.uint(8)
	default:
		return first
	}
}

func littleEndian(data []byte) (n uint64) {
	for i, b := range data {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func bigEndian(data []byte) (n uint64) {
	for _, b := range data {
		n = n<<8 | uint64(b)
	}
	return n
}
