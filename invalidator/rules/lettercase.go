package rules

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
	"golang.org/x/text/transform"
)

// caseFilter returns lower or upper. simple changes one character at a time, as Go does, and others are the ways of
// other languages. PHP's strtolower and strtoupper change only ASCII.
func caseFilter(simple func([]byte) []byte, others ...func([]byte) []byte) *filter {
	onlyASCII := func(value []byte) []byte {
		changed := bytes.Clone(value)
		for i, c := range changed {
			if c < utf8.RuneSelf {
				changed[i] = simple(changed[i : i+1])[0]
			}
		}
		return changed
	}
	return &filter{
		changesCase: true,
		apply: func(value []byte) ([]byte, bool) {
			if utf8.Valid(value) {
				return simple(value), true
			}
			return onlyASCII(value), true // In bytes that are not text, only ASCII letters have a case.
		},
		others: func(value []byte) [][]byte {
			texts := [][]byte{onlyASCII(value)}
			if utf8.Valid(value) {
				for _, change := range others {
					texts = append(texts, change(value))
				}
			}
			return texts
		},
		// The full mapping makes two characters of İ and of ß, and many collations do not find the row by those.
		undo: func(text []byte) [][]byte {
			return appendNew([][]byte{text}, []byte(contractions.Replace(string(text))))
		},
	}
}

var contractions = strings.NewReplacer("i\u0307", "İ", "SS", "ß")

// foldCase is the same for all that lower and upper make of one text.
func foldCase(text []byte) []byte {
	if isASCII(text) {
		return bytes.ToLower(text)
	}
	return bytes.ReplaceAll(cases.Fold().Bytes(bytes.ToUpper(text)), []byte("i\u0307"), []byte("i"))
}

// commonCases returns the text as it is, and in the cases that a row is likely to have it in.
func commonCases(text []byte) [][]byte {
	if !utf8.Valid(text) {
		return [][]byte{text}
	}
	return appendNew([][]byte{text}, bytes.ToLower(text), bytes.ToUpper(text), cases.Title(language.Und).Bytes(text))
}

// fullUpper is Unicode's full mapping, in which ß becomes SS. Python, JavaScript, Java and PHP's mb_strtoupper use it.
func fullUpper(text []byte) []byte { return cases.Upper(language.Und).Bytes(text) }

// fullLower is that of Python and JavaScript, in which a Σ that ends a word becomes ς.
func fullLower(text []byte) []byte {
	// A caser that runs out of room forgets that it is inside a word.
	lowered, _, _ := transform.Append(cases.Lower(language.Und), make([]byte, 0, 3*len(text)), text)
	return lowered
}

// lowerWithOneSigma is that of mb_strtolower before PHP 8.3, in which Σ is always σ.
func lowerWithOneSigma(text []byte) []byte {
	return cases.Lower(language.Und, cases.HandleFinalSigma(false)).Bytes(text)
}

// javaWord is a word as Java finds it: it goes on past digits, and past one hyphen or apostrophe between letters.
var javaWord = regexp.MustCompile(`(?:[\pL\pM]+(?:[\p{Pd}\p{Pc}'".][\pL\pM]+)*|\pN+(?:['",.]\pN+)*)+`)

// javaLower differs from fullLower in where a word ends.
func javaLower(text []byte) []byte {
	const sigma = "Σ"
	if !bytes.Contains(text, []byte(sigma)) {
		return lowerWithOneSigma(text)
	}
	isCased := func(r rune) bool { return unicode.IsLower(r) || unicode.IsUpper(r) || unicode.IsTitle(r) }
	return lowerWithOneSigma(javaWord.ReplaceAllFunc(text, func(word []byte) []byte {
		if last := bytes.LastIndexFunc(word, isCased); last > bytes.IndexFunc(word, isCased) && bytes.HasPrefix(word[last:], []byte(sigma)) {
			return slices.Concat(word[:last], []byte("ς"), word[last+len(sigma):])
		}
		return word
	}))
}
