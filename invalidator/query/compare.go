package query

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cachecanal/cachecanal/canal"
)

// outcomes is a set of results of a comparison: those that an operator accepts, or those that the server may come to.
type outcomes uint8

const (
	less outcomes = 1 << iota
	same
	greater
	anyOutcome = less | same | greater
)

func outcomeOf(order int) outcomes { return less << (order + 1) }

func (o outcomes) reversed() outcomes { return o&same | o&less<<2 | o&greater>>2 }

func (o outcomes) String() string { return [...]string{"", "<", "=", "<=", ">", "<>", ">=", ""}[o] }

// comparer returns the outcomes that the server may come to for two values that are not NULL.
type comparer func(a, b []byte) outcomes

func hasText(c *canal.Column) bool { return c != nil && c.Type != "" && c.Kind() != canal.KindOther }

// alike reports whether the server compares two columns without converting either, so that equality is transitive
// and one's value finds the other's rows.
func alike(a, b *canal.Column) bool {
	if !hasText(a) || !hasText(b) || a.Kind() != b.Kind() {
		return false
	}
	special := func(c *canal.Column) bool {
		return c.Type == "year" || c.Type == "bit" || c.Kind() == canal.KindAddress
	}
	return (a.Type == b.Type || !special(a) && !special(b)) &&
		a.Collation == b.Collation && a.Scale == b.Scale && a.Length == b.Length && slices.Equal(a.Labels, b.Labels)
}

// writtenAlike reports whether equal values of two columns also make the same keys.
func writtenAlike(a, b *canal.Column) bool {
	return alike(a, b) && a.PaddedDigits() == b.PaddedDigits()
}

// comparerOf returns the comparer for two values of a column's type, or nil.
func comparerOf(c *canal.Column) comparer {
	switch c.Kind() {
	case canal.KindInteger, canal.KindDecimal:
		if c.Type != "year" || c.PaddedDigits() == 4 {
			return compareNumbers
		}
	case canal.KindDate, canal.KindDateTime:
		return compareTimes("0000-00-00 00:00:00.000000")
	case canal.KindTime:
		return compareTimes("00:00:00.000000")
	case canal.KindBinary:
		return func(a, b []byte) outcomes { return outcomeOf(bytes.Compare(a, b)) }
	case canal.KindText:
		return collationOf(c).compare
	case canal.KindEnum:
		if slices.ContainsFunc(c.Labels, c.LabelIsLossy) {
			return nil
		}
		collation := collationOf(c)
		return func(a, b []byte) outcomes {
			if len(a) == 0 || len(b) == 0 { // An index finds the invalid value for any text that is no label.
				return anyOutcome
			}
			return collation.compare(a, b)
		}
	}
	return nil
}

// A float holds 15 digits exactly, and a number is compared with a string as one.
const floatDigits = 15

var plainNumber = regexp.MustCompile(`^-?\d+(\.\d+)?$`)

// against returns the outcomes of comparing a column's value with a constant, or nil if they cannot be told.
func against(c *canal.Column, k *constant) func(value []byte) outcomes {
	if c.Kind() == canal.KindTimestamp {
		return againstTimestamp(k)
	}
	text, fits := []byte(k.text), false
	switch c.Kind() {
	case canal.KindInteger, canal.KindDecimal:
		_, fraction, _ := strings.Cut(k.text, ".")
		fits = k.kind == numberConstant || k.kind == stringConstant && plainNumber.MatchString(k.text) && len(text) <= floatDigits &&
			c.Type != "bit" && (c.Kind() == canal.KindInteger || c.Capacity <= floatDigits)
		// To search an index, a server may round the constant to the column's scale.
		fits = fits && len(strings.TrimRight(fraction, "0")) <= c.Scale
		// It may wrap a constant that is past the end of the type.
		if c.Unsigned || c.Type == "bit" {
			fits = fits && text[0] != '-'
		} else if c.Kind() == canal.KindInteger {
			fits = fits && compareNumbers(text, []byte("9223372036854775807")) != greater
		}
		// It takes 24 for the year 2024.
		fits = fits && (c.Type != "year" || len(text) == 4 && k.text > "1900" && k.text < "2156" && fraction == "")
	case canal.KindDate:
		_, fits = timeOf(k, 0, time.DateOnly)
	case canal.KindDateTime:
		_, fits = timeOf(k, c.Scale, time.DateOnly, time.DateTime)
	case canal.KindTime:
		_, fits = timeOf(k, c.Scale, time.TimeOnly)
	case canal.KindBinary:
		fits = k.kind == bytesConstant || k.kind == stringConstant && printable(text)
	case canal.KindText, canal.KindEnum:
		fits = k.kind == stringConstant && (printable(text) || c.Charset == "utf8mb4" && utf8.Valid(text))
		// An ENUM may take a number in quotes for the place of a label.
		fits = fits && (c.Kind() == canal.KindText || slices.Contains(c.Labels, k.text) || !strings.ContainsAny(k.text, "0123456789"))
	}
	compare := comparerOf(c)
	if !fits || compare == nil {
		return nil
	}
	return func(value []byte) outcomes { return compare(value, text) }
}

