package rules

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"unicode/utf8"

	"github.com/google/uuid"
)

// filter changes a value on its way into a key.
type filter struct {
	// apply fails for a value that the filter has no text for.
	apply func([]byte) ([]byte, bool)
	// others, if set, returns what other programming languages make of a value that is not ASCII.
	others func([]byte) [][]byte
	// undo returns the values that may have given this text. It is nil for a hash, of digits hexadecimal digits.
	undo   func([]byte) [][]byte
	digits int
	// changesCase filters leave the value readable. The others write it in hexadecimal.
	changesCase bool
}

var filters = map[string]*filter{
	"lower": caseFilter(bytes.ToLower, fullLower, lowerWithOneSigma, javaLower),
	"upper": caseFilter(bytes.ToUpper, fullUpper),
	"hex": {
		apply: func(value []byte) ([]byte, bool) { return hex.AppendEncode(nil, value), true },
		undo: func(text []byte) [][]byte {
			if value, err := hex.AppendDecode(nil, text); err == nil {
				return [][]byte{value}
			}
			return nil
		},
	},
	"uuid": {
		apply: func(value []byte) ([]byte, bool) {
			parse := uuid.FromBytes
			if len(value) == uuidDigits || len(value) == uuidWithDashes {
				parse = uuid.ParseBytes
			}
			id, err := parse(value)
			return []byte(id.String()), err == nil
		},
		undo: func(text []byte) [][]byte {
			id, err := uuid.ParseBytes(text)
			if err != nil {
				return nil
			}
			digits := hex.AppendEncode(nil, id[:])
			return [][]byte{id[:], digits, bytes.ToUpper(digits), text, bytes.ToUpper(text)}
		},
	},
	"md5":    hashFilter(func(value []byte) []byte { sum := md5.Sum(value); return sum[:] }),
	"sha1":   hashFilter(func(value []byte) []byte { sum := sha1.Sum(value); return sum[:] }),
	"sha256": hashFilter(func(value []byte) []byte { sum := sha256.Sum256(value); return sum[:] }),
}

// The sizes of a UUID.
const uuidBytes, uuidDigits, uuidWithDashes = 16, 32, 36

func hashFilter(sum func([]byte) []byte) *filter {
	return &filter{
		digits: 2 * len(sum(nil)),
		apply:  func(value []byte) ([]byte, bool) { return hex.AppendEncode(nil, sum(value)), true },
	}
}

func applyFilters(chain []*filter, text []byte) (_ []byte, ok bool) {
	for _, f := range chain {
		if text, ok = f.apply(text); !ok {
			return nil, false
		}
	}
	return text, true
}

// spellFiltered returns all that the filters make of the texts, in any programming language.
func spellFiltered(chain []*filter, texts ...[]byte) [][]byte {
	for _, f := range chain {
		var next [][]byte
		for _, text := range texts {
			if filtered, ok := f.apply(text); ok {
				next = appendNew(next, filtered)
			}
			if f.others != nil && !isASCII(text) {
				next = appendNew(next, f.others(text)...)
			}
		}
		texts = next
	}
	return texts
}

func hasText(texts [][]byte, text []byte) bool {
	return slices.ContainsFunc(texts, func(have []byte) bool { return bytes.Equal(have, text) })
}

// appendNew appends those of the texts that are not there yet.
func appendNew(have [][]byte, texts ...[]byte) [][]byte {
	for _, text := range texts {
		if !hasText(have, text) {
			have = append(have, text)
		}
	}
	return have
}

func isASCII[T string | []byte](text T) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}
