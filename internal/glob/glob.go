// Package glob matches table names and cache keys. Unlike path.Match it gives no meaning to slashes, brackets or
// backslashes, which are ordinary characters in both.
package glob

import "unicode/utf8"

// Match reports whether text fits pattern, in which * stands for any text and ? for one character.
func Match(pattern, text string) bool {
	p, t := 0, 0
	afterStar, starEnd := -1, 0
	for t < len(text) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			p++
			afterStar, starEnd = p, t
		case p < len(pattern) && pattern[p] == '?':
			_, size := utf8.DecodeRuneInString(text[t:])
			p, t = p+1, t+size
		case p < len(pattern) && pattern[p] == text[t]:
			p, t = p+1, t+1
		case afterStar >= 0:
			_, size := utf8.DecodeRuneInString(text[starEnd:])
			starEnd += size
			p, t = afterStar, starEnd
		default:
			return false
		}
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}
