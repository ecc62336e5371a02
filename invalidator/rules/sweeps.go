package rules

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
)

// The causes of a sweep, besides those of a [canal.Doubt].
const (
	CauseUnknownValue canal.Cause = "unknown-value" // a row came without a value that a key needs
	CauseCascade      canal.Cause = "cascade"       // a foreign key changed rows
	CauseNewRule      canal.Cause = "new-rule"      // a template is new, or means more keys or columns than it did
	CauseSettings     canal.Cause = "settings"      // a setting changed which keys, or which changes, are meant
	CauseRedisChanged canal.Cause = "redis-changed" // a master restarted or was replaced, with no usable mark
	CauseReplica      canal.Cause = "replica"       // a replica fell too far behind for its deletes to be kept
	CauseRetryGap     canal.Cause = "retry-gap"     // the retry queue lost jobs
	CauseManual       canal.Cause = "manual"        // someone asked
)

// maxSuspects bounds what a selective sweep remembers. Past it, the sweep takes every key.
const maxSuspects = 10_000

// Sweep is a request to delete one template's keys.
type Sweep struct {
	Cause  canal.Cause `json:"cause"`
	Detail string      `json:"detail"`
	// Selective sweeps spare a key whose row still exists, unless the row has a value that is in Suspects.
	Selective bool `json:"selective,omitempty"`
	// Overflowed is set if it would be selective, but had too many suspects.
	Overflowed bool `json:"overflowed,omitempty"`
	// Grouped is set when all the rows behind any one key were touched alike, so a key need not name just one.
	Grouped bool `json:"grouped,omitempty"`
	// Suspects holds, by column, values in hexadecimal, and "null".
	Suspects map[string]map[string]bool `json:"suspects,omitempty"`
	// Encodings are those that a first sweep has found in keys with a row. It deletes those keys as it goes.
	Encodings []string `json:"encodings,omitempty"`
	// Done lists the masters that need no sweeping, for as long as the cluster keeps this Layout.
	Done   []string `json:"done,omitempty"`
	Layout string   `json:"layout,omitempty"`
	// PutOff counts the passes that gave up on it for being slow.
	PutOff int `json:"-"`
}

// IsFirst reports whether the sweep only takes over keys that no daemon has kept, with no sign that a row has gone.
func (s *Sweep) IsFirst() bool { return s.Cause == canal.CauseFirstStart || s.Cause == CauseNewRule }

// Sweeps has at most one request for each template.
type Sweeps map[*Template]*Sweep

// FullSweeps asks for all the keys of these templates.
func FullSweeps(templates []*Template, cause canal.Cause, detail string) Sweeps {
	sweeps := make(Sweeps, len(templates))
	for _, template := range templates {
		sweeps[template] = &Sweep{Cause: cause, Detail: detail}
	}
	return sweeps
}

func suspectText(value canal.Value) string {
	if value.State == canal.Null {
		return "null"
	}
	return hex.EncodeToString(value.Text)
}

// SuspectedColumns returns the table's columns in which the sweep suspects some values.
func (s *Sweep) SuspectedColumns(table *canal.Table) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.Suspects)), func(name string) bool { return table.Column(name) == nil })
}

// SuspectsRow reports whether a row with these values in these columns may have been changed.
func (s *Sweep) SuspectsRow(columns []string, values canal.Row) bool {
	for i, name := range columns {
		if values[i].State == canal.Unknown || s.Suspects[name][suspectText(values[i])] {
			return true
		}
	}
	return false
}

// addChange asks for the sweep that stands in for a change whose keys are not known.
func (s *Sweeps) addChange(template *Template, change *canal.Change) {
	if have := (*s)[template]; have != nil && !have.Selective {
		return
	}
	sweep := &Sweep{Cause: CauseUnknownValue, Detail: "a change to " + template.Rule.Name + " came without a key's column"}
	if change.Cascade != nil {
		sweep = &Sweep{Cause: CauseCascade, Detail: "a foreign key changed rows of " + template.Rule.Name}
	}
	if change.Inexact != "" {
		sweep.Detail += ", and no snapshot served: " + change.Inexact
	}
	if trace := cmp.Or(change.Cascade, change.Partial); trace != nil {
		sweep.Selective, sweep.Grouped = true, template.tracesAll(trace.Group)
		if trace.Column != "" {
			sweep.Suspects = map[string]map[string]bool{trace.Column: {suspectText(trace.Value): true}}
		}
	}
	s.Merge(Sweeps{template: sweep})
}

// Merge adds the other requests. It keeps nothing of theirs that could be modified.
func (s *Sweeps) Merge(other Sweeps) {
	for template, added := range other {
		if *s == nil {
			*s = Sweeps{}
		}
		have := (*s)[template]
		if have == nil {
			have = new(*added)
			have.Suspects, (*s)[template] = nil, have
		}
		have.Absorb(added)
	}
}

// Absorb makes the request cover the other too.
func (s *Sweep) Absorb(other *Sweep) {
	s.Done = slices.DeleteFunc(slices.Clone(s.Done), func(master string) bool {
		return s.Layout != other.Layout || !slices.Contains(other.Done, master)
	})
	// The cause is that of the request that takes the most keys with no row.
	if !other.IsFirst() && (s.IsFirst() || s.Selective && !other.Selective) {
		s.Cause, s.Detail, s.Overflowed = other.Cause, other.Detail, other.Overflowed
	}
	s.Selective = s.Selective && other.Selective
	s.Encodings = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Encodings, other.Encodings))))
	s.Grouped, s.PutOff = s.Grouped && other.Grouped, max(s.PutOff, other.PutOff)
	for column, values := range other.Suspects {
		if s.Suspects == nil {
			s.Suspects = map[string]map[string]bool{}
		}
		if s.Suspects[column] == nil {
			s.Suspects[column] = map[string]bool{}
		}
		maps.Copy(s.Suspects[column], values)
		if s.Selective && len(s.Suspects[column]) > maxSuspects {
			s.Selective, s.Overflowed = false, true
			s.Detail += fmt.Sprintf("; it takes every key, as more than %d rows are in question", maxSuspects)
		}
	}
	if !s.Selective {
		s.Suspects = nil
	}
}

// Templates returns those with a request, in the order of their rules.
func (s Sweeps) Templates() []*Template {
	return slices.SortedFunc(maps.Keys(s), func(a, b *Template) int { return a.index - b.index })
}
