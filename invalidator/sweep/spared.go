package sweep

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// maxExamples is how many keys of one kind a [Spared] names.
const maxExamples = 20

// Spared counts a template's keys with no row that a pass left alone, since their values are not those of a copy.
type Spared struct {
	Template *rules.Template
	Count    int
	// kinds are by the values' encoding. Keys that hold the template's separator are under the empty one.
	kinds map[string]*sparedKind
}

type sparedKind struct {
	count    int
	examples []string
	// more is set if the examples are not all.
	more bool
}

func (s *Spared) add(key examined) {
	example := rules.MatchText(key.Target)
	if key.Doubtful() {
		key.Encoding, example = "", s.Template.HideForeignPart(example, key.Matches[0])
	}
	if s.kinds == nil {
		s.kinds = map[string]*sparedKind{}
	}
	if s.kinds[key.Encoding] == nil {
		s.kinds[key.Encoding] = &sparedKind{}
	}
	kind := s.kinds[key.Encoding]
	s.Count, kind.count = s.Count+1, kind.count+1
	switch {
	case slices.Contains(kind.examples, example):
	case len(kind.examples) < maxExamples:
		kind.examples = append(kind.examples, strings.Clone(example))
	default:
		kind.more = true
	}
}

// dependsOnEncodings reports whether some keys were spared only because no key with a row had their encoding.
func (s *Spared) dependsOnEncodings() bool {
	return len(s.kinds) > 1 || len(s.kinds) == 1 && s.kinds[""] == nil
}

// drop forgets the keys of these encodings, and returns their number.
func (s *Spared) drop(encodings []string) (count int) {
	for _, encoding := range encodings {
		if kind := s.kinds[encoding]; kind != nil {
			count += kind.count
			delete(s.kinds, encoding)
		}
	}
	s.Count -= count
	return count
}

// awkward is what a log, or the configuration, would not take as it is.
var awkward = regexp.MustCompile(`['"\\$\pC\x{fffd}]+`)

// String says what was spared and why, and what to do about it.
func (s *Spared) String() string {
	var reasons, patterns []string
	more := ""
	for _, encoding := range slices.Sorted(maps.Keys(s.kinds)) {
		kind := s.kinds[encoding]
		first := text.Key(slices.Min(kind.examples))
		if encoding == "" {
			reasons = append(reasons, fmt.Sprintf("%s with a further '%c', such as %s", text.Number(kind.count), s.Template.Separator(), first))
		} else {
			reasons = append(reasons, fmt.Sprintf("%s of an encoding (%s) that no key with a row has, such as %s", text.Number(kind.count), encoding, first))
		}
		for _, example := range kind.examples {
			patterns = append(patterns, "'"+awkward.ReplaceAllString(example, "*")+"'") // Single quotes come through a log unchanged.
		}
		if kind.more {
			more = " and the rest, which cachecanal sweep --dry-run lists"
		}
	}
	slices.Sort(patterns)
	ifCopies := "run cachecanal sweep"
	if s.kinds[""] != nil {
		ifCopies = "add |any to the placeholder, and " + ifCopies
	}
	return fmt.Sprintf("%s of %s with no row, whose values are not like one: %s; fix: if they are someone else's, give the rule "+
		"exclude: [%s]%s, and reload, before a later sweep takes any; if they are copies of deleted rows, %s",
		text.Count(s.Count, "key"), s.Template.Text, strings.Join(reasons, ", and "), strings.Join(patterns, ", "), more, ifCopies)
}
