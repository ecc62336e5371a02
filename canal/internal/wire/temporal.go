package wire

import (
	"math"
	"time"
)

func appendTemporal(dst []byte, f *Field, data []byte, zone *time.Location) ([]byte, bool) {
	switch f.kind {
	case typeDate, typeNewDate:
		n := littleEndian(data)
		return appendDate(dst, n>>9, n>>5&15, n&31), true
	case typeDateTime:
		n := bigEndian(data[:5])
		months := n >> 22 & (1<<17 - 1)
		dst = append(appendDate(dst, months/13, months%13, n>>17&31), ' ')
		return appendFraction(appendClock(dst, n>>12&31, n>>6&63, n&63), bigEndian(data[5:]), f.scale), true
	case typeTimestamp:
		if zone == nil {
			return dst, false
		}
		fraction := bigEndian(data[4:])
		return appendFraction(appendInstant(dst, bigEndian(data[:4]), fraction, zone), fraction, f.scale), true
	case typeTime:
		// The whole value, fraction included, is one signed number with its top bit inverted.
		signed := int64(bigEndian(data)) - 1<<(8*len(data)-1)
		dst, n := appendSign(dst, signed)
		fractionBits := 8 * (len(data) - 3)
		clock := n >> fractionBits
		return appendFraction(appendClock(dst, clock>>12&1023, clock>>6&63, clock&63), n&(1<<fractionBits-1), f.scale), true
	}
	if f.scale > 0 {
		return appendOldFractional(dst, f, data, zone)
	}
	return appendOldTemporal(dst, f, data, zone)
}

// appendOldTemporal writes the formats from before MySQL 5.6, which upgraded MariaDB tables still have.
func appendOldTemporal(dst []byte, f *Field, data []byte, zone *time.Location) ([]byte, bool) {
	switch n := littleEndian(data); {
	case f.kind == typeOldDateTime:
		dst = append(appendDate(dst, n/1e10, n/1e8%100, n/1e6%100), ' ')
		return appendClock(dst, n/1e4%100, n/100%100, n%100), true
	case f.kind == typeOldTime:
		dst, n = appendSign(dst, int64(n)<<40>>40)
		return appendClock(dst, n/1e4, n/100%100, n%100), true
	case f.kind == typeOldTimestamp && zone != nil:
		return appendInstant(dst, n, 0, zone), true
	}
	return dst, false
}

// appendOldFractional writes the formats of MariaDB 5.3, which count in units of the last digit.
func appendOldFractional(dst []byte, f *Field, data []byte, zone *time.Location) ([]byte, bool) {
	const zeroTime = 839 * 3600
	n, perSecond := bigEndian(data), uint64(math.Pow10(f.scale))
	switch {
	case f.kind == typeOldDateTime:
		seconds, days := n/perSecond%86400, n/perSecond/86400
		dst = append(appendDate(dst, days/32/13, days/32%13, days%32), ' ')
		dst = appendClock(dst, seconds/3600, seconds/60%60, seconds%60)
	case f.kind == typeOldTime:
		dst, n = appendSign(dst, int64(n-zeroTime*perSecond))
		dst = appendClock(dst, n/perSecond/3600, n/perSecond/60%60, n/perSecond%60)
	case f.kind == typeOldTimestamp && zone != nil:
		n = bigEndian(data[4:])
		dst = appendInstant(dst, bigEndian(data[:4]), n, zone)
	default:
		return dst, false
	}
	return appendDigits(append(dst, '.'), n, f.scale), true
}

func appendSign(dst []byte, n int64) (_ []byte, magnitude uint64) {
	if n < 0 {
		return append(dst, '-'), uint64(-n)
	}
	return dst, uint64(n)
}

const zeroDateTime = "0000-00-00 00:00:00"

func appendInstant(dst []byte, seconds, fraction uint64, zone *time.Location) []byte {
	if seconds == 0 && fraction == 0 {
		return append(dst, zeroDateTime...)
	}
	return time.Unix(int64(seconds), 0).In(zone).AppendFormat(dst, time.DateTime)
}

func appendDate(dst []byte, year, month, day uint64) []byte {
	dst = append(appendDigits(dst, year, 4), '-')
	dst = append(appendDigits(dst, month, 2), '-')
	return appendDigits(dst, day, 2)
}

func appendClock(dst []byte, hour, minute, second uint64) []byte {
	if hour >= 100 {
		dst = appendDigits(dst, hour/100, 1)
	}
	dst = append(appendDigits(dst, hour, 2), ':')
	dst = append(appendDigits(dst, minute, 2), ':')
	return appendDigits(dst, second, 2)
}

// appendFraction appends scale digits. The stored fraction has an even number of them.
func appendFraction(dst []byte, stored uint64, scale int) []byte {
	if scale == 0 {
		return dst
	}
	if scale%2 == 1 {
		stored /= 10
	}
	return appendDigits(append(dst, '.'), stored, scale)
}
