package wire

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"slices"
)

// A row can be as large as 1 GiB, and is seldom so in a column that matters. So an event that is large, or inflates
// to be, is read as a stream, into a copy of the same form in which the values that nobody decodes are short.

// Use says what is needed of a column's values.
type Use uint8

const (
	// Unused values may be left empty.
	Unused Use = iota
	// Compared values may be replaced by others, which are equal just when they are.
	Compared
	// Decoded values are kept.
	Decoded
)

// digestSize is that of what replaces a Compared value. Only shorter values are kept, so none can pass for a digest.
const digestSize = sha256.Size

// shrinker copies rows from in to out. After a failure it reads nothing more.
type shrinker struct {
	in       bufio.Reader
	out      []byte
	failed   bool
	inflater io.ReadCloser
	packed   bufio.Reader
	digest   hash.Hash
	// small is reused for rows that need no shrinking.
	small []byte
}

// inflateRows returns the rows of a compressed event that is in memory. They stay valid until the next call.
func (r *Rows) inflateRows() ([]byte, error) {
	s := &r.shrinker
	rows, err := s.inflate(bytes.NewReader(r.data))
	if err != nil {
		return nil, err
	}
	if rows.N > largeEvent {
		return r.shrinkRows(nil, bytes.NewReader(r.data))
	}
	s.small = slices.Grow(s.small[:0], int(rows.N))[:rows.N]
	_, err = io.ReadFull(rows, s.small)
	return s.small, err
}

// shrinkRows appends the rows that follow the header which was last read. They come out uncompressed.
func (r *Rows) shrinkRows(out []byte, rows io.Reader) ([]byte, error) {
	s := &r.shrinker
	defer func() { s.out = nil }()
	var inflated *io.LimitedReader
	if r.format.compressed {
		var err error
		if inflated, err = s.inflate(rows); err != nil {
			return nil, err
		}
		rows = inflated
	}
	s.in.Reset(rows)
	s.out, s.failed = out, false
	for s.hasMore() {
		start := len(s.out)
		if r.format.operation != Insert {
			s.copyImage(r.table.Fields, r.beforeImage)
		}
		if r.format.partial && s.copyPacked()&partialJSON != 0 {
			s.copy((r.table.jsonColumns + 7) / 8)
		}
		if r.format.operation != Delete {
			s.copyImage(r.table.Fields, r.afterImage)
		}
		s.failed = s.failed || len(s.out) == start
	}
	if s.failed || inflated != nil && inflated.N != 0 {
		return nil, ErrMalformed
	}
	return s.out, nil
}

// inflate opens the rows or the statement of a compressed MariaDB event, with the size that it gives for them.
func (s *shrinker) inflate(from io.Reader) (*io.LimitedReader, error) {
	const lengthBytes = 0x07
	s.packed.Reset(from)
	start, _ := s.packed.Peek(1 + lengthBytes)
	c := cursor{data: start}
	size := bigEndian(c.bytes(c.uint(1) & lengthBytes))
	_, err := s.packed.Discard(len(start) - len(c.data))
	if err == nil && s.inflater == nil {
		s.inflater, err = zlib.NewReader(&s.packed)
	} else if err == nil {
		err = s.inflater.(zlib.Resetter).Reset(&s.packed, nil)
	}
	if err != nil || c.short {
		return nil, ErrMalformed
	}
	return &io.LimitedReader{R: s.inflater, N: int64(size)}, nil
}

func (s *shrinker) hasMore() bool {
	_, err := s.in.Peek(1)
	s.failed = s.failed || err != nil && !errors.Is(err, io.EOF)
	return err == nil && !s.failed
}

func (s *shrinker) copyImage(fields []Field, image image) {
	nulls, n := len(s.out), 0
	s.copy((image.logged + 7) / 8)
	for i := 0; i < len(fields) && !s.failed; i++ {
		if image.present[i>>3]&(1<<(i&7)) == 0 {
			continue
		}
		if s.out[nulls+n>>3]&(1<<(n&7)) == 0 {
			s.copyValue(&fields[i])
		}
		n++
	}
}

func (s *shrinker) copyValue(f *Field) {
	if f.prefix == 0 {
		s.copy(f.size)
		return
	}
	prefix := s.copy(f.prefix)
	size := int(littleEndian(prefix))
	switch {
	case s.failed:
	case f.Use == Decoded || size < digestSize:
		s.copy(size)
	case f.Use == Unused:
		clear(prefix)
		_, err := s.in.Discard(size)
		s.failed = err != nil
	default:
		clear(prefix)
		prefix[0] = digestSize
		if s.digest == nil {
			s.digest = sha256.New()
		}
		s.digest.Reset()
		s.read(size, func(part []byte) { s.digest.Write(part) })
		s.out = s.digest.Sum(s.out)
	}
}

func (s *shrinker) copyPacked() int {
	start, _ := s.in.Peek(1 + 8)
	c := cursor{data: start}
	n := c.packed()
	s.copy(len(start) - len(c.data))
	s.failed = s.failed || c.short
	return n
}

// copy appends the next bytes to out, and returns them there.
func (s *shrinker) copy(size int) []byte {
	start := len(s.out)
	s.read(size, func(part []byte) { s.out = append(grow(s.out, len(part), start+size), part...) })
	return s.out[start:]
}

// read hands on the next bytes in parts, so that a size is believed only as far as they keep coming.
func (s *shrinker) read(size int, use func([]byte)) {
	for size > 0 && !s.failed {
		part, err := s.in.Peek(min(size, s.in.Size()))
		use(part)
		_, _ = s.in.Discard(len(part)) // It is in the buffer.
		size, s.failed = size-len(part), err != nil
	}
}

// grow makes room for n more bytes, in a few large steps on the way to a final size.
func grow(data []byte, n, final int) []byte {
	if cap(data)-len(data) >= n {
		return data
	}
	return slices.Grow(data, max(n, min(final, 8*len(data))-len(data)))
}
