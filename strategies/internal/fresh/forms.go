package fresh

import (
	"maps"
	"regexp"
	"slices"
	"sync"

	"github.com/cachecanal/cachecanal/internal/glob"
	"github.com/cachecanal/cachecanal/internal/mark"
)

// forms are those of one daemon's rules. There can be thousands, so a name is compared only with those whose prefix
// and clue it has.
type forms struct {
	byPrefix table[*table[[]*form]]
}

type form struct {
	mark.Form
	rest   pattern
	except []pattern
}

// pattern compiles a regular expression when it is first needed. It gives nil for one that it cannot.
type pattern func() *regexp.Regexp

// table finds the entries whose key a text starts with.
type table[T any] struct {
	entries map[string]T
	// lengths are those of the keys, longest first, and initials marks their first bytes.
	lengths  []int
	initials [256]bool
}

func newTable[T any](entries map[string]T) table[T] {
	t, lengths := table[T]{entries: entries}, map[int]bool{}
	for key := range entries {
		lengths[len(key)] = true
		if key != "" {
			t.initials[key[0]] = true
		}
	}
	t.lengths = slices.Sorted(maps.Keys(lengths))
	slices.Reverse(t.lengths)
	return t
}

// find calls found for each entry whose key is a start of the text, longest first, until it returns true.
func (t *table[T]) find(text string, found func(length int, entry T) bool) bool {
	if text == "" || !t.initials[text[0]] {
		return false
	}
	for _, length := range t.lengths {
		if 0 < length && length <= len(text) {
			if entry, ok := t.entries[text[:length]]; ok && found(length, entry) {
				return true
			}
		}
	}
	return false
}

func newForms(list []mark.Form) *forms {
	patterns := map[string]pattern{}
	compile := func(text string) pattern {
		if patterns[text] == nil {
			patterns[text] = sync.OnceValue(func() *regexp.Regexp {
				compiled, _ := regexp.Compile(`(?s)^(?:` + text + `)$`)
				return compiled
			})
		}
		return patterns[text]
	}
	grouped := map[string]map[string][]*form{}
	for _, described := range list {
		f := &form{Form: described, rest: compile(described.Rest)}
		for _, text := range f.Except {
			f.except = append(f.except, compile(text))
		}
		if grouped[f.Prefix] == nil {
			grouped[f.Prefix] = map[string][]*form{}
		}
		grouped[f.Prefix][f.Clue] = append(grouped[f.Prefix][f.Clue], f)
	}
	byPrefix := make(map[string]*table[[]*form], len(grouped))
	for prefix, byClue := range grouped {
		byPrefix[prefix] = new(newTable(byClue))
	}
	return &forms{newTable(byPrefix)}
}

// longest returns the length of the longest prefix among the forms that the key or tag has, or zero.
func (f *forms) longest(name string, isTag bool) (longest int) {
	f.byPrefix.find(name, func(length int, byClue *table[[]*form]) bool {
		rest := name[length:]
		anyNames := func(_ int, list []*form) bool {
			return slices.ContainsFunc(list, func(f *form) bool { return (isTag || !f.Tag) && f.names(name) })
		}
		named := anyNames(0, byClue.entries[""])
		for i := 0; i < len(rest) && !named; i++ {
			named = byClue.find(rest[i:], anyNames)
		}
		if named {
			longest = length
		}
		return named
	})
	return longest
}

func (f *form) names(name string) bool {
	rest := mark.Widen(name[len(f.Prefix):])
	return f.rest() != nil && f.rest().MatchString(rest) &&
		!slices.ContainsFunc(f.except, func(except pattern) bool { return except() == nil || except().MatchString(rest) }) &&
		!slices.ContainsFunc(f.Exclude, func(exclude string) bool { return glob.Match(exclude, name) })
}
