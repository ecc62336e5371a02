package wire

import (
	"bytes"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// A DECIMAL is stored big-endian in groups of nine digits, four bytes each. The digits that are left over, at
// the outer ends, take fewer bytes.
const groupDigits = 9

func decimalBytes(digits int) int {
	return digits/groupDigits*4 + [groupDigits]int{0, 1, 1, 2, 2, 3, 3, 4, 4}[digits%groupDigits]
}

func appendDecimal(dst []byte, f *Field, column *schema.Column, data []byte) ([]byte, bool) {
	if f.kind != typeDecimal {
		return dst, false
	}
	var storage, digitStorage [96]byte
	stored := append(storage[:0], data...)
	// The top bit is set for zero and above, and a negative number has every bit inverted.
	negative := stored[0]&0x80 == 0
	stored[0] ^= 0x80
	if negative {
		for i := range stored {
			stored[i] ^= 0xff
		}
		dst = append(dst, '-')
	}
	c, digits := cursor{data: stored}, digitStorage[:0]
	read := func(count int) { digits = appendDigits(digits, bigEndian(c.bytes(decimalBytes(count))), count) }
	whole := f.precision - f.scale
	read(whole % groupDigits)
	for range whole/groupDigits + f.scale/groupDigits {
		read(groupDigits)
	}
	read(f.scale % groupDigits)

	integer := digits[:whole]
	if !column.Zerofill {
		integer = bytes.TrimLeft(integer, "0")
	}
	dst = append(dst, integer...)
	if len(integer) == 0 {
		dst = append(dst, '0')
	}
	if f.scale > 0 {
		dst = append(append(dst, '.'), digits[whole:]...)
	}
	return dst, true
}

// appendDigits appends the last width digits of n.
func appendDigits(dst []byte, n uint64, width int) []byte {
	dst = append(dst, make([]byte, width)...)
	for i := range width {
		dst[len(dst)-1-i] = '0' + byte(n%10)
		n /= 10
	}
	return dst
}
