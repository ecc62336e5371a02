package canal

import (
	"bytes"
	"compress/zlib"
	"errors"
	"io"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

// maxWindow is what zstd's highest level needs.
const maxWindow = 128 << 20

// inflate reads a compressed transaction one event at a time, so that it is never in memory whole.
func (r *reader) inflate(payload io.Reader, size int) error {
	// The payload starts with a few numbered fields, of at most 27 bytes each.
	var start [128]byte
	if _, err := io.ReadFull(payload, start[:min(size, len(start))]); err != nil {
		return errMalformed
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
		return errMalformed
	case compression == replication.ZSTD:
		var err error
		if r.inflater == nil {
			// With no concurrency the decoder starts no goroutine, and needs no Close.
			r.inflater, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
			if err != nil {
				return err
			}
		}
		if err := r.inflater.Reset(events); err != nil {
			return errMalformed
		}
		events = r.inflater
	}

	var raw [replication.EventHeaderSize]byte
	var header replication.EventHeader
	for {
		if n, err := io.ReadFull(events, raw[:]); n == 0 && errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || header.Decode(raw[:]) != nil {
			return errMalformed
		}
		body, err := r.load(header.EventType, events, int(header.EventSize)-len(raw))
		if err != nil {
			return errMalformed
		}
		if err := r.dispatch(&header, r.txn.Start, body); err != nil {
			return err
		}
	}
}

// inflateMariaDB unpacks the rows or the statement of a compressed MariaDB event.
func inflateMariaDB(data []byte) ([]byte, error) {
	const lengthBytes = 0x07
	c := cursor{data: data}
	size := bigEndian(c.bytes(c.uint(1) & lengthBytes))
	inflater, err := zlib.NewReader(bytes.NewReader(c.data))
	if err != nil {
		return nil, errMalformed
	}
	inflated, err := io.ReadAll(io.LimitReader(inflater, int64(size)))
	if err != nil || uint64(len(inflated)) != size {
		return nil, errMalformed
	}
	return inflated, nil
}
