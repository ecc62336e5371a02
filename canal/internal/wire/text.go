package wire

import (
	"bytes"
	"cmp"
	"compress/flate"
	"compress/zlib"
	"io"
	"math/bits"
	"net/netip"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// TextDecoder writes logged values as SELECT would.
type TextDecoder struct {
	// Zone is nil when TIMESTAMP values cannot be written.
	Zone     *time.Location
	Charsets *Charsets
}

// Declared is the column as which a value is written, with its kind looked up once.
type Declared struct {
	Column *schema.Column
	Kind   schema.Kind
}

// Append appends a value's text, or reports that it cannot be known. An error means that the server was needed
// and did not answer.
func (d *TextDecoder) Append(dst []byte, f *Field, as *Declared, data []byte) (_ []byte, ok bool, err error) {
	if f.kind == typeBlobCompressed || f.kind == typeVarcharCompressed {
		if data, ok = decompressColumn(data); !ok {
			return dst, false, nil
		}
	}
	switch column := as.Column; as.Kind {
	case schema.KindInteger:
		dst, ok = appendInteger(dst, f, column, data)
	case schema.KindText:
		return d.Charsets.AppendUTF8(dst, column.Charset, data)
	case schema.KindBinary:
		// Under a cascade the field is the parent's, and may be a BINARY where the column is not.
		dst, ok = appendPadded(dst, data, max(column.Length, f.precision)), true
	case schema.KindDecimal:
		dst, ok = appendDecimal(dst, f, column, data)
	case schema.KindDate, schema.KindTime, schema.KindDateTime, schema.KindTimestamp:
		dst, ok = appendTemporal(dst, f, data, d.Zone)
	case schema.KindEnum:
		return d.appendEnum(dst, f, column, littleEndian(data))
	case schema.KindSet:
		return d.appendSet(dst, f, column, littleEndian(data))
	case schema.KindUUID:
		if ok = len(data) <= 16; ok {
			dst = append(dst, uuid.UUID(appendPadded(nil, data, 16)).String()...)
		}
	case schema.KindAddress:
		dst, ok = appendAddress(dst, column, data)
	}
	return dst, ok, nil
}

func appendInteger(dst []byte, f *Field, column *schema.Column, data []byte) ([]byte, bool) {
	if len(data) == 0 || len(data) > 8 {
		return dst, false
	}
	n := littleEndian(data)
	switch {
	case f.kind == typeBit:
		n = bigEndian(data)
	case f.kind == typeYear && column.Length == 2:
		n %= 100
	case f.kind == typeYear && n != 0:
		n += 1900
	case !column.Unsigned:
		unused := 64 - 8*len(data)
		return strconv.AppendInt(dst, int64(n)<<unused>>unused, 10), true
	}
	return strconv.AppendUint(dst, n, 10), true
}

// appendPadded restores the trailing zero bytes that the log leaves off a fixed-size value.
func appendPadded(dst, data []byte, size int) []byte {
	return append(append(dst, data...), make([]byte, max(size-len(data), 0))...)
}

func (d *TextDecoder) appendEnum(dst []byte, f *Field, column *schema.Column, n uint64) (_ []byte, ok bool, err error) {
	if n == 0 { // what a lax server stores for a label that the column does not have
		return dst, true, nil
	}
	return d.appendLabel(dst, f, column, n-1)
}

func (d *TextDecoder) appendSet(dst []byte, f *Field, column *schema.Column, members uint64) (_ []byte, ok bool, err error) {
	for start := len(dst); members != 0; members &= members - 1 {
		if len(dst) > start {
			dst = append(dst, ',')
		}
		if dst, ok, err = d.appendLabel(dst, f, column, uint64(bits.TrailingZeros64(members))); !ok {
			return dst, false, err
		}
	}
	return dst, true, nil
}

func (d *TextDecoder) appendLabel(dst []byte, f *Field, column *schema.Column, i uint64) (_ []byte, ok bool, err error) {
	switch {
	case i < uint64(len(column.Labels)) && !column.LabelIsLossy(column.Labels[i]):
		return append(dst, column.Labels[i]...), true, nil
	case i < uint64(len(f.labels)):
		return d.Charsets.AppendUTF8(dst, cmp.Or(column.Charset, "binary"), f.labels[i])
	}
	return dst, false, nil
}

func appendAddress(dst []byte, column *schema.Column, data []byte) ([]byte, bool) {
	size := 16
	if column.Type == "inet4" {
		size = 4
	}
	if len(data) > size {
		return dst, false
	}
	raw := appendPadded(nil, data, size)
	if size == 4 {
		return netip.AddrFrom4([4]byte(raw)).AppendTo(dst), true
	}
	// MariaDB differs from RFC 5952: it shortens a single zero group too, and dots IPv4-compatible addresses.
	gap, gapLength := -1, 0
	for start, i := 0, 0; i < 8; i++ {
		if bigEndian(raw[2*i:2*i+2]) != 0 {
			start = i + 1
		} else if i+1-start > gapLength {
			gap, gapLength = start, i+1-start
		}
	}
	for i := 0; i < 8; i++ {
		switch {
		case i == gap:
			if i == 0 {
				dst = append(dst, ':')
			}
			dst = append(dst, ':')
			i += gapLength - 1
		case i == 6 && gap == 0 && (gapLength == 6 || gapLength == 5 && bigEndian(raw[10:12]) == 0xffff):
			return netip.AddrFrom4([4]byte(raw[12:])).AppendTo(dst), true
		default:
			dst = strconv.AppendUint(dst, bigEndian(raw[2*i:2*i+2]), 16)
			if i < 7 {
				dst = append(dst, ':')
			}
		}
	}
	return dst, true
}

// maxInflatedValue bounds a compressed value that is part of a key. A longer one is Unknown.
const maxInflatedValue = 16 << 20

// decompressColumn unpacks a value of a MariaDB COMPRESSED column.
func decompressColumn(data []byte) ([]byte, bool) {
	if len(data) == 0 || data[0] == 0 {
		return data[min(1, len(data)):], true
	}
	const lengthBytes, noZlibWrapper = 0x07, 0x08
	c := cursor{data: data[1:]}
	size := bigEndian(c.bytes(int(data[0] & lengthBytes)))
	if size > maxInflatedValue {
		return nil, false
	}
	var inflater io.Reader = flate.NewReader(bytes.NewReader(c.data))
	if data[0]&noZlibWrapper == 0 {
		var err error
		if inflater, err = zlib.NewReader(bytes.NewReader(c.data)); err != nil {
			return nil, false
		}
	}
	value, err := io.ReadAll(io.LimitReader(inflater, int64(size)))
	return value, err == nil && uint64(len(value)) == size
}