// againstTimestamp allows for any two time zones: the application's, and the one in which values are written.
func againstTimestamp(k *constant) func([]byte) outcomes {
	const apart = 28 * time.Hour
	at, ok := timeOf(k, 6, time.DateOnly, time.DateTime)
	if !ok || at.Year() < 1971 || at.Year() > 2037 {
		return nil
	}
	earliest, latest := at.Add(-apart).Format(time.DateTime), at.Add(apart).Format(time.DateTime)
	return func(value []byte) outcomes {
		if !isZeroDate(value) && string(value) < earliest {
			return less
		} else if string(value) > latest {
			return greater
		}
		return anyOutcome
	}
}

// timeOf parses a constant that is written as the server writes times, with no more than scale digits that count.
func timeOf(k *constant, scale int, layouts ...string) (time.Time, bool) {
	whole, fraction, _ := strings.Cut(k.text, ".")
	if (k.kind == stringConstant || k.kind == timeConstant) && len(fraction) <= 6 && len(strings.TrimRight(fraction, "0")) <= scale {
		for _, layout := range layouts {
			if at, err := time.Parse(layout, k.text); err == nil && at.Format(layout) == whole && !isZeroDate([]byte(whole)) {
				return at, true
			}
		}
	}
	return time.Time{}, false
}

func isZeroDate(value []byte) bool { return bytes.HasPrefix(value, []byte("0000-")) }

// compareTimes compares times that are written like the start of zero.
func compareTimes(zero string) comparer {
	mark := strings.IndexAny(zero, "-:")
	at := func(value []byte, i int) byte {
		if i < len(value) {
			return value[i]
		}
		return zero[i]
	}
	return func(a, b []byte) outcomes {
		if at(a, mark) != zero[mark] || at(b, mark) != zero[mark] || isZeroDate(a) || isZeroDate(b) {
			return anyOutcome // It is also for a TIME below zero, or of 100 hours.
		}
		for i := range len(zero) {
			if x, y := at(a, i), at(b, i); x != y {
				return outcomeOf(cmp.Compare(x, y))
			}
		}
		return same
	}
}

func compareNumbers(a, b []byte) outcomes {
	signA, wholeA, fractionA := splitNumber(a)
	signB, wholeB, fractionB := splitNumber(b)
	size := cmp.Or(cmp.Compare(len(wholeA), len(wholeB)), bytes.Compare(wholeA, wholeB), bytes.Compare(fractionA, fractionB))
	return outcomeOf(cmp.Or(cmp.Compare(signA, signB), signA*size))
}

// splitNumber returns a number's sign, and its digits without the zeros at either end.
func splitNumber(number []byte) (sign int, whole, fraction []byte) {
	number, negative := bytes.CutPrefix(number, []byte("-"))
	whole, fraction, _ = bytes.Cut(number, []byte("."))
	whole, fraction = bytes.TrimLeft(whole, "0"), bytes.TrimRight(fraction, "0")
	if len(whole)+len(fraction) == 0 {
		return 0, nil, nil
	} else if negative {
		return -1, whole, fraction
	}
	return 1, whole, fraction
}

// collation is what is certain of how a column compares text.
type collation struct {
	// plain is set if no printable ASCII character is ignored, is joined with the next, or equals another but for case.
	plain       bool
	ignoresCase bool
	// binary is set if only trailing spaces can make different texts equal.
	binary bool
}

var plainCollation = regexp.MustCompile(`^(latin1_swedish(_nopad)?_ci|(utf8(mb[34])?|latin1|ascii)_` +
	`((0900_|nopad_)?bin|(general|unicode|unicode_520)(_nopad)?_c[is]|(0900|uca1400)(_nopad)?_a[is]_c[is]))$`)

func collationOf(c *canal.Column) collation {
	plain := plainCollation.MatchString(c.Collation)
	return collation{plain, strings.HasSuffix(c.Collation, "_ci"), plain && c.Charset == "utf8mb4" && strings.HasSuffix(c.Collation, "_bin")}
}

// compare tells only whether texts are equal.
func (c collation) compare(a, b []byte) outcomes {
	switch {
	case bytes.Equal(a, b):
		return same
	case !c.plain && initial(a) != initial(b) && initial(a) != 0 && initial(b) != 0:
		return less | greater
	case !c.plain:
		return anyOutcome
	}
	for i := range max(len(a), len(b)) {
		x, y := c.weight(a, i), c.weight(b, i)
		if !c.binary && (!isPrintable(x) || !isPrintable(y)) {
			return anyOutcome
		} else if x != y {
			return less | greater
		}
	}
	if len(a) != len(b) { // Only some collations ignore trailing spaces.
		return anyOutcome
	}
	return same
}

// initial returns the letter or digit that starts a text, with those that some collation takes for one as the same, or
// else zero. Texts with different initials differ in every collation.
func initial(text []byte) byte {
	switch first := (collation{ignoresCase: true}).weight(text, 0); {
	case first == 'j' || first == 'y':
		return 'i'
	case first == 'n':
		return 'm'
	case first == 'v' || first == 'w':
		return 'u'
	case 'a' <= first && first <= 'z' || '0' <= first && first <= '9':
		return first
	}
	return 0
}

func (c collation) weight(text []byte, i int) byte {
	if i >= len(text) {
		return ' '
	} else if c.ignoresCase && 'A' <= text[i] && text[i] <= 'Z' {
		return text[i] + 'a' - 'A'
	}
	return text[i]
}

func isPrintable(b byte) bool { return ' ' <= b && b <= '~' }

func printable(text []byte) bool {
	return !slices.ContainsFunc(text, func(b byte) bool { return !isPrintable(b) })
}
