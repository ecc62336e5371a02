package target

import "encoding/binary"

// Pack appends the targets in a form that takes a third of their memory and has no pointers. It is never stored.
func Pack(packed []byte, targets []Target) []byte {
	for _, t := range targets {
		packed = binary.AppendUvarint(packed, uint64(len(t.Text))<<2|uint64(t.Kind))
		if t.Kind == HashField {
			packed = binary.AppendUvarint(packed, uint64(t.FieldLength))
		}
		packed = append(packed, t.Text...)
	}
	return packed
}

// Unpack appends what [Pack] was given.
func Unpack(targets []Target, packed []byte) []Target {
	text, at := string(packed), 0
	next := func() uint64 {
		number, size := binary.Uvarint(packed[at:])
		at += size
		return number
	}
	for at < len(packed) {
		head := next()
		t := Target{Kind: Kind(head & 3)}
		if t.Kind == HashField {
			t.FieldLength = uint32(next())
		}
		t.Text = text[at : at+int(head>>2)]
		targets, at = append(targets, t), at+len(t.Text)
	}
	return targets
}
