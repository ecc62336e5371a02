package script

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// node is a value as it is written: a word, a [list of values], or a (group of name=value pairs and flags).
type node struct {
	// opener is '[' or '(', or zero for a word.
	opener byte
	word   string
	items  []node
	// name is set in a pair, and may be empty.
	name *string
}

const punctuation = `[]()="`

func word(text string) node { return node{word: text} }

func (n node) named(name string) node {
	n.name = &name
	return n
}

func quote(text string) string {
	quoted := strconv.Quote(text)
	if text == "" || len(quoted) != len(text)+2 || strings.ContainsAny(text, punctuation+" ") {
		return quoted
	}
	return text
}

func closer(opener byte) string { return map[byte]string{'[': "]", '(': ")"}[opener] }

func (n node) String() string {
	text := quote(n.word)
	if n.opener != 0 {
		text = string(n.opener) + join(n.items) + closer(n.opener)
	}
	if n.name != nil {
		return quote(*n.name) + "=" + text
	}
	return text
}

func join(items []node) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, " ")
}

// scanner has the rest of a line.
type scanner struct{ rest string }

func (s *scanner) take(prefix string) (found bool) {
	s.rest, found = strings.CutPrefix(s.rest, prefix)
	return found
}

// items reads values up to the closing bracket, or with none to the end of the line.
func (s *scanner) items(end string) (items []node, err error) {
	for {
		s.rest = strings.TrimLeft(s.rest, " ")
		if end == "" && s.rest == "" || end != "" && s.take(end) {
			return items, nil
		}
		item, err := s.value()
		if err == nil && item.opener == 0 && s.take("=") {
			name := item.word
			item, err = s.value()
			item = item.named(name)
		}
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
}

func (s *scanner) value() (node, error) {
	if s.rest == "" {
		return node{}, errors.New("the line ends before a value or a closing bracket")
	}
	if opener := s.rest[0]; s.take("[") || s.take("(") {
		items, err := s.items(closer(opener))
		return node{opener: opener, items: items}, err
	}
	if quoted, err := strconv.QuotedPrefix(s.rest); err == nil && s.rest[0] == '"' {
		s.take(quoted)
		text, err := strconv.Unquote(quoted)
		return word(text), err
	}
	text := s.rest[:strings.IndexAny(s.rest+" ", punctuation+" ")]
	if text == "" {
		return node{}, fmt.Errorf("expected a value at %q", s.rest)
	}
	s.take(text)
	return word(text), nil
}

// split returns a line's first word, and the rest as a group.
func split(line string) (name string, fields node, err error) {
	name, rest, _ := strings.Cut(line, " ")
	items, err := (&scanner{rest}).items("")
	return name, node{opener: '(', items: items}, err
}
