package invalidator

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"unicode/utf8"

	"github.com/google/uuid"
)

// filter changes a value on its way into a key.
type filter struct {
	// apply fails for a value that the filter has no text for.
	apply func([]byte) ([]byte, bool)
	// undo returns a value that may have given this text. It is nil for a hash, of digits hexadecimal digits.
	undo   func([]byte) ([]byte, bool)
	digits int
	// changesCase filters leave the value readable. The others write it in hexadecimal.
	changesCase bool
}

var filters = map[string]*filter{
	"lower": caseFilter(bytes.ToLower),
	"upper": caseFilter(bytes.ToUpper),
	"hex": {
		apply: func(value []byte) ([]byte, bool) { return hex.AppendEncode(nil, value), true },
		undo: func(text []byte) ([]byte, bool) {
			value, err := hex.AppendDecode(nil, text)
			return value, err == nil
		},
	},
	"uuid": {
		apply: func(value []byte) ([]byte, bool) {
			id, err := uuid.FromBytes(value)
			return []byte(id.String()), err == nil
		},
		undo: func(text []byte) ([]byte, bool) {
			id, err := uuid.ParseBytes(text)
			return id[:], err == nil
		},
	},
	"md5":    hashFilter(func(value []byte) []byte { sum := md5.Sum(value); return sum[:] }),
	"sha1":   hashFilter(func(value []byte) []byte { sum := sha1.Sum(value); return sum[:] }),
	"sha256": hashFilter(func(value []byte) []byte { sum := sha256.Sum256(value); return sum[:] }),
}

func caseFilter(change func([]byte) []byte) *filter {
	return &filter{
		changesCase: true,
		undo:        func(text []byte) ([]byte, bool) { return text, true },
		apply: func(value []byte) ([]byte, bool) {
			if utf8.Valid(value) {
				return change(value), true
			}
			// In bytes that are not text, only ASCII letters have a case.
			changed := bytes.Clone(value)
			for i, c := range changed {
				if c < utf8.RuneSelf {
					changed[i] = change(changed[i : i+1])[0]
				}
			}
			return changed, true
		},
	}
}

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
