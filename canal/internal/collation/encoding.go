package collation

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/traditionalchinese"
)

// legacyEncodings has the character sets, other than UTF-8, that applications connect in. Such an application sees a
// column of that set as its stored bytes, which in latin1 are often UTF-8.
var legacyEncodings = map[string]encoding.Encoding{
	"latin1": charmap.Windows1252, "latin2": charmap.ISO8859_2, "latin5": charmap.ISO8859_9, "latin7": charmap.ISO8859_13,
	"greek": charmap.ISO8859_7, "hebrew": charmap.ISO8859_8, "koi8r": charmap.KOI8R, "koi8u": charmap.KOI8U,
	"cp1250": charmap.Windows1250, "cp1251": charmap.Windows1251, "cp1256": charmap.Windows1256, "cp1257": charmap.Windows1257,
	"cp850": charmap.CodePage850, "cp852": charmap.CodePage852, "cp866": charmap.CodePage866,
	"macroman": charmap.Macintosh, "tis620": charmap.Windows874,
	"gb2312": simplifiedchinese.GBK, "gbk": simplifiedchinese.GBK, "gb18030": simplifiedchinese.GB18030,
	"sjis": japanese.ShiftJIS, "cp932": japanese.ShiftJIS, "ujis": japanese.EUCJP, "eucjpms": japanese.EUCJP,
	"big5": traditionalchinese.Big5, "euckr": korean.EUCKR,
}

// IsLegacyCharset reports whether [StoredBytes] and [StoredText] know the character set.
func IsLegacyCharset(charset string) bool { return legacyEncodings[charset] != nil }

// isC1 reports whether r is a control character that the server puts for the byte of the same number, where the
// standard tables have a gap.
func isC1(r rune) bool { return 0x80 <= r && r <= 0x9f }

// StoredBytes returns the bytes that a column of a legacy character set holds for a UTF-8 text.
func StoredBytes(charset string, text []byte) (stored []byte, ok bool) {
	table, singleByte := legacyEncodings[charset].(*charmap.Charmap)
	if !singleByte {
		stored, err := legacyEncodings[charset].NewEncoder().Bytes(text)
		return stored, err == nil
	}
	for _, r := range string(text) {
		b, ok := table.EncodeRune(r)
		if isC1(r) {
			b = byte(r)
		} else if !ok {
			return nil, false
		}
		stored = append(stored, b)
	}
	return stored, true
}

// StoredText is the inverse of [StoredBytes].
func StoredText(charset string, stored []byte) (text []byte, ok bool) {
	table, singleByte := legacyEncodings[charset].(*charmap.Charmap)
	if !singleByte {
		text, err := legacyEncodings[charset].NewDecoder().Bytes(stored)
		return text, err == nil && !bytes.ContainsRune(text, utf8.RuneError)
	}
	for _, b := range stored {
		r := table.DecodeByte(b)
		if r == utf8.RuneError {
			if r = rune(b); !isC1(r) {
				return nil, false
			}
		}
		text = utf8.AppendRune(text, r)
	}
	return text, true
}
