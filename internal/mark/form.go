package mark

import (
	"bytes"
	"compress/flate"
	"encoding/hex"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// Form describes some of the keys, or tags, that a rule names.
type Form struct {
	Prefix string `json:"prefix"`
	// Rest is a regular expression for all that follows the prefix, as [Widen] gives it. A dot matches a newline too.
	Rest string `json:"rest,omitempty"`
	// Clue is some text that each rest holds, by which to find the form among others with its prefix.
	Clue string `json:"clue,omitempty"`
	// Except has expressions like Rest, and Exclude has patterns with * and ? for the whole key. What matches one
	// of either is not named.
	Except  []string `json:"except,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
	// Tag is set if only a tag of this name is invalidated. Deleting a key invalidates a tag too.
	Tag bool `json:"tag,omitempty"`
}

// Widen makes a character of each byte, so that a regular expression can describe keys that are not UTF-8.
func Widen(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return text
	}
	wide := make([]byte, 0, 2*len(text))
	for i := range len(text) {
		wide = utf8.AppendRune(wide, rune(text[i]))
	}
	return string(wide)
}

// bytesPrefix comes before a prefix in hexadecimal. No rule's key starts so, and a reader that does not know it
// vouches for nothing by it.
const bytesPrefix = Prefix + "bytes:"

// EncodePrefix returns a template's prefix as a mark has it. JSON cannot hold bytes that are not UTF-8.
func EncodePrefix(prefix string) string {
	if utf8.ValidString(prefix) {
		return prefix
	}
	return bytesPrefix + hex.EncodeToString([]byte(prefix))
}

// DecodePrefix is the inverse of [EncodePrefix].
func DecodePrefix(stored string) string {
	if digits, ok := strings.CutPrefix(stored, bytesPrefix); ok {
		if prefix, err := hex.DecodeString(digits); err == nil {
			return string(prefix)
		}
	}
	return stored
}

// maxFormsBytes is far above the forms of any configuration.
const maxFormsBytes = 256 << 20

// Pack returns the forms as JSON, compressed with DEFLATE. Readers fetch them ten times a second, and thousands of
// rules differ in little but their prefix.
func Pack(forms []Form) []byte {
	var packed bytes.Buffer
	compressor, _ := flate.NewWriter(&packed, flate.DefaultCompression)
	forms = slices.Clone(forms)
	for i := range forms {
		forms[i].Prefix = EncodePrefix(forms[i].Prefix)
	}
	_ = json.NewEncoder(compressor).Encode(forms) // Neither can fail, in memory.
	_ = compressor.Close()
	return packed.Bytes()
}

// Unpack is the inverse of [Pack].
func Unpack(packed []byte) (forms []Form, err error) {
	err = json.NewDecoder(io.LimitReader(flate.NewReader(bytes.NewReader(packed)), maxFormsBytes)).Decode(&forms)
	for i := range forms {
		forms[i].Prefix = DecodePrefix(forms[i].Prefix)
	}
	return forms, err
}
