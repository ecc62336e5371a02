package invalidator

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
)

// A key that fits a template and has no row is either the copy of a row that is gone, or someone else's: under
// user:{name}, the counter user:next_id. Only its value can tell which.

// Candidate is a key, a hash field or a tag that fits a template.
type Candidate struct {
	// Target is in the form that the store takes.
	Target string
	// Matches are the ways in which it fits.
	Matches []Match
}

// Evidence is what a candidate's value says.
type Evidence struct {
	// Encoding names its type and encoding, such as "hash" or "JSON object". It is empty if there is no value.
	Encoding string
	// Copy is set if it is shaped like a row of the tables, or as the rule says its values are.
	Copy bool
	// Miss is set if it stands for a row that does not exist.
	Miss bool
}

// Examiner reads the values of candidates that one master listed for one template, and returns evidence for each.
type Examiner func(ctx context.Context, master string, tables []*canal.Table, candidates []Candidate) ([]Evidence, error)

// doubtful reports whether every reading of the key holds the separator.
func (c Candidate) doubtful() bool {
	return !slices.ContainsFunc(c.Matches, func(m Match) bool { return !m.Doubtful })
}

// claimed reports whether the key holds the separator where the template says any.
func (c Candidate) claimed() bool {
	return slices.ContainsFunc(c.Matches, func(m Match) bool {
		for i, p := range m.Template.Placeholders {
			if p.anything && !m.Doubtful && bytes.IndexByte(m.Values[i].Text, m.Template.separator) >= 0 {
				return true
			}
		}
		return false
	})
}

// HasFreeText reports whether a placeholder of the template fits words such as next_id.
func (t *Template) HasFreeText(shapes Shapes) bool {
	for i, shapes := range shapes.of(t) {
		if t.Placeholders[i].readable() && slices.ContainsFunc(shapes, func(s Shape) bool {
			return s.Kind == canal.KindText || s.Kind == canal.KindBinary && s.Length == 0
		}) {
			return true
		}
	}
	return false
}

// sparedExamples is how many keys a [Spared] names.
const sparedExamples = 5

// Spared counts keys with no row that a pass left alone, since their values are not those of a copy.
type Spared struct {
	Template *Template
	// Encoding is that of their values. It is empty for keys that hold the template's separator.
	Encoding string
	Count    int
	// Examples has some of the keys. Those that hold the separator end in a *, since the rest may be a session's secret.
	Examples []string
}

func (s *Spared) add(key Candidate) {
	example, prefix := matchText(key.Target), len(s.Template.Prefix)
	for i, value := range key.Matches[0].Values {
		if end := bytes.IndexByte(value.Text, s.Template.separator); s.Encoding == "" && end >= 0 && s.Template.Placeholders[i].mayHoldSeparator() {
			if start := strings.Index(example[prefix:], string(value.Text)); start >= 0 {
				example = example[:prefix+start+end+1] + "*"
			}
			break
		}
	}
	if s.Count++; len(s.Examples) < sparedExamples && !slices.Contains(s.Examples, example) {
		s.Examples = append(s.Examples, strings.Clone(example))
		slices.Sort(s.Examples)
	}
}

// awkward is what a log, or the configuration, would not take as it is.
var awkward = regexp.MustCompile(`['"\\$\pC\x{fffd}]+`)

// String says what was spared and why, and what to do about it.
func (s *Spared) String() string {
	var examples, patterns []string
	for _, example := range s.Examples {
		// Single quotes come through a log unchanged.
		examples, patterns = append(examples, text.Key(example)), append(patterns, "'"+awkward.ReplaceAllString(example, "*")+"'")
	}
	exclude := "[" + strings.Join(patterns, ", ") + "]"
	what := fmt.Sprintf("%s of %s with no row, such as %s", text.Count(s.Count, "key"), s.Template.Text, strings.Join(examples, ", "))
	if s.Encoding != "" {
		return fmt.Sprintf("%s: the value (%s) is not like a row, nor like those of the keys that have one. Only a first sweep spares "+
			"these; fix: to keep them for good, give the rule exclude: %s; if they are copies of deleted rows, run cachecanal sweep",
			what, s.Encoding, exclude)
	}
	return fmt.Sprintf("%s: the key holds '%s', and the value is not like a row; fix: if they are someone else's, give the rule "+
		"exclude: %s; if they are copies of deleted rows, add |any to the placeholder", what, string(s.Template.separator), exclude)
}
