package wire

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

// maxWindow is what zstd's highest level needs.
const maxWindow = 128 << 20

// Unpack visits the events of a compressed transaction one at a time, so that it is never in memory whole. They are
// verified only once it returns nil.
func (w *Events) Unpack(visit func(*replication.EventHeader, []byte) error) error {
	err := w.inflate(w, w.unread, visit)
	if err != nil && !errors.Is(err, ErrMalformed) {
		return err
	}
	return cmp.Or(w.Skip(), err)
}

func (w *Events) inflate(payload io.Reader, size int, visit func(*replication.EventHeader, []byte) error) error {
	// The payload starts with a few numbered fields, of at most 27 bytes each.
	var start [128]byte
	if _, err := io.ReadFull(payload, start[:min(size, len(start))]); err != nil {
		return ErrMalformed
	}
	c, compression := cursor{data: start[:min(size, len(start))]}, replication.NONE
	for name := c.packed(); name != replication.OTW_PAYLOAD_HEADER_END_MARK; name = c.packed() {
		if value := (cursor{data: c.bytes(c.packed())}); name == replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD {
			compression = value.packed()
		}
	}
	events := io.MultiReader(bytes.NewReader(c.data), payload)
	switch {
	case c.short, compression != replication.NONE && compression != replication.ZSTD:
		return ErrMalformed
	case compression == replication.ZSTD:
		var err error
		if w.inflater == nil {
			// With no concurrency the decoder starts no goroutine, and needs no Close.
			w.inflater, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
			if err != nil {
				return err
			}
		}
		if err := w.inflater.Reset(events); err != nil {
			return ErrMalformed
		}
		events = w.inflater
	}

	var raw [replication.EventHeaderSize]byte
	var header replication.EventHeader
	for {
		if n, err := io.ReadFull(events, raw[:]); n == 0 && errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || header.Decode(raw[:]) != nil {
			return ErrMalformed
		}
		body, err := w.load(&header, events, int(header.EventSize)-len(raw))
		if err != nil {
			return ErrMalformed
		}
		if err := visit(&header, body); err != nil {
			return err
		}
	}
}
