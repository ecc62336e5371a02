package mark

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"io"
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

// maxFormsBytes is far above the forms of any configuration.
const maxFormsBytes = 256 << 20

// Pack returns the forms as JSON, compressed with DEFLATE. Readers fetch them ten times a second, and thousands of
// rules differ in little but their prefix.
func Pack(forms []Form) []byte {
	var packed bytes.Buffer
	compressor, _ := flate.NewWriter(&packed, flate.DefaultCompression)
	_ = json.NewEncoder(compressor).Encode(forms) // Neither can fail, in memory.
	_ = compressor.Close()
	return packed.Bytes()
}

// Unpack is the inverse of [Pack].
func Unpack(packed []byte) (forms []Form, err error) {
	err = json.NewDecoder(io.LimitReader(flate.NewReader(bytes.NewReader(packed)), maxFormsBytes)).Decode(&forms)
	return forms, err
}
