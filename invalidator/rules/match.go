package rules

import (
	"bytes"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
)

// Match is one way in which a template could have made a key.
type Match struct {
	Template *Template
	// Values has a value for each placeholder: Unknown for a hashed one, and in the key's letter case for one
	// with lower or upper.
	Values canal.Row
	// Doubtful is set when a value holds the template's separator. The key may then be someone else's, and is the
	// template's only if a row has that value, or the key holds the copy of one.
	Doubtful bool
}

// A key with several text placeholders can be split in many ways. These bound the search, for each template.
const (
	maxMatches    = 16
	maxMatchSteps = 4096
)

// Matcher reads keys back into column values. It can be shared between goroutines.
type Matcher struct {
	byPrefix map[string][]*Template
	lengths  []int
	shapes   map[*Template][][]Shape
}

// NewMatcher returns a matcher for these templates' keys.
func NewMatcher(templates []*Template, shapes Shapes) *Matcher {
	m := &Matcher{byPrefix: map[string][]*Template{}, shapes: map[*Template][][]Shape{}}
	for _, template := range templates {
		m.byPrefix[template.Prefix] = append(m.byPrefix[template.Prefix], template)
		m.lengths = append(m.lengths, len(template.Prefix))
		m.shapes[template] = shapes.of(template)
	}
	slices.Sort(m.lengths)
	m.lengths = slices.Compact(m.lengths)
	return m
}

var globSpecials = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// ScanPattern returns a pattern for SCAN that finds at least all the keys that can match.
func (m *Matcher) ScanPattern() string {
	prefixes := slices.Sorted(maps.Keys(m.byPrefix))
	if len(prefixes) == 0 {
		return "*"
	}
	common, last := prefixes[0], prefixes[len(prefixes)-1]
	for !strings.HasPrefix(last, common) {
		common = common[:len(common)-1]
	}
	return globSpecials.Replace(common) + "*"
}

// Match returns the ways in which the key can be one of the templates', leaving out what their rules exclude.
func (m *Matcher) Match(key string) (matches []Match) {
	for _, length := range m.lengths {
		if length > len(key) {
			break
		}
		for _, template := range m.byPrefix[key[:length]] {
			if template.Rule.Excludes(key) {
				continue
			}
			s := search{template: template, shapes: m.shapes[template], values: make(canal.Row, len(template.Placeholders))}
			// The plain readings come first, so that the bounds cannot hide them behind doubtful ones.
			rest := []byte(key[length:])
			s.from(0, rest, false)
			if len(s.found) == 0 && s.sawDoubtful {
				s.steps, s.takeDoubtful = 0, true
				s.from(0, rest, false)
			}
			matches = append(matches, s.found...)
		}
	}
	return matches
}

type search struct {
	template                  *Template
	shapes                    [][]Shape
	values                    canal.Row
	found                     []Match
	steps                     int
	sawDoubtful, takeDoubtful bool
}

// from matches rest against the placeholders from the i-th on.
func (s *search) from(i int, rest []byte, doubtful bool) {
	if i == len(s.values) {
		if len(rest) == 0 {
			s.found = append(s.found, Match{s.template, slices.Clone(s.values), doubtful})
		}
		return
	}
	p := &s.template.Placeholders[i]
	end := 0
	if i == len(s.values)-1 {
		end = max(len(rest)-len(p.suffix), 0)
	}
	for ; end <= len(rest) && s.steps < maxMatchSteps && len(s.found) < maxMatches; end++ {
		skip := bytes.Index(rest[end:], []byte(p.suffix))
		if skip < 0 {
			return
		}
		end += skip
		s.steps++
		text, after := rest[:end], rest[end+len(p.suffix):]
		if p.null != nil && bytes.Equal(text, p.null) {
			s.values[i] = canal.Value{State: canal.Null}
			s.from(i+1, after, doubtful)
		}
		for _, r := range p.read(text, s.shapes[i], s.template.separator) {
			s.sawDoubtful = s.sawDoubtful || r.foreign
			if !r.foreign || s.takeDoubtful {
				s.values[i] = r.value
				s.from(i+1, after, doubtful || r.foreign)
			}
		}
	}
}

// reading is a value that a placeholder's text may stand for.
type reading struct {
	value canal.Value
	// foreign is set if the text could be the rest of someone else's key.
	foreign bool
}

// read returns the values of a column of one of the shapes that can have given the text.
func (p *Placeholder) read(text []byte, shapes []Shape, separator byte) (readings []reading) {
	sources := p.undoFilters(text)
	if len(sources) > 0 && p.Hashed() {
		return []reading{{}}
	}
	for _, source := range sources {
		for _, shape := range shapes {
			for _, value := range shape.values(source, p.changesCase()) {
				foreign := p.mayHoldSeparator() && shape.looksForeign(value, separator)
				if i := slices.IndexFunc(readings, func(r reading) bool { return bytes.Equal(r.value.Text, value) }); i >= 0 {
					readings[i].foreign = readings[i].foreign && foreign
				} else {
					readings = append(readings, reading{canal.Value{State: canal.Known, Text: value}, foreign})
				}
			}
		}
	}
	return readings
}

// undoFilters returns what the filters make the text of or, where one is a hash, what that hash gave.
func (p *Placeholder) undoFilters(text []byte) [][]byte {
	sources, chain := [][]byte{text}, p.filters
	for i, f := range slices.Backward(p.filters) {
		var earlier [][]byte
		for _, source := range sources {
			if f.undo != nil {
				earlier = appendNew(earlier, f.undo(source)...)
			} else if _, err := hex.DecodeString(string(source)); err == nil && len(source) == f.digits {
				earlier = append(earlier, bytes.ToLower(source))
			}
		}
		sources = earlier
		if f.undo == nil {
			chain = p.filters[i+1:]
			break
		}
	}
	if len(chain) == 0 {
		return sources
	}
	return slices.DeleteFunc(sources, func(source []byte) bool { return !hasText(spellFiltered(chain, source), text) })
}
