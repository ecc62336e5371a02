package names

import (
	"encoding/binary"
	"slices"
)

const (
	// pageBytes keeps both the search of a page and the list of pages short.
	pageBytes = 2048
	// pageOverhead is a page's place in the list, with room to grow.
	pageOverhead = 48
)

// set is an ordered set of texts. It packs them into pages, each after its length: a map would take three times the
// memory, and give the collector a pointer for each.
type set struct {
	// pages are in order, and none is empty.
	pages        [][]byte
	count, bytes int
}

// entryAt returns the text that starts at an offset, and the offset of the next.
func entryAt(page []byte, at int) (text []byte, next int) {
	length, size := binary.Uvarint(page[at:])
	next = at + size + int(length)
	return page[at+size : next], next
}

// find returns where the text is or belongs.
func (s *set) find(text string) (page, at int, found bool) {
	after, _ := slices.BinarySearchFunc(s.pages, text, func(page []byte, text string) int {
		if first, _ := entryAt(page, 0); string(first) <= text {
			return -1
		}
		return 1
	})
	if after == 0 {
		return 0, 0, false
	}
	for page = after - 1; at < len(s.pages[page]); {
		have, next := entryAt(s.pages[page], at)
		if string(have) >= text {
			return page, at, string(have) == text
		}
		at = next
	}
	return page, at, false
}

// add reports whether the text is new.
func (s *set) add(text string) bool {
	i, at, found := s.find(text)
	if found {
		return false
	}
	s.count++
	entry := append(binary.AppendUvarint(make([]byte, 0, 128), uint64(len(text))), text...)
	if len(s.pages) == 0 {
		s.replace(0, 0, entry)
	} else if page := s.pages[i]; len(page)+len(entry) <= cap(page) {
		s.pages[i] = slices.Insert(page, at, entry...)
	} else {
		s.replace(i, i+1, halves(slices.Concat(page[:at], entry, page[at:]))...)
	}
	return true
}

// halves splits a page that is too long, unless it has one entry.
func halves(page []byte) [][]byte {
	if len(page) <= pageBytes {
		return [][]byte{page}
	}
	_, middle := entryAt(page, 0)
	for middle < len(page)/2 {
		_, next := entryAt(page, middle)
		if next == len(page) {
			break
		}
		middle = next
	}
	return [][]byte{page[:middle], page[middle:]}
}

func (s *set) remove(text string) {
	i, at, found := s.find(text)
	if !found {
		return
	}
	s.count--
	_, next := entryAt(s.pages[i], at)
	s.pages[i] = slices.Delete(s.pages[i], at, next)
	if page := s.pages[i]; len(page) < cap(page)/2 {
		s.replace(i, i+1, page)
	}
}

// replace puts copies of the pages that are not empty in place of those from one index to another.
func (s *set) replace(from, to int, pages ...[]byte) {
	const room = 128
	for _, page := range s.pages[from:to] {
		s.bytes -= cap(page) + pageOverhead
	}
	var copies [][]byte
	for _, page := range pages {
		if len(page) > 0 {
			page = append(slices.Grow([]byte(nil), len(page)+room), page...)
			copies, s.bytes = append(copies, page), s.bytes+cap(page)+pageOverhead
		}
	}
	s.pages = slices.Replace(s.pages, from, to, copies...)
}

func (s *set) hasPrefix(prefix string) bool {
	_, next := s.list(prefix, "", 0)
	return next != ""
}

// list returns up to limit of the texts with a prefix, in order, beginning at from. With more, it returns the next too.
func (s *set) list(prefix, from string, limit int) (texts []string, next string) {
	i, at, _ := s.find(max(prefix, from))
	for ; i < len(s.pages); i, at = i+1, 0 {
		for at < len(s.pages[i]) {
			var text []byte
			text, at = entryAt(s.pages[i], at)
			switch {
			case len(text) < len(prefix) || string(text[:len(prefix)]) != prefix:
				return texts, ""
			case len(texts) == limit:
				return texts, string(text)
			}
			texts = append(texts, string(text))
		}
	}
	return texts, ""
}
