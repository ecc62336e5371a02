package canal

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

// inflate reads a compressed transaction one event at a time, so that it is never in memory whole.
func (r *reader) inflate(body []byte) error {
	c, compression := cursor{data: body}, replication.NONE
	for name := c.packed(); name != replication.OTW_PAYLOAD_HEADER_END_MARK; name = c.packed() {
		if value := (cursor{data: c.bytes(c.packed())}); name == replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD {
			compression = value.packed()
		}
	}
	var events io.Reader = bytes.NewReader(c.data)
	switch {
	case c.short, compression != replication.NONE && compression != replication.ZSTD:
		return errMalformed
	case compression == replication.ZSTD:
		var err error
		if r.inflater == nil {
			// With no concurrency the decoder starts no goroutine, and needs no Close.
			if r.inflater, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true)); err != nil {
				return err
			}
		}
		if err := r.inflater.Reset(events); err != nil {
			return errMalformed
		}
		events = r.inflater
	}

	var event bytes.Buffer
	var header replication.EventHeader
	for {
		event.Reset()
		if n, err := io.CopyN(&event, events, replication.EventHeaderSize); n == 0 && errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || header.Decode(event.Bytes()) != nil || header.EventType == replication.TRANSACTION_PAYLOAD_EVENT {
			return errMalformed
		}
		if _, err := io.CopyN(&event, events, int64(header.EventSize)-replication.EventHeaderSize); err != nil {
			return errMalformed
		}
		if err := r.dispatch(&header, r.txn.Start, event.Bytes()[replication.EventHeaderSize:]); err != nil {
			return err
		}
	}
}
