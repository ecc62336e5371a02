package wire

import (
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

// Charsets converts text to UTF-8. For a legacy character set it asks the server, 256 characters at a time, and
// remembers the answers: the servers' tables differ from the standards, and from each other.
type Charsets struct {
	// Convert returns the UTF-8 of prefix followed by each possible last byte.
	Convert func(charset string, prefix []byte) ([]string, error)
	pages   map[string]map[string][]string
}

// maxPages bounds what is remembered of one character set, to about 8 MB. Only GB 18030 has more pages.
const maxPages = 1500

// AppendUTF8 appends the text, or reports that it has bytes which are no character.
func (c *Charsets) AppendUTF8(dst []byte, charset string, data []byte) (_ []byte, ok bool, err error) {
	switch charset {
	case "utf8mb4", "utf8mb3", "utf8", "binary":
		return append(dst, data...), true, nil
	case "ucs2", "utf16":
		dst, ok = appendWide(dst, data, 2, bigEndian, charset == "utf16")
		return dst, ok, nil
	case "utf16le":
		dst, ok = appendWide(dst, data, 2, littleEndian, true)
		return dst, ok, nil
	case "utf32":
		dst, ok = appendWide(dst, data, 4, bigEndian, false)
		return dst, ok, nil
	}
	if c.pages[charset] == nil {
		if c.pages == nil {
			c.pages = map[string]map[string][]string{}
		}
		c.pages[charset] = map[string][]string{}
	}
	pages := c.pages[charset]
	for len(data) > 0 {
		last := characterSize(charset, data) - 1
		if last >= len(data) {
			return dst, false, nil
		}
		page := pages[string(data[:last])]
		if page == nil {
			if page, err = c.Convert(charset, data[:last]); err != nil {
				return dst, false, fmt.Errorf("convert from %s: %w", charset, err)
			}
			if len(pages) == maxPages {
				clear(pages)
			}
			pages[string(data[:last])] = page
		}
		// The server puts ? for bytes that the set has no character for. An application may see them as they are.
		if page[data[last]] == "" || page[data[last]] == "?" && data[0] >= utf8.RuneSelf {
			return dst, false, nil
		}
		dst, data = append(dst, page[data[last]]...), data[last+1:]
	}
	return dst, true, nil
}

// characterSize returns the length of the first character of well-formed text.
func characterSize(charset string, data []byte) int {
	lead := data[0]
	if lead <= 0x80 {
		return 1
	}
	switch charset {
	case "big5", "euckr", "gb2312", "gbk":
		return 2
	case "sjis", "cp932":
		if lead <= 0x9f || lead >= 0xe0 {
			return 2
		}
	case "ujis", "eucjpms":
		if lead == 0x8f {
			return 3
		}
		return 2
	case "gb18030":
		if len(data) > 1 && '0' <= data[1] && data[1] <= '9' {
			return 4
		}
		return 2
	}
	return 1
}

func appendWide(dst, data []byte, size int, unit func([]byte) uint64, pairs bool) ([]byte, bool) {
	for ; len(data) >= size; data = data[size:] {
		r := rune(unit(data[:size]))
		if pairs && utf16.IsSurrogate(r) && len(data) >= 2*size {
			data = data[size:]
			r = utf16.DecodeRune(r, rune(unit(data[:size])))
		}
		if !utf8.ValidRune(r) {
			return dst, false
		}
		dst = utf8.AppendRune(dst, r)
	}
	return dst, len(data) == 0
}
